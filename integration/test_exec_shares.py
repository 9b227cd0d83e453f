"""`mpsd exec` with tiers, less than a share, and a choice of GPUs."""

import subprocess
import sys
from collections import Counter
from uuid import uuid4

import pytest

from integration.doubles.control import STAND_IN, on
from integration.doubles.nvml import Error
from integration.rig import DOUBLES, MPSD, mpsd_as, sharing
from integration.shares_rig import daemon_on, entries, per_gpu, start, tiers
from integration.waiting import eventually
from mpsd.nvidia import MEMORY_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE
from mpsd.sim.gpus import parse_node

VISIBLE = "CUDA_VISIBLE_DEVICES"
JOB = ("sh", "-c", f"echo ${VISIBLE}; exec cat")


def set_own_gpus(node, text):
    """Seats go by UUID for the whole machine, so another test's job would tilt the choice."""
    node.nvml.set_gpus([gpu._replace(uuid=f"GPU-{uuid4()}") for gpu in parse_node(text).gpus])


@pytest.fixture(autouse=True)
def own_gpus(node):
    set_own_gpus(node, "2xv100.16gb")


def given(node, *flags, **env):
    done = node.mpsd("exec", *flags, "--", "env", env=env)
    assert done.returncode == 0, done.stderr
    pairs = (line.partition("=") for line in done.stdout.splitlines() if line.startswith("CUDA_"))
    return {name: value for name, _, value in pairs}


def refusal(node, *flags, code=2, **env):
    done = node.mpsd("exec", *flags, "--", "echo", "ran", env=env)
    assert (done.returncode, done.stdout) == (code, "")
    return done.stderr


def submit(node, *flags, uid=None, command=JOB):
    program = MPSD if uid is None else mpsd_as(uid)
    return node.spawn(*program, "exec", *flags, "--", *command, stdin=subprocess.PIPE)


def gpu_of(node, job):
    uuids = node.nvml.uuids
    return uuids.index(eventually(lambda: set(job.log.split()) & set(uuids), job.log_file).pop())


@on("550", STAND_IN)
def test_each_tier_gets_its_own_variables_and_one_gpu(node):
    start(node, tiers("[1]"))
    uuid = node.nvml.uuids[1]
    both = {"CUDA_MPS_PIPE_DIRECTORY": str(node.pipe_dir(daemon_on(node, 1))), VISIBLE: uuid}
    large = {THREADS_VARIABLE: "60", MEMORY_VARIABLE: f"{uuid}=8192M"}
    small = {THREADS_VARIABLE: "10", MEMORY_VARIABLE: f"{uuid}=2048M", PRIORITY_VARIABLE: "1"}
    assert given(node, "--resource", "large") == both | large
    assert given(node, "--resource", "nvidia.com/small") == both | small
    less = ("--threads", "10%", "--memory", "2Gi", "--priority", "low")
    assert given(node, "--resource", "large", *less) == both | small
    assert given(node, "--resource", "gpu", **both | {VISIBLE: "0"}) == {
        VISIBLE: node.nvml.uuids[0],
        "CUDA_MPS_PIPE_DIRECTORY": "/dev/null",
    }


def test_more_than_the_share_is_refused(node):
    start(node, tiers())
    for flags, message in {
        "--threads 11": "11 % of threads is more than the share's 10",
        "--memory 3Gi": "3072 MiB of memory is more than the share's 2048",
        "--priority normal": "the share has low priority",
        "--threads 0": "from 1 to 100",
        "--memory 2048": "not a size with its unit",
    }.items():
        assert message in refusal(node, "--resource", "small", *flags.split())
    assert "--resource with nvidia.com/large or nvidia.com/small" in refusal(node)


def test_a_memory_variable_never_names_a_gpu_that_the_command_cannot_see(node):
    start(node, sharing())
    first, second = node.nvml.uuids
    assert MEMORY_VARIABLE not in given(node)
    one = given(node, "--memory", "1Gi", **{VISIBLE: "1"})
    assert (one[VISIBLE], one[MEMORY_VARIABLE]) == (second, f"{second}=1024M")
    assert "would drop all" in refusal(node, **{VISIBLE: "1", MEMORY_VARIABLE: "1=1G"})
    assert MEMORY_VARIABLE not in given(node, **{MEMORY_VARIABLE: "0=9G"})  # it narrows nothing
    own = given(node, **{MEMORY_VARIABLE: "0=9G,1=1G", THREADS_VARIABLE: "5"})
    assert (own[MEMORY_VARIABLE], own[THREADS_VARIABLE]) == (f"{first}=4096M,{second}=1024M", "5")
    assert given(node, **{THREADS_VARIABLE: "50"})[THREADS_VARIABLE] == "25"


