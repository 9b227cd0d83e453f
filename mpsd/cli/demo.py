"""Run the real supervisor on a simulated node with eight V100s, without root or a GPU.

It starts MPS in a temporary root, kills the control daemon, changes the replicas, and stops. It
uses NVIDIA's control binary if there is one, and a built-in stand-in otherwise.
"""

import os
import signal
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from uuid import uuid4

import anyio

from mpsd.cli import plan, run
from mpsd.cli.main import command_parser
from mpsd.control import commands
from mpsd.control.binary import find_binary
from mpsd.control.front_end import FrontEnd
from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.host import config_file, files, linux, procfs
from mpsd.host.process import Process
from mpsd.root.layout import Layout
from mpsd.root.waiting import await_status
from mpsd.sim import control
from mpsd.sim.gpus import SimulatedDriver, parse_node
from mpsd.status import DaemonStatus, Status
from mpsd.supervisor.daemon_task import STABLE_S

EXAMPLES = """
mpsd demo
mpsd demo --verbose
"""

_NODE = "8xv100.16gb"
_CONFIG = """\
version: v1
sharing:
  mps:
    resources:
      - name: nvidia.com/gpu
        replicas: {replicas}
"""
_PATIENCE_S = 60.0


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--control-binary", type=Path, metavar="PATH", help="NVIDIA's, if it is not on PATH"
    )
    parser.add_argument("--verbose", action="store_true", help="show the supervisor's log too")


def execute(args: Namespace) -> int:
    # The demo is the same on every machine, and tells no real systemd, plugin or root of itself.
    foreign = ("MPSD_", "CONFIG_FILE", "MIG_STRATEGY", "NOTIFY_SOCKET", "WATCHDOG_")
    for name in [name for name in os.environ if name.startswith(foreign)]:
        del os.environ[name]
    short = len(tempfile.gettempdir()) < 40  # a pipe directory's path has a limit
    with tempfile.TemporaryDirectory(prefix="mpsd-", dir=None if short else "/tmp") as directory:
        _Demo(Path(directory), args.control_binary).show(verbose=args.verbose)
    return 0


def _own_gpus() -> Node:
    """A GPU has one supervisor, so two demos must not simulate the same ones."""
    node = parse_node(_NODE)
    return node._replace(gpus=tuple(gpu._replace(uuid=f"GPU-{uuid4()}") for gpu in node.gpus))


class _Demo:
    def __init__(self, directory: Path, binary: Path | None) -> None:
        self._layout = Layout(directory / "root")
        self._config = directory / "settings.yaml"
        self._log = directory / "mpsd.log"
        self._driver = SimulatedDriver(_own_gpus(), directory / "modes.json")
        self._flags = ["--config-file", str(self._config), "--root", str(self._layout.root)]
        try:
            self._binary = find_binary(binary)
            self._whose = f"NVIDIA's, {self._binary}"
        except HostError:
            if binary is not None:
                raise
            self._binary = control.install(directory / "bin")
            self._whose = "the built-in stand-in (NVIDIA's is not on PATH)"

    def show(self, *, verbose: bool) -> None:
        print(f"GPUs: {_NODE}, simulated. Control binary: {self._whose}")
        _say("Plan for 4 replicas")
        self._write_config(replicas=4)
        plan.execute(command_parser("plan").parse_args([*self._flags, "--simulate", _NODE]))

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
        began, digest = time.monotonic(), self._write_config(replicas=8)
        third = self._await(supervisor, lambda status: status.in_force(digest))
        same = "still" if third.pid == second.pid else "now"
        print(f"in force after {_since(began)}, {same} pid {third.pid}")
        self._read_limits(third)

    def _start_supervisor(self, *, verbose: bool) -> Process:
        flags = [*self._flags, "--control-binary", str(self._binary), "--selinux-label", "off"]
        args = command_parser("run").parse_args(flags)
        sys.stdout.flush()
        pid = os.fork()
        if pid:
            return Process(pid, child=True)
        code = 1
        try:
            linux.libc("prctl", linux.PR_SET_PDEATHSIG, signal.SIGTERM)
            if not verbose:
                os.dup2(os.open(self._log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
            code = run.execute(args, self._driver)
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
        return status.daemons[0]

    def _read_limits(self, daemon: DaemonStatus) -> None:
        """From the daemon itself, not from what mpsd says of it."""
        assert daemon.limits
        front_end = FrontEnd(self._binary, self._layout.of(daemon.resource), _PATIENCE_S)
        for tries_left in reversed(range(20)):
            try:
                *memory, threads = anyio.run(front_end.ask, commands.read_back(daemon.limits))
                break
            except commands.BusyError:  # with one of the supervisor's probes
                if not tries_left:
                    raise
                time.sleep(0.05)
        print(f"the daemon reports {threads} % of threads, and memory {' '.join(memory)}")

    def _write_config(self, *, replicas: int) -> str:
        data = _CONFIG.format(replicas=replicas).encode()
        files.write_atomically(self._config, data)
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
