"""On a real GPU, with the node's own driver and MPS programs: `make test-gpu`.

These change no setting of a GPU and need no root. They want GPU 0 to be Volta or later, in the
default compute mode, with about 8 GiB free; one also takes 4 GiB of a second GPU, if there is one.
The last four print what only a GPU can tell.
"""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from integration.doubles.control import GET_THREADS
from integration.rig import DOUBLES, GPU, MPSD
from integration.waiting import alive, eventually
from mpsd.control import binary
from mpsd.control.layout import SERVER_BINARY
from mpsd.errors import HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import ComputeMode
from mpsd.gpu.nvml import NvmlDriver

pytestmark = pytest.mark.gpu

JOB = (sys.executable, "-I", DOUBLES / "cuda_job.py")
LIMIT_MIB = 2048
PAST_THE_LIMIT = f"allocate {2 * LIMIT_MIB}"


def config(threads=25, limit_mib=LIMIT_MIB):
    entry = {
        "name": GPU,
        "devices": [0],
        "replicas": 4,
        "activeThreadPercentage": threads,
        "pinnedDeviceMemoryLimit": f"{limit_mib}Mi",
    }
    return json.dumps({"version": "v1", "sharing": {"mps": {"resources": [entry]}}})


def survey():
    return call_driver(NvmlDriver().survey).result()


@pytest.fixture
def gpus():
    try:
        before = survey().gpus
    except HostError as error:
        pytest.skip(str(error))
    if not before or before[0].mig_enabled or before[0].compute_major < 7:
        pytest.skip("needs a GPU 0 that is Volta or later, and not in MIG mode")
    if before[0].compute_mode is not ComputeMode.DEFAULT:
        pytest.skip("GPU 0 is exclusive, so it is probably in use")
    yield before
    assert [gpu.compute_mode for gpu in survey().gpus] == [gpu.compute_mode for gpu in before]


@pytest.fixture
def node(gpus, node):
    """The rig's node, with nothing simulated."""
    node.control.path = binary.find_binary()
    node.control.server = binary.which(SERVER_BINARY, binary.search_path(node.control.path))
    node.env |= {
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
        "MPSD_CONTROL_BINARY": str(node.control.path),
        "MPSD_COMPUTE_MODE": "keep",
        "MPSD_STANDALONE": "true",
        "MPSD_SELINUX_LABEL": "off",
    }
    node.configure(config())
    return node


@pytest.fixture
def tell(gpus, capsys):
    def tell(finding):
        with capsys.disabled():
            print(f"\n{gpus[0].name}, driver {survey().driver_version}: {finding}")

    return tell


class Job:
    def __init__(self, node, *launcher, env=None):
        self.program = node.spawn(*launcher, *JOB, env=env, stdin=subprocess.PIPE, bufsize=0)

    def __call__(self, order):
        answered = len(self._answers())
        self.program.stdin.write(f"{order}\n".encode())
        eventually(
            lambda: self._answers()[answered:] or self.program.poll() is not None,
            f"an answer to {order}",
        )
        assert self._answers()[answered:], f"the job has ended: {self.program.log}"
        return int(self._answers()[answered])

    def _answers(self):
        """The log has its standard error too, where `mpsd exec` says that it waits."""
        return re.findall(r"^(-?[0-9]+)\n", self.program.log, re.MULTILINE)


def through_mpsd(node):
    return Job(node, *MPSD, "exec", "--")


def by_hand(node, gpu):
    """A client of whatever daemon is on the node's pipe directory, or of none."""
    env = {"CUDA_MPS_PIPE_DIRECTORY": str(node.pipe_dir()), "CUDA_VISIBLE_DEVICES": gpu.uuid}
    return Job(node, env=env)


def test_two_clients_each_see_their_limits(node, gpus):
    plain = by_hand(node, gpus[0])
    whole = plain("multiprocessors")
    plain.program.finish()
    node.start()
    jobs = [through_mpsd(node), through_mpsd(node)]
    for job in jobs:
        assert job("multiprocessors") == pytest.approx(whole / 4, abs=4)  # CUDA rounds it
        assert LIMIT_MIB / 4 < job(PAST_THE_LIMIT) <= LIMIT_MIB  # its context counts too
    assert [job("work") for job in jobs] == [0, 0]
    pids = {job.program.pid for job in jobs}
    node.wait_daemon(lambda daemon: {client.pid for client in daemon.clients} == pids)
    assert node.mpsd("doctor", "--client").stdout.count("cuInit returned 0") == 1


