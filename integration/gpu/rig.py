"""The rig's node with nothing simulated, and real CUDA jobs to run on it."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import pytest

from integration.doubles.control import STAND_IN
from integration.doubles.nvml import FakeNvml
from integration.rig import DOUBLES, GPU, MPSD, Node
from integration.waiting import DEADLINE_S, eventually
from mpsd.control import binary
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
from mpsd.nvidia import SERVER_BINARY
from mpsd.status import ReloadResult, State

THREADS, LIMIT_MIB = 25, 2048
THREADS_VARIABLE = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
MEMORY_VARIABLE = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
BAD_ADDRESS, RPC_FAILED, NOT_READY, TOO_MANY_CLIENTS, TERMINATED = 700, 806, 807, 808, 810
PATIENCE_S = 5  # for what may never happen
ANSWER_S = 30

# What goes before a command to give it the namespaces of a container.
OWN_PIDS = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
OWN_SHM = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$0" "$@"')
CONTAINED = (*OWN_PIDS, "--ipc", "--net", *OWN_SHM)

_LISTS = """
import json, pynvml
pynvml.nvmlInit()
gpu, lists = pynvml.nvmlDeviceGetHandleByIndex(0), {}
for kind in ("Compute", "MPSCompute"):
    try:
        listed = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(gpu)
        lists[kind] = [each.pid for each in listed]
    except pynvml.NVMLError as error:
        lists[kind] = str(error)
print(json.dumps(lists))
"""


def survey():
    return call_driver(NvmlDriver().survey).result()


def limits(threads=THREADS, limit_mib=LIMIT_MIB):
    return {"activeThreadPercentage": threads, "pinnedDeviceMemoryLimit": f"{limit_mib}Mi"}


def config(entry=None, devices=(0,), **section):
    resource = {"name": GPU, "devices": devices} | (entry or {"replicas": 4} | limits())
    return json.dumps({"version": "v1", "sharing": {"mps": {"resources": [resource], **section}}})


def happens(check):
    """Whether it comes true soon. For questions, where either answer will do."""
    with suppress(AssertionError):
        return bool(eventually(check, within_s=PATIENCE_S))
    return False


class Job:
    """doubles/cuda_job.py, which lists the orders."""

    def __init__(self, program):
        self.program, self.pid, self._orders = program, program.pid, 0

    def __call__(self, order):
        """The answer to an order that must succeed."""
        code = self.send(order).outcome()
        assert code == 0, f"{order}: {code}\n{self.program.log}"
        return int(self._answers()[-1][1])

    def code(self, order, within_s=ANSWER_S):
        return self.send(order).outcome(within_s)

    def send(self, order):
        self._orders += 1
        with suppress(BrokenPipeError):
            self.program.stdin.write(f"{order}\n".encode())
        return self

    def outcome(self, within_s=ANSWER_S):
        """Of the last order: CUDA's code, "hangs" or "has died"."""
        with suppress(AssertionError):
            eventually(lambda: self._answered() or not self.alive, within_s=within_s)
        if not self._answered():
            return "hangs" if self.alive else "has died"
        word, number = self._answers()[-1]
        return 0 if word == "ok" else int(number)

    def working(self, order="work"):
        self(order)
        return self

    @property
    def alive(self):
        return self.program.poll() is None

    def leave(self):
        self.program.finish()

    def _answered(self):
        return len(self._answers()) == self._orders

    def _answers(self):
        """The log has its standard error too."""
        return re.findall(r"^(ok|error) ([0-9]+)\n", self.program.log, re.MULTILINE)