def test_jobs_that_start_together_spread_and_an_ended_one_frees_its_place(node):
    set_own_gpus(node, "3xv100.16gb")
    start(node, per_gpu(), "--probe-interval", "1h")
    jobs = [submit(node) for _ in range(6)]
    assert Counter(gpu_of(node, job) for job in jobs) == {0: 2, 1: 2, 2: 2}
    next(job for job in jobs if gpu_of(node, job) == 1).finish()
    assert gpu_of(node, submit(node)) == 1


def test_other_clients_count_and_a_job_counts_once(node):
    start(node, per_gpu())
    names = [daemon_on(node, gpu) for gpu in (0, 1)]
    client = f"{sys.executable} -IS {DOUBLES}/client.py $CUDA_MPS_PIPE_DIRECTORY"
    assert gpu_of(node, submit(node, command=("sh", "-c", f"echo ${VISIBLE}; {client}; :"))) == 0
    node.connect(names[1])
    node.wait_status(lambda status: [len(d.clients) for d in status.daemons] == [1, 1])
    assert [gpu_of(node, submit(node)) for _ in range(2)] == [0, 1]
    node.connect(names[0])
    node.wait_status(lambda status: sum(len(d.clients) for d in status.daemons) == 3)
    assert gpu_of(node, submit(node)) == 1


def test_a_tier_goes_where_it_has_a_replica_left(node):
    start(node, tiers())
    assert gpu_of(node, submit(node, "--resource", "large")) == 0
    for _ in range(2):
        pinned = ("env", f"{VISIBLE}=1", *MPSD, "exec", "--resource", "small", "--", *JOB)
        assert gpu_of(node, node.spawn(*pinned, stdin=subprocess.PIPE)) == 1
    assert gpu_of(node, submit(node, "--resource", "large")) == 1


@pytest.mark.root
def test_two_users_get_a_gpu_each_and_neither_queues_behind_the_other(node):
    start(node, per_gpu(), "--probe-interval", "1h")
    jobs = [(uid, submit(node, uid=uid)) for uid in (1000, 1001)]
    places = {uid: gpu_of(node, job) for uid, job in jobs}
    assert sorted(places.values()) == [0, 1]
    assert [gpu_of(node, submit(node, uid=1001)) for _ in range(2)] == [places[1001]] * 2


def test_a_gpu_whose_daemon_is_down_is_passed_over(node):
    gate = node.gate()
    start(node, per_gpu())
    name = daemon_on(node, 0)
    gate.crash(name)
    subprocess.run(["kill", "-9", str(node.daemon_pid(name))], check=True)
    node.wait_status(lambda status: not status.ready)
    assert given(node)[VISIBLE] == node.nvml.uuids[1]
    assert "on GPU 0 is" in refusal(node, "--timeout", "0", code=1, **{VISIBLE: "0"})


def test_a_number_picks_among_the_slices_of_that_gpu(node):
    set_own_gpus(node, "a100.40gb,a100.40gb:2x3g.20gb")
    start(node, entries("{name: mig-3g.20gb, replicas: 2}"), "--mig-strategy", "mixed")
    (offer,) = (offer for offer in node.status().offers if offer.kind == "mps")
    assert given(node, **{VISIBLE: "1"})[VISIBLE] == offer.devices[0].uuid
    assert given(node, **{VISIBLE: offer.devices[1].uuid})[VISIBLE] == offer.devices[1].uuid


@pytest.mark.parametrize(
    ("error", "number"), [(Error.NO_PERMISSION, "0"), (Error.GPU_IS_LOST, "1")]
)
def test_a_forbidden_gpu_has_no_number_and_a_lost_one_keeps_its_own(node, error, number):
    start(node, per_gpu(), "--probe-interval", "1h")
    node.nvml.fail("nvmlDeviceGetHandleByIndex", error, gpu=0)
    assert given(node, **{VISIBLE: number})[VISIBLE] == given(node)[VISIBLE] == node.nvml.uuids[1]
    node.nvml.heal()
