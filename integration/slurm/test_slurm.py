"""Real: Slurm, Open MPI, systemd and NVIDIA's control binary. Simulated: NVML. No job uses CUDA."""

import shlex

import pytest

from integration.vm.software import NVML_DIR

pytestmark = pytest.mark.slurm

MODES = f"cat {NVML_DIR}/gpu[01]/compute_mode"
LEFTOVERS = (
    "pgrep -af '^[^ ]*(nvidia-cuda-mps|python3.*mpsd)';"
    "ls -d /tmp/mpsd-job-* /run/mpsd-slurm/*/ 2>/dev/null"
)


def as_user(user, command):
    return f"cd /home/{user}; runuser -u {user} -- sh -c {shlex.quote(command)}"


def probes(output):
    return [line.split()[1:] for line in output.splitlines() if line.startswith("probe ")]


def leftovers(cluster):
    """Once the epilogs have run, and have not drained the node."""
    cluster.wait_until("sinfo --noheader --format=%T | grep -x idle")
    return cluster.attempt(f"set +e; {LEFTOVERS}").output


def uuid(cluster, gpu):
    return cluster.read(f"{NVML_DIR}/gpu{gpu}/uuid")


@pytest.mark.parametrize(
    ("launcher", "rank"),
    [
        ("srun --gres=gpu:2", "SLURM_LOCALID"),
        ("mpirun --oversubscribe", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ],
)
def test_four_ranks_that_pick_their_gpus_share_one_daemon(cluster, launcher, rank):
    each = f"CUDA_VISIBLE_DEVICES=$(({rank} % 2)) exec mpsd job --clients 2 -- probe {rank} 4"
    seen = probes(cluster.run(as_user("ann", f"{launcher} -n 4 sh -c {shlex.quote(each)}")))
    expected = [[seen[0][0], "50.0", uuid(cluster, gpu), "50"] for gpu in (0, 0, 1, 1)]
    assert sorted(seen) == sorted(expected)
    assert leftovers(cluster) == ""


def test_two_mps_jobs_side_by_side_and_then_a_whole_gpu_job(cluster):
    cluster.run("install -m 666 /dev/null /srv/met")

    def submit(user, share):
        job = f"sbatch --parsable --gres=mps:{share} -o out --wrap 'probe /srv/met 3'"
        number = cluster.run(as_user(user, job))
        return number, cluster.wait_until(f"grep -q ^probe /home/{user}/out; cat /home/{user}/out")

    first, anns = submit("ann", 25)
    cluster.run("systemctl restart slurmd")
    _, bobs = submit("bob", 50)
    ((daemon, _, gpu, *_),) = probes(anns)
    assert probes(anns) == [[daemon, "100.0", gpu, "25", f"{gpu}=10240M"]]
    assert probes(bobs) == [[daemon, "100.0", gpu, "50", f"{gpu}=20480M"]]
    assert "one user at a time" not in anns
    assert f"while another user's job is using the GPU: {first}" in bobs
    assert cluster.run(MODES).split() == ["3" if uuid(cluster, n) == gpu else "0" for n in (0, 1)]

    cluster.run("echo >>/srv/met")
    whole = f"echo pipe=$CUDA_MPS_PIPE_DIRECTORY; {MODES}; {LEFTOVERS}; true"
    output = cluster.run(as_user("bob", f"srun --quiet --gres=gpu:2 sh -c {shlex.quote(whole)}"))
    assert output.split() == ["pipe=", "0", "0"]
    assert leftovers(cluster) == ""


def test_a_task_that_cannot_have_mps_is_told_why_and_the_node_stays_up(cluster):
    cluster.run("echo MPSD_SLURM_TASK_PROLOG_STATE_DIR=/srv/none >>/etc/default/mpsd-slurm")
    try:
        code, output = cluster.attempt(as_user("ann", "srun --gres=mps:10 echo unlimited"))
    finally:
        cluster.run("sed -i '$d' /etc/default/mpsd-slurm")
    assert code != 0
    assert "mpsd: not running the task: mpsd's prolog has not run" in output
    assert "unlimited" not in output
    assert leftovers(cluster) == ""