class GpuNode(Node):
    def __init__(self, found):
        """`found` is a survey."""
        control = binary.find_binary()
        with mock.patch.object(FakeNvml, "create", return_value=mock.Mock(env={})):  # it compiles
            super().__init__(STAND_IN)
        del self.nvml
        self.gpu, self.driver = found.gpus[0], int(found.driver_version.partition(".")[0])
        self.control.kind, self.control.path = found.driver_version, control
        self.control.server = binary.which(SERVER_BINARY, binary.search_path(control)) or control
        self.env["PYTHONPATH"] += f":{os.environ.get('PYTHONPATH', '')}".rstrip(":")
        self.env |= {
            "MPSD_CONTROL_BINARY": str(control),
            "MPSD_COMPUTE_MODE": "keep",
            "MPSD_STANDALONE": "true",
            "MPSD_SELINUX_LABEL": "off",
        }
        self.configure(config())

    def serve(self, *flags):
        """Start mpsd and wait until it is ready. Its first setback fails the test, with its log."""
        mpsd = self.start(*flags)

        def settled():
            status = self.status()
            return mpsd.poll() is not None or (
                status.pid == mpsd.pid and (status.ready or _has_setback(status))
            )

        with suppress(AssertionError):
            eventually(settled, within_s=DEADLINE_S)
        if not (status := self.status()).ready:
            pytest.fail(f"mpsd cannot start: {status.reason}\n{mpsd.log}", pytrace=False)
        return mpsd

    def bare_daemon(self, *uuids, resource=GPU, threads=THREADS, limit_mib=LIMIT_MIB):
        """A daemon with no mpsd, so that whatever follows is the driver's doing."""
        visible = {"CUDA_VISIBLE_DEVICES": ",".join(uuids or [self.gpu.uuid])}
        daemon = self.start_daemon(resource, visible)
        self.ask(
            f"set_default_active_thread_percentage {threads}",
            f"set_default_device_pinned_mem_limit 0 {limit_mib}M",
            resource=resource,
        )
        return daemon

    def job(self, *launcher, env=None, resource=GPU, uid=None):
        """A client of whatever daemon has the resource's pipe directory, or of none."""
        pipe = {"CUDA_MPS_PIPE_DIRECTORY": str(self.pipe_dir(resource))}
        return self.job_with(
            pipe | {"CUDA_VISIBLE_DEVICES": self.gpu.uuid} | (env or {}), launcher, uid
        )

    def exec_job(self, *flags, launcher=()):
        return self.job_with({}, (*launcher, *MPSD, "exec", *flags, "--"))

    def job_with(self, env, launcher=(), uid=None):
        argv = [*launcher, sys.executable, "-I", DOUBLES / "cuda_job.py", *([uid] if uid else [])]
        return Job(self.spawn(*argv, env=env, name="job", stdin=subprocess.PIPE, bufsize=0))

    def server(self):
        (pid,) = self.ask("get_server_list")
        return int(pid)

    def clients(self, server):
        return set(map(int, self.ask(f"get_client_list {server}")))

    def order(self, command):
        """What the daemon prints for a command that it may take long over."""
        try:
            return self.control.call(self.pipe_dir(), command, timeout=PATIENCE_S).stdout.strip()
        except subprocess.TimeoutExpired:
            return "(hangs)"

    def wait_clients(self, *jobs):
        pids = {job.pid for job in jobs}
        return self.wait_daemon(lambda daemon: {each.pid for each in daemon.clients} == pids)

    def mps_log(self):
        """What every daemon and server has logged."""
        logs = [*self.base.glob("*-daemon.log"), *self.root.glob("**/log/*.log")]
        return "".join(log.read_text(errors="replace") for log in logs)

    def logs(self):
        return f"{super().logs()}--- the daemons and servers\n{self.mps_log()[-8000:]}"

    def nvml_lists(self, *launcher):
        """The pids on GPU 0 in NVML's own words, which a survey has already interpreted."""
        argv = [*launcher, sys.executable, "-c", _LISTS]
        return json.loads(subprocess.check_output(argv, env=self.env, timeout=DEADLINE_S))

    def needs_driver(self, version):
        if self.driver < version:
            pytest.skip(f"needs driver {version} or later")


def _has_setback(status):
    refused = (ReloadResult.REFUSED, ReloadResult.FAILED)
    return (status.last_reload and status.last_reload.result in refused) or any(
        daemon.state in (State.BACKING_OFF, State.BLOCKED) for daemon in status.daemons
    )