def test_a_reload_reaches_new_clients_and_spares_the_old(node):
    node.start()
    old = through_mpsd(node)
    old("allocate 64")
    node.configure(config(threads=50, limit_mib=2 * LIMIT_MIB))
    assert node.mpsd("reload").returncode == 0
    new = through_mpsd(node)
    assert new("multiprocessors") > old("multiprocessors")
    assert LIMIT_MIB < new(f"allocate {3 * LIMIT_MIB}") <= 2 * LIMIT_MIB
    assert old("work") == 0


def test_what_a_server_and_its_client_do_when_the_daemon_dies(node, tell):
    mpsd = node.start()
    job = through_mpsd(node)
    job("allocate 64")
    before = node.wait_daemon(lambda daemon: daemon.clients)
    mpsd.send_signal(signal.SIGSTOP)  # so that what happens next is the driver's doing alone
    os.kill(before.pid, signal.SIGKILL)
    with suppress(AssertionError):
        eventually(lambda: not alive(before.servers[0]), within_s=10)
    server = "lives on" if alive(before.servers[0]) else "has exited"
    try:
        outcome = f"gets CUDA status {job('work')}"
    except (AssertionError, BrokenPipeError):
        outcome = "hangs or has died"
    tell(f"10 s after SIGKILL of the daemon its server {server}, and the client {outcome}")
    job.program.stop(signal.SIGKILL)
    mpsd.send_signal(signal.SIGCONT)
    node.wait_daemon(lambda daemon: daemon.pid not in (None, before.pid))
    assert through_mpsd(node)("allocate 64") == 64


def test_whether_a_server_enforces_the_memory_variable_that_it_inherits(node, gpus, tell):
    limit = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"0={LIMIT_MIB}M"}
    node.start_daemon(env={"CUDA_VISIBLE_DEVICES": gpus[0].uuid, **limit})
    job = by_hand(node, gpus[0])
    got_mib = job(PAST_THE_LIMIT)
    assert node.ask("get_server_list"), "the job ran without MPS"
    verdict = "enforces" if got_mib <= LIMIT_MIB else "ignores"
    tell(f"a server {verdict} an inherited {limit}: a client got {got_mib} MiB")
    job.program.finish()
    node.control.call(node.pipe_dir(), "quit -t 10")


def test_limits_go_by_position_among_the_daemons_gpus(node, gpus, tell):
    usable = [g for g in gpus if not g.mig_enabled and g.compute_mode is ComputeMode.DEFAULT]
    if len(usable) < 2:
        pytest.skip("needs two GPUs")
    first, second = usable[:2]
    node.start_daemon(env={"CUDA_VISIBLE_DEVICES": f"{second.uuid},{first.uuid}"})
    node.ask(f"set_default_device_pinned_mem_limit 0 {LIMIT_MIB}M")
    got_mib = {}
    for gpu in (first, second):
        job = by_hand(node, gpu)
        got_mib[gpu.index] = job(PAST_THE_LIMIT)
        job.program.finish()
    node.control.call(node.pipe_dir(), "quit -t 10")
    tell(f"with GPU {second.index} listed first and device 0 limited, MiB by GPU: {got_mib}")
    assert got_mib[second.index] <= LIMIT_MIB < got_mib[first.index]


def test_whether_the_daemon_takes_one_front_end_at_a_time(node, gpus, tell):
    node.start_daemon(env={"CUDA_VISIBLE_DEVICES": gpus[0].uuid})
    holder = node.hold_front_end()
    try:
        answer = node.control.call(node.pipe_dir(), GET_THREADS, timeout=10).stdout
        outcome = "answered" if answer else "turned away"
    except subprocess.TimeoutExpired:
        outcome = "kept waiting"
    tell(f"a second front end is {outcome}")
    holder.finish()
    assert node.ask(GET_THREADS) == ["100.0"]
