"""Everything that the supervisor does to the host for one resource."""

import signal
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import anyio

from mpsd.control import binary, directories, identity
from mpsd.control.commands import BusyError, SilentError
from mpsd.control.cuda import CudaResult, cuda_init, trial_uid
from mpsd.control.daemon import ControlDaemon, WarmServer
from mpsd.control.front_end import FrontEnd
from mpsd.control.identity import Identity, Sighting
from mpsd.control.launch import launch
from mpsd.control.log import LogFollower, LogNews
from mpsd.errors import HostError
from mpsd.host import files, procfs
from mpsd.host.process import Process
from mpsd.nvidia import CONTROL_BINARY
from mpsd.root.layout import Layout
from mpsd.spec import DaemonSpec


class DaemonOptions(NamedTuple):
    control_binary: Path | None
    selinux_label: str | None
    probe_timeout_s: float
    driver_timeout_s: float
    unreachable: Mapping[str, Sighting] = {}  # daemons that had lost their files before our start
    warm: WarmServer | None = None


class LinuxDaemonHost:
    """The real `mpsd.supervisor.ports.DaemonHost`, where the methods are described."""

    def __init__(self, layout: Layout, options: DaemonOptions, resource: str) -> None:
        self._layout = layout
        self._options = options
        self._resource = resource
        self._paths = layout.of(resource)
        self._log = LogFollower(resource, self._paths.control_log)

    def prepare(self) -> None:
        binary.find_binary(self._options.control_binary)
        directories.prepare(self._layout, self._resource, self._options.selinux_label)

    def spawn(self, spec: DaemonSpec) -> ControlDaemon:
        program = binary.find_binary(self._options.control_binary)
        return self._daemon(*launch(program, self._paths, spec, inherited={}))

    def attach(self, recorded: Identity) -> ControlDaemon | None:
        process = Process.attach(recorded.pid, recorded.start_ticks)
        return self._daemon(process, recorded) if process else None

    def own_lock_holder(self) -> Sighting | None:
        found = identity.own_lock_holder(self._paths, self._program().name)
        if found is None and (lost := self._options.unreachable.get(self._resource)):
            return lost if identity.is_running(lost.identity) else None
        return found

    async def stranger(self) -> str:
        pid = files.lock_holder_at(self._paths.control_lock)
        if pid is None:
            return ""
        try:
            await self._front_end().ask([])
        except SilentError:
            return ""  # it holds the lock and serves nobody; `spawn` takes the name away from it
        except BusyError:
            pass
        return procfs.describe_holder(pid)

    def servers(self, daemon: Identity) -> list[Identity]:
        return identity.servers_of(daemon)

    def dead_daemon_of(self, pid: int) -> Identity | None:
        return identity.dead_daemon_of(pid, self._paths)

    async def end_server(self, server: Identity, grace_s: float) -> None:
        if (process := Process.attach(server.pid, server.start_ticks)) is None:
            return
        with process:
            for signum in (signal.SIGTERM, signal.SIGKILL):
                process.send_signal(signum)
                with anyio.move_on_after(grace_s / 2):
                    await process.wait()

    def describe(self, pid: int) -> str:
        return procfs.describe(pid)

    def read_log(self, *, relay: bool = True) -> LogNews:
        return self._log.read(relay=relay)

    async def try_client(self, server: int | None = None) -> CudaResult:
        warm = self._options.warm
        uid = trial_uid(procfs.uid(server) if server else None, warm.uid if warm else None)
        return await cuda_init(self._paths.pipe_dir, self._options.driver_timeout_s, uid=uid).wait()

    def _daemon(self, process: Process, found: Identity) -> ControlDaemon:
        return ControlDaemon(process, found, self._paths, self._front_end(), self._options.warm)

    def _front_end(self) -> FrontEnd:
        return FrontEnd(self._program(), self._paths, self._options.probe_timeout_s)

    def _program(self) -> Path:
        """A daemon can be adopted, and stopped, while its binary is being upgraded."""
        try:
            return binary.find_binary(self._options.control_binary)
        except HostError:
            return self._options.control_binary or Path(CONTROL_BINARY)
