"""The real supervisor on a simulated node, put through a fault, an edit and a change to tiers."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

import anyio

from mpsd.agent import start
from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node
from mpsd.control import commands
from mpsd.control.binary import find_binary
from mpsd.control.front_end import FrontEnd
from mpsd.errors import HostError
from mpsd.exec.launch import Launch
from mpsd.exec.request import ShareRequest
from mpsd.gpu.model import Node
from mpsd.host import config_file, files, linux, procfs
from mpsd.host.process import FROM_SYSTEMD, Process
from mpsd.nvidia import MEMORY_VARIABLE, PRIORITY_VARIABLE, THREADS_VARIABLE
from mpsd.plan import Plan
from mpsd.root.layout import MAX_PIPE_DIR_BYTES
from mpsd.root.waiting import await_status
from mpsd.sim import control
from mpsd.sim.gpus import SimulatedDriver, parse_node
from mpsd.spec import OfferKind, short_name
from mpsd.status import DaemonStatus, Status
from mpsd.supervisor.daemon_task import STABLE_S

_NODE = "8xv100.16gb"
_CONFIG = "version: v1\nsharing: {{mps: {{resources: [{entry}]}}}}\n"
_TIERS = """{name: gpu, devices: [0], tiers: [
  {rename: large, replicas: 1, activeThreadPercentage: 60, pinnedDeviceMemoryLimit: 8Gi},
  {rename: small, replicas: 4, activeThreadPercentage: 10, pinnedDeviceMemoryLimit: 2Gi,
   priority: low}]}"""
_PATIENCE_S = 60.0
_BELOW_TMP_BYTES = 48  # of its longest pipe directory

PlanTable = Callable[[Plan, Node], str]


def show(binary: Path | None, table: PlanTable, *, verbose: bool) -> None:
    # The demo is the same on every machine, and tells no real systemd of itself.
    for name in [name for name in os.environ if name.startswith(FROM_SYSTEMD)]:
        del os.environ[name]
    short = len(os.fsencode(tempfile.gettempdir())) + _BELOW_TMP_BYTES <= MAX_PIPE_DIR_BYTES
    with tempfile.TemporaryDirectory(prefix="mpsd-", dir=None if short else "/tmp") as directory:
        _Demo(Path(directory), binary, table).show(verbose=verbose)


def _own_gpus() -> Node:
    """A GPU has one supervisor, so two demos must not simulate the same ones."""
    node = parse_node(_NODE)
    return node._replace(gpus=tuple(gpu._replace(uuid=f"GPU-{uuid4()}") for gpu in node.gpus))


class _Demo:
    def __init__(self, directory: Path, binary: Path | None, table: PlanTable) -> None:
        self._table = table
        self._log = directory / "mpsd.log"
        self._driver = SimulatedDriver(_own_gpus(), directory / "modes.json")
        try:
            self._binary = find_binary(binary)
            self._whose = f"NVIDIA's, {self._binary}"
        except HostError:
            if binary is not None:
                raise
            self._binary = control.install(directory / "bin")
            self._whose = "the built-in stand-in (NVIDIA's is not on PATH)"
        self._options = Options(
            config_file=directory / "settings.yaml",
            root=directory / "root",
            standalone=True,
            control_binary=self._binary,
        )
        self._layout = self._options.find_layout()

    def show(self, *, verbose: bool) -> None:
        print(f"GPUs: {_NODE}, simulated. Control binary: {self._whose}")
        _say("Plan for 4 replicas")
        self._write_config("{name: gpu, replicas: 4}")
        self._show_plan()

        _say("Start")
        began = time.monotonic()
        with self._start_supervisor(verbose=verbose) as supervisor:
            try:
                self._play(supervisor, began)
                _say("Stop")
                began = time.monotonic()
            finally:
                supervisor.send_signal(signal.SIGTERM)
                if not supervisor.exited(within_s=_PATIENCE_S):
                    supervisor.kill()
            print(f"mpsd {supervisor.describe_exit()} after {_since(began)}; {self._node_facts()}")

    def _play(self, supervisor: Process, began: float) -> None:
        first = self._await(supervisor, lambda status: True)
        print(f"ready after {_since(began)}, control daemon pid {first.pid}; {self._node_facts()}")
        self._read_limits(first)

        _say("kill -9 the control daemon")
        time.sleep(STABLE_S)  # one that dies younger is restarted after a delay
        _kill(first.pid or 0)
        second = self._await(supervisor, lambda status: status.daemons[0].pid != first.pid)
        print(f"serving again after {(second.recovery_s or 0) * 1000:.0f} ms, as pid {second.pid}")
        self._read_limits(second)

        _say("Edit the config: 8 replicas")
        began, digest = time.monotonic(), self._write_config("{name: gpu, replicas: 8}")
        third = self._await(supervisor, lambda status: status.in_force(digest))
        same = "still" if third.pid == second.pid else "now"
        print(f"in force after {_since(began)}, {same} pid {third.pid}")
        self._read_limits(third)

        _say("Edit the config: two tiers on GPU 0")
        digest = self._write_config(_TIERS)
        plan = self._show_plan()
        self._read_limits(self._await(supervisor, lambda status: status.in_force(digest)))
        for offer in plan.offers:
            if offer.kind is OfferKind.MPS:
                self._show_client(short_name(offer.resource))

    def _show_plan(self) -> Plan:
        node = self._driver.survey()
        plan = plan_node(self._options, self._options.load_config(), node)
        print(self._table(plan, node))
        return plan

    def _show_client(self, tier: str) -> None:
        launch = Launch(self._layout, ShareRequest(tier), {}, lambda: None, print)
        given = launch.await_environment(_PATIENCE_S)
        threads, memory = given[THREADS_VARIABLE], given[MEMORY_VARIABLE].partition("=")[2]
        priority = "low" if PRIORITY_VARIABLE in given else "normal"
        print(f"mpsd exec --resource {tier}: {threads} % of threads, {memory}, {priority} priority")

    def _start_supervisor(self, *, verbose: bool) -> Process:
        sys.stdout.flush()
        pid = os.fork()
        if pid:
            return Process(pid, child=True)
        code = 1
        try:
            linux.libc("prctl", linux.PR_SET_PDEATHSIG, signal.SIGTERM)
            if not verbose:
                os.dup2(os.open(self._log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
            code = start.run(self._options, self._driver)
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(code)

    def _await(self, supervisor: Process, also: Callable[[Status], bool]) -> DaemonStatus:
        def reached(status: Status) -> bool:
            return status.ready and also(status)

        status = await_status(
            self._layout, lambda now: reached(now) or supervisor.exited(), _PATIENCE_S
        )
        if not reached(status):
            raise HostError(f"the demo's node is not ready: {status.reason}; --verbose shows why")
        return next(daemon for daemon in status.daemons if daemon.planned)

    def _read_limits(self, daemon: DaemonStatus) -> None:
        """From the daemon itself, not from what mpsd says of it."""
        assert daemon.limits
        front_end = FrontEnd(self._binary, self._layout.of(daemon.key), _PATIENCE_S)
        for tries_left in reversed(range(20)):
            try:
                *memory, threads = anyio.run(front_end.ask, commands.read_back(daemon.limits))
                break
            except commands.BusyError:  # with one of the supervisor's probes
                if not tries_left:
                    raise
                time.sleep(0.05)
        print(f"the daemon reports {threads} % of threads, and memory {' '.join(memory)}")

    def _write_config(self, entry: str) -> str:
        data = _CONFIG.format(entry=entry).encode()
        files.write_atomically(self._options.config_path, data)
        return config_file.digest(data)

    def _node_facts(self) -> str:
        modes = sorted({gpu.compute_mode.name for gpu in self._driver.survey().gpus})
        marker = "is there" if self._layout.ready.exists() else "is gone"
        return f".ready {marker}, GPUs are {' and '.join(modes)}"


def _kill(pid: int) -> None:
    found = procfs.stat(pid)
    if process := found and Process.attach(pid, found.start_ticks):
        with process:
            process.kill()


def _say(step: str) -> None:
    print(f"\n== {step}", flush=True)


def _since(began: float) -> str:
    return f"{(time.monotonic() - began) * 1000:.0f} ms"
