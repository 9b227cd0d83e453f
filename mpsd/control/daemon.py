"""One running control daemon."""

import os
import signal
import stat
import time

from mpsd.control import commands
from mpsd.control.commands import Reading, SilentError
from mpsd.control.front_end import FrontEnd
from mpsd.control.identity import Identity
from mpsd.host import files, procfs
from mpsd.host.process import Process
from mpsd.root.layout import ResourceLayout
from mpsd.spec import DaemonSpec
from mpsd.status import Client

SOCKETS = ("control", "control_privileged")


class ControlDaemon:
    def __init__(
        self, process: Process, identity: Identity, paths: ResourceLayout, front_end: FrontEnd
    ) -> None:
        self.identity = identity
        found = procfs.stat(identity.pid)
        self.started_at = time.time() - (found.age_s if found else 0.0)
        self._process = process
        self._paths = paths
        self._front_end = front_end
        self._sockets: list[int] | None = None

    def exited(self) -> bool:
        return self._process.exited()

    async def wait(self) -> None:
        await self._process.wait()

    def describe_exit(self) -> str:
        return self._process.describe_exit()

    def resume(self) -> bool:
        found = procfs.stat(self.identity.pid)
        if found is None or found.state != "T":
            return False
        self._process.send_signal(signal.SIGCONT)
        return True

    def kill(self) -> None:
        self._process.send_signal(signal.SIGKILL)

    def close(self) -> None:
        self._process.close()

    async def read(self, spec: DaemonSpec) -> Reading:
        reading = commands.interpret(spec, await self._ask(_read_back(spec)))
        for server in reading.servers:
            reading = await self._with_server(reading, spec, server)
        return reading

    async def apply(self, spec: DaemonSpec) -> Reading:
        reply = await self._ask(
            [*commands.set_defaults(spec), commands.set_priority(spec), *_read_back(spec)]
        )
        reading = commands.interpret(spec, reply)
        for server in reading.servers:
            reading = await self._with_server(reading, spec, server, apply=True)
        return reading

    async def is_starting(self, server: int, for_s: float) -> bool:
        found = procfs.stat(server)
        if found is None or found.age_s < for_s:
            return False
        # Only the sentinel answers until the server is up; 535 has no get_server_status.
        return len(await self._ask([f"get_active_thread_percentage {server}"])) == 1

    async def terminate(self, client: Client) -> None:
        await self._ask([f"terminate_client {client.server} {client.pid}"])

    async def quit(self, grace_s: float) -> None:
        self._check_sockets()
        await self._front_end.tell([f"quit -t {max(1, int(grace_s))}"], extra_s=grace_s)

    async def _with_server(
        self, reading: Reading, spec: DaemonSpec, server: int, *, apply: bool = False
    ) -> Reading:
        """A new client gets its server's limits, whatever the daemon's defaults are."""
        seen = commands.interpret_status(server, await self._ask(commands.server_status(server)))
        mismatch: str | None = ""
        if spec.limits_enforced and not seen.faulted:
            # It may get ready within a batch, so it is set only once it has been heard from.
            ask = commands.read_back_server(spec, server)
            mismatch = commands.server_mismatch(spec, server, await self._ask(ask))
            if apply and mismatch is not None:
                await self._ask(commands.set_on_server(spec, server))
                mismatch = commands.server_mismatch(spec, server, await self._ask(ask))
                # Whoever has connected up to now has the old limits.
                reply = await self._ask(commands.server_status(server))
                seen = commands.interpret_status(server, reply)
        return reading._replace(
            mismatch=reading.mismatch or mismatch or "",
            clients=reading.clients + seen.clients,
            faulted=reading.faulted + seen.faulted,
            mute=reading.mute + ((server,) if mismatch is None else ()),
            status_unknown=seen.status_unknown,
        )

    async def _ask(self, batch: list[str]) -> list[str]:
        sockets = self._check_sockets()
        reply = await self._front_end.ask(batch)
        self._sockets = sockets
        return reply

    def _check_sockets(self) -> list[int]:
        """Make sure that it is this daemon that the front end, and so a client, would reach.

        An answer alone does not show it: root's front end uses `control_privileged`, so it is
        answered with `control` gone, and a pod can put a link or a socket of its own at either.
        """
        pipe_dir = self._paths.pipe_dir
        try:
            found = [os.lstat(pipe_dir / name) for name in SOCKETS]
        except OSError:
            raise SilentError(f"the control daemon's sockets are missing from {pipe_dir}") from None
        inodes = [entry.st_ino for entry in found if stat.S_ISSOCK(entry.st_mode)]
        if self._sockets is not None:
            ours = inodes == self._sockets
        else:
            holder = files.lock_holder_at(self._paths.control_lock)
            ours = len(inodes) == len(SOCKETS) and holder in (None, self.identity.pid)
        if not ours:
            raise SilentError(f"the control daemon's sockets in {pipe_dir} have been replaced")
        return inodes


def _read_back(spec: DaemonSpec) -> list[str]:
    return [commands.GET_PRIORITY, *commands.read_back(spec)]
