"""A daemon's place on a node where the holder is its parent."""

from contextlib import suppress

from mpsd.control.daemon import ControlDaemon
from mpsd.control.daemon_host import DaemonOptions, LinuxDaemonHost
from mpsd.control.identity import Identity
from mpsd.errors import HostError
from mpsd.holder import messages
from mpsd.holder.client import HolderClient
from mpsd.holder.messages import Request
from mpsd.host import procfs
from mpsd.host.process import Process
from mpsd.root.layout import SEE_ITS_LOG, Layout
from mpsd.spec import DaemonSpec


class _HeldProcess(Process):
    """Only its parent learns how it ended."""

    holder: HolderClient
    start_ticks: int

    def describe_exit(self) -> str:
        with suppress(HostError), self.holder.ask(Request(messages.DESCRIBE)) as reply:
            for each in reply.exits:
                if (each.pid, each.start_ticks) == (self.pid, self.start_ticks):
                    self._returncode = each.status
        return super().describe_exit()


class HeldDaemonHost(LinuxDaemonHost):
    """A daemon that runs is probed, signalled and ended without the holder."""

    def __init__(
        self, holder: HolderClient, layout: Layout, options: DaemonOptions, resource: str
    ) -> None:
        super().__init__(layout, options, resource)
        self._holder = holder

    async def stranger(self) -> str:
        """Asked ahead of each start, so without a holder no GPU is made exclusive."""
        await self._holder.check()
        return await super().stranger()

    def spawn(self, spec: DaemonSpec) -> ControlDaemon:
        with self._holder.ask(Request.start(spec)) as reply:
            if reply.started is None:
                raise HostError(f"the holder cannot start the daemon: {reply.error}")
            pid, start_ticks, pipe_dir = reply.started
            try:
                process = _HeldProcess(pid)  # not `attach`: the log of one that has died says why
            except OSError as error:
                raise HostError(f"cannot watch the daemon, pid {pid}: {error.strerror}") from None
            found = procfs.stat(pid)
        if found is None or found.start_ticks != start_ticks:
            process.close()
            raise HostError(f"the control daemon ended as it started; {SEE_ITS_LOG}")
        return self._held(process, Identity(pid, start_ticks, pid, pipe_dir))

    def attach(self, recorded: Identity) -> ControlDaemon | None:
        process = _HeldProcess.attach(recorded.pid, recorded.start_ticks)
        return self._held(process, recorded) if process else None

    def _held(self, process: _HeldProcess, found: Identity) -> ControlDaemon:
        process.holder, process.start_ticks = self._holder, found.start_ticks
        return self._daemon(process, found)
