"""`mpsd job`, on NVIDIA's control binary wherever no client is needed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from integration.doubles.control import GET_THREADS, on, on_every
from integration.doubles.nvml import Error
from integration.rig import DOUBLES, MPSD
from integration.waiting import alive, eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.host import files, procfs

RANK = (sys.executable, "-IS", DOUBLES / "rank.py")
NOBODY = 65534
# It may read this interpreter and checkout, which can be in root's home, and has no other right.
AS_NOBODY = (
    *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
)
real = on("550")


class Rank:
    def __init__(self, node, *flags, env=None, prefix=(), command=RANK, **options):
        self.node = node
        argv = (*prefix, *MPSD, "job", *flags, "--", *command)
        self.program = node.spawn(*argv, env=env, stdin=subprocess.PIPE, **options)

    def running(self):
        eventually(lambda: "\n" in self.program.log or self.program.poll() is not None)
        assert self.program.log.startswith("{"), (self.program.returncode, self.program.log)
        self.given = json.loads(self.program.log.partition("\n")[0])
        self.pipe_dir = Path(self.given["CUDA_MPS_PIPE_DIRECTORY"])
        self.directory = Path(*self.pipe_dir.parts[:3])
        self.daemon = files.lock_holder_at(self.pipe_dir / "control_lock")
        self.steward = procfs.stat(self.daemon).parent
        return self

    def limits(self):
        memory = (f"get_default_device_pinned_mem_limit {ordinal}" for ordinal in range(2))
        return self.node.control.ask(self.pipe_dir, GET_THREADS, *memory)

    def daemon_gpus(self):
        return procfs.environment(self.daemon)["CUDA_VISIBLE_DEVICES"].split(",")


def step(node, number=0, **more):
    return {"SLURM_JOB_ID": node.base.name, "SLURM_STEP_ID": str(number), **more}


def unprivileged(node):
    """The prefix of a command that runs without root."""
    if os.geteuid() != 0:
        return ()
    (programs := node.base / "public").mkdir()
    shutil.copy(node.control.server, programs)
    node.env["MPSD_CONTROL_BINARY"] = shutil.copy(node.control.path, programs)
    (node.nvml.directory / "calls").chmod(0o666)
    return AS_NOBODY


@on_every
@pytest.mark.parametrize(
    ("flags", "limits"),
    [
        ((), ["100.0"]),
        (("--clients=4",), ["25.0", "4G", "4G"]),
        (("--clients=4", "--threads=50", "--memory=512Mi"), ["50.0", "512M", "512M"]),
    ],
)
def test_the_limits_are_in_force_and_nothing_stays(node, flags, limits):
    rank = Rank(node, *flags, env={"TMPDIR": "/" + "long" * 40}).running()
    assert rank.limits() == limits
    assert rank.given["CUDA_VISIBLE_DEVICES"].split(",") == node.nvml.uuids
    assert rank.directory.stat().st_mode & 0o777 == 0o700
    assert rank.program.finish() == 0
    assert (node.processes(), rank.directory.exists()) == ([], False)
    assert node.nvml.changing_calls() == []


@real
@pytest.mark.parametrize("times", [1, pytest.param(20, marks=pytest.mark.slurm)])
def test_sixteen_ranks_at_once_get_one_daemon_without_root(node, times):
    prefix = unprivileged(node)
    for number in range(times):
        picks = [step(node, number, CUDA_VISIBLE_DEVICES=str(n % 2)) for n in range(16)]
        ranks = [Rank(node, env=env, prefix=prefix) for env in picks]
        assert len({rank.running().daemon for rank in ranks}) == 1
        assert procfs.uid(ranks[0].daemon) != 0
        assert [rank.given["CUDA_VISIBLE_DEVICES"] for rank in ranks] == node.nvml.uuids * 8
        for rank in ranks:
            rank.program.stdin.close()
        assert [rank.program.finish() for rank in ranks] == [0] * 16
        assert (node.processes(), ranks[0].directory.exists()) == ([], False)


@real
def test_the_daemon_outlives_the_rank_that_started_it_and_its_whole_group(node):
    first = Rank(node, env=step(node), process_group=0).running()
    second = Rank(node, env=step(node)).running()
    os.killpg(first.program.pid, signal.SIGKILL)
    wait_gone(first.given["pid"])
    assert Rank(node, env=step(node)).running().daemon == second.daemon == first.daemon


@real
def test_another_step_other_gpus_and_a_lone_command_get_their_own(node):
    confined = step(node, SLURM_STEP_GPUS="1", CUDA_VISIBLE_DEVICES="1")
    batch_script = {"SLURM_JOB_ID": node.base.name}
    ranks = [
        Rank(node, env=env)
        for env in (step(node), step(node, 1), confined, batch_script, batch_script)
    ]
    assert len({rank.running().daemon for rank in ranks}) == 5
    assert ranks[2].daemon_gpus() == node.nvml.uuids[1:]


@real
@pytest.mark.root
def test_another_user_gets_their_own(node):
    prefix = unprivileged(node)
    ours, theirs = Rank(node, env=step(node)), Rank(node, env=step(node), prefix=prefix)
    assert [procfs.uid(rank.running().daemon) for rank in (ours, theirs)] == [0, NOBODY]


@real
def test_a_rank_with_other_limits_is_refused(node):
    first = Rank(node, "--threads=25", env=step(node)).running()
    second = node.mpsd("job", "--threads=50", "--", "echo", "ran", env=step(node))
    assert (second.returncode, second.stdout) == (2, "")
    assert "gives each client 25 % of threads and all memory, not 50 %" in second.stderr
    assert first.limits() == ["25.0"]


@real
def test_a_rank_that_finds_the_limits_changed_does_not_start(node):
    first = Rank(node, "--threads=25", env=step(node)).running()
    node.control.ask(first.pipe_dir, "set_default_active_thread_percentage 80")
    second = node.mpsd("job", "--threads=25", "--", "echo", "ran", env=step(node))
    assert (second.returncode, second.stdout) == (1, "")
    assert "reports 80.0 % of threads, not 25" in second.stderr
    assert first.program.finish() == 0


@real
def test_streams_descriptors_and_the_exit_status_are_the_commands(node):
    with open(node.base / "pmi", "w") as pmi:
        script = f"cat; echo err >&2; echo pmi >/dev/fd/{pmi.fileno()}; yes | head -n 0; exit 7"
        done = node.mpsd("job", "sh", "-c", script, input="in\n", pass_fds=[pmi.fileno()])
    assert (done.returncode, done.stdout, done.stderr) == (7, "in\n", "err\n")
    assert (node.base / "pmi").read_text() == "pmi\n"
    assert node.mpsd("job", "--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    assert node.mpsd("job", "--", "no-such-program").returncode == 127
    assert node.processes() == []


@real
def test_a_signal_arrives_once_whether_it_is_for_the_group_or_for_mpsd(node):
    rank = Rank(node, command=(*RANK, "signals"), process_group=0).running()
    front, heard = rank.program.pid, []
    for send, signum in [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)] * 2:
        # Stopped, so that a second delivery could not merge with the first.
        eventually(lambda: "sigtimedwait" in Path(f"/proc/{front}/wchan").read_text())
        os.kill(front, signal.SIGSTOP)
        send(front, signum)
        heard.append(signum.name)
        if send is os.killpg:
            eventually(lambda: rank.program.log.splitlines()[1:] == heard)
        os.kill(front, signal.SIGCONT)
        eventually(lambda: rank.program.log.splitlines()[1:] == heard)
    for pid in (rank.steward, rank.daemon):  # as from a launcher that signals all of a job
        os.kill(pid, signal.SIGTERM)
    assert rank.limits() == ["100.0"]
    assert rank.program.finish() == 0
    assert rank.program.log.splitlines()[1:] == heard


@real
def test_after_sigkill_no_process_stays_not_even_the_commands_children(node):
    script = 'setsid sleep 600 & exec "$@"'
    rank = Rank(node, command=("sh", "-c", script, "sh", *RANK)).running()
    rank.program.kill()
    eventually(lambda: not node.processes())
    assert not rank.directory.exists()


@real
def test_the_next_job_removes_a_killed_jobs_files_and_no_others(node):
    killed, living = Rank(node).running(), Rank(node).running()
    os.kill(killed.program.pid, signal.SIGSTOP)
    for pid in (killed.steward, killed.program.pid):
        os.kill(pid, signal.SIGKILL)
    wait_gone(killed.daemon, killed.given["pid"])
    assert node.mpsd("job", "--", "true").returncode == 0
    assert not killed.directory.exists()
    assert living.limits() == ["100.0"]


@real
@pytest.mark.parametrize("victim", ["daemon", "steward"])
def test_a_command_does_not_go_on_without_its_daemon(node, victim):
    rank = Rank(node).running()
    os.kill(getattr(rank, victim), signal.SIGKILL)
    assert rank.program.wait(60) == 1
    assert "the command has lost MPS: the control daemon was killed" in rank.program.log
    assert not alive(rank.given["pid"])
    shutil.rmtree(rank.directory, ignore_errors=True)


def test_a_client_gets_its_limits_and_its_server_goes_with_the_job(node):
    script = 'exec "$@" "$CUDA_MPS_PIPE_DIRECTORY"'
    client = ("sh", "-c", script, "sh", sys.executable, "-IS", DOUBLES / "client.py")
    program = Rank(node, "--clients=2", command=client).program
    code, _server, *limits = eventually(lambda: program.log).split()
    assert (code, limits) == ("0", ["50.0", "0=8192", "1=8192"])
    assert program.finish() == 0
    assert node.processes() == []


def test_a_failed_command_learns_why_the_server_did_not_start(node, libcuda):
    node.add_library(libcuda)
    node.control.switch("servers-fail")
    script = "import ctypes; exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    done = node.mpsd("job", "--", sys.executable, "-c", script)
    assert done.returncode == 1
    assert "the MPS server said: Failed to start" in done.stderr


def refusal(node, *flags, env=None):
    done = node.mpsd("job", *flags, "--", "echo", "ran", env=env)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1), done
    assert done.returncode in (1, 2)
    return done.stderr


@real
def test_the_nodes_own_daemon_is_left_its_gpus(node):
    node.start()
    node.wait_ready()
    assert "held by another mpsd" in (said := refusal(node)) and "`mpsd exec`" in said


@real
def test_a_private_daemon_claims_no_gpu(node):
    Rank(node).running()
    node.start()
    node.wait_ready()


@real
def test_a_slice_of_an_exclusive_gpu_is_left_to_the_daemon_that_names_it(node):
    node.nvml.set_gpus("a100.40gb:3g.20gb")
    first = Rank(node).running()
    assert first.daemon_gpus()[0].startswith("MIG-")
    node.nvml.set_compute_mode(0, ComputeMode.EXCLUSIVE_PROCESS)
    assert f"held by the control daemon with pid {first.daemon}" in refusal(node)


@real
def test_an_exclusive_gpu_is_used_only_if_it_is_free(node):
    node.nvml.set_compute_mode(0, ComputeMode.EXCLUSIVE_PROCESS)
    assert node.mpsd("job", "--", "true").returncode == 0
    daemon = node.start_daemon()
    assert f"held by the control daemon with pid {daemon.pid}" in refusal(node)
    daemon.stop()
    node.nvml.add_process(0, os.getpid())
    assert f"held by pid {os.getpid()}" in refusal(node)
    assert node.mpsd("job", "--", "true", env={"CUDA_VISIBLE_DEVICES": "1"}).returncode == 0
    rank = step(node, CUDA_VISIBLE_DEVICES="1")
    assert "other GPUs in SLURM_STEP_GPUS" in refusal(node, env=rank)
    assert node.mpsd("job", "--", "true", env=rank | {"SLURM_STEP_GPUS": "1"}).returncode == 0


@real
def test_without_mps_the_command_does_not_run(node):
    assert "is missing or not executable" in refusal(node, "--control-binary=/no/such")
    assert "not a size with its unit" in refusal(node, "--memory=8")
    assert "not a whole percentage" in refusal(node, "--threads=0")
    assert "49 processes, but MPS takes at most 48 clients" in refusal(node, "--clients=49")
    assert "'2' does not name one GPU" in refusal(node, env={"CUDA_VISIBLE_DEVICES": "2"})
    node.gate().crash("gpu")
    assert "exited with status 3 (simulated crash)" in refusal(node)
    node.nvml.unload_driver()
    assert "driver is not loaded" in refusal(node)
    assert node.processes() == []


@real
def test_a_launcher_inside_the_job_is_warned_of_where_there_are_other_nodes(node):
    (node.base / "srun").symlink_to(shutil.which("true"))
    for nodes, warns in (("1", False), ("2", True)):
        done = node.mpsd("job", "./srun", env={"SLURM_JOB_NUM_NODES": nodes})
        assert (done.returncode, "other nodes will run without MPS" in done.stderr) == (0, warns)


@real
def test_a_script_that_cannot_run_gets_the_fix(node):
    (script := node.base / "script").write_text("true\n")
    for mode, fix in ((0o644, "may execute"), (0o755, "with a #! line")):
        script.chmod(mode)
        done = node.mpsd("job", script)
        assert (done.returncode, fix in done.stderr) == (126, True)


@real
def test_gpus_count_from_the_first_that_the_caller_may_open(node):
    node.nvml.fail("nvmlDeviceGetHandleByIndex", Error.NO_PERMISSION, gpu=0)
    rank = Rank(node, env={"CUDA_VISIBLE_DEVICES": "0"}).running()
    assert rank.daemon_gpus() == node.nvml.uuids[1:]
