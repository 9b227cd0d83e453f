"""One running control daemon."""

import os
import signal
import stat
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio

from mpsd.control import commands
from mpsd.control.commands import BusyError, Reading, ServerError, SilentError
from mpsd.control.front_end import FrontEnd
from mpsd.control.identity import Identity
from mpsd.control.log import whole_news
from mpsd.control.quiet import QuietWatch
from mpsd.host import files, procfs
from mpsd.host.process import Process
from mpsd.nvidia import SOCKETS
from mpsd.root.layout import SEE_ITS_LOG, ResourceLayout
from mpsd.spec import DaemonSpec
from mpsd.status import Client

_WARM_POLL_S = 0.05


class WarmServer(NamedTuple):
    """A server to start ahead of the first client."""

    uid: int
    timeout_s: float


_QUIT_GAP_S = 0.1


class ControlDaemon:
    def __init__(
        self,
        process: Process,
        identity: Identity,
        paths: ResourceLayout,
        front_end: FrontEnd,
        warm: WarmServer | None = None,
    ) -> None:
        self.identity = identity
        found = procfs.stat(identity.pid)
        self.started_at = time.time() - (found.age_s if found else 0.0)
        self._process = process
        self._paths = paths
        self._front_end = front_end
        self._sockets: list[int] | None = None
        self._socket_paths = [str(paths.pipe_dir / name) for name in SOCKETS]
        self._quiet = QuietWatch(paths)
        self._warm = warm
        self._is_cold = False  # the warm server did not start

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

    def is_unchanged(self) -> bool:
        try:
            self._check_sockets()
        except SilentError:
            return False
        return self._front_end.can_run() and self._quiet.nothing_happened()

    async def read(self, spec: DaemonSpec) -> Reading:
        return await self._read(spec, apply=self._is_cold)

    async def apply(self, spec: DaemonSpec) -> Reading:
        return await self._read(spec, apply=True)

    async def is_starting(self, server: int, for_s: float) -> bool:
        found = procfs.stat(server)
        if found is None or found.age_s < for_s:
            return False
        reply = await self._ask(commands.readiness(server))
        return not (commands.is_ready(reply) or commands.has_ended(server, reply))

    async def terminate(self, client: Client) -> str | None:
        *reply, _ = await self._ask([commands.terminate(client)])
        return None if reply == ["0"] else f"the daemon answered {' '.join(reply)[:200]!r}"

    async def quit(self, grace_s: float) -> None:
        self._check_sockets()
        await self._front_end.tell([commands.quit_within(grace_s)], extra_s=grace_s)

    async def _read(self, spec: DaemonSpec, *, apply: bool) -> Reading:
        self._quiet.begin()
        sets = [*commands.set_defaults(spec), commands.set_priority(spec)] if apply else []
        reply = await self._ask([*sets, commands.GET_PRIORITY, *commands.read_back(spec)])
        reading = commands.interpret(spec, reply)
        if (
            self._warm
            and not reading.mismatch
            and (self._is_cold or (apply and not reading.servers))
        ):
            self._is_cold = True
            reading = Reading(servers=(await self._warm_up(self._warm, reading.servers),))
            self._is_cold = False
        reading = reading._replace(is_idle=not reading.servers)
        for server in reading.servers:
            reading = await self._with_server(reading, spec, server, apply=apply)
        return reading

    async def _warm_up(self, warm: WarmServer, servers: tuple[int, ...]) -> int:
        """Start a server unless one is starting, and wait until it can take a client."""
        deadline = anyio.current_time() + warm.timeout_s
        batch = [] if servers else [commands.start_server(warm.uid)]
        while servers := commands.pids_in(await self._ask([*batch, commands.GET_SERVERS])):
            reply = await self._ask(commands.readiness(servers[0]))
            if commands.is_ready(reply):
                return servers[0]
            if anyio.current_time() > deadline:
                break
            batch = []
            await anyio.sleep(_WARM_POLL_S)
        said = whole_news(self._paths.control_log).server_error
        raise ServerError(
            f"the server of --warm-server {warm.uid} "
            + (f"has not started in {warm.timeout_s:g} s" if servers else "cannot start")
            + (said and f" ({said!r})")
            + f"; {SEE_ITS_LOG}, and run `mpsd doctor`"
        )

    async def _with_server(
        self, reading: Reading, spec: DaemonSpec, server: int, *, apply: bool = False
    ) -> Reading:
        """A new client gets its server's limits, whatever the daemon's defaults are."""
        reply = await self._ask(commands.server_status(server))
        if commands.has_ended(server, reply):  # since it was listed, so its clients did not leave
            return reading._replace(servers=tuple(s for s in reading.servers if s != server))
        seen = commands.interpret_status(server, reply)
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
        self._quiet.count_front_end()
        reply = await self._front_end.ask(batch)
        self._sockets = sockets
        return reply

    def _check_sockets(self) -> list[int]:
        """Make sure that it is this daemon that the front end, and so a client, would reach.

        An answer alone does not show it: root's front end uses `control_privileged`, so it is
        answered with `control` gone, and a pod can put a link or a socket of its own at either.
        """
        try:
            found = [os.lstat(path) for path in self._socket_paths]
        except OSError:
            where = self._paths.pipe_dir
            raise SilentError(f"the control daemon's sockets are missing from {where}") from None
        inodes = [entry.st_ino for entry in found if stat.S_ISSOCK(entry.st_mode)]
        if self._sockets is not None:
            ours = inodes == self._sockets
        else:
            holder = files.lock_holder_at(self._paths.control_lock)
            ours = len(inodes) == len(SOCKETS) and holder in (None, self.identity.pid)
        if not ours:
            where = self._paths.pipe_dir
            raise SilentError(f"the control daemon's sockets in {where} have been replaced")
        return inodes


async def insist_on_quit(
    ask: Callable[[], Awaitable[None]], await_exit: Callable[[], Awaitable[None]]
) -> None:
    """A `quit` is dropped while the front end is busy. The caller sets the deadline."""
    while True:
        with suppress(BusyError):
            await ask()
        with anyio.move_on_after(_QUIT_GAP_S):
            return await await_exit()
