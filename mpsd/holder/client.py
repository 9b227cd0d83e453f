"""The supervisor's side: asking the holder, and keeping an eye on it."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio

from mpsd import __version__, codec
from mpsd.errors import HostError
from mpsd.holder import messages
from mpsd.holder.messages import HolderReply, Request
from mpsd.host.peer import peer_of
from mpsd.root.holds import read_holds
from mpsd.root.layout import Layout
from mpsd.service import RETRY_S, Service, Snapshot
from mpsd.status import DaemonStatus, HolderStatus, State

_BLOCKING_S = 1.0  # a frozen holder stops the event loop once, for this or half of --probe-timeout


class HolderClient(Service):
    def __init__(self, layout: Layout, *, timeout_s: float, interval_s: float) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.fault = ""  # why it could not be reached, the last time
        self._layout, self._path = layout, messages.socket_path(layout)
        self._timeout_s, self._interval_s = timeout_s, interval_s
        self._seen = HolderStatus()
        self._shares_held = True

    def update(self, snapshot: Snapshot) -> None:
        return

    async def run(self) -> None:
        while True:
            held = True
            with suppress(HostError):
                held = any(hold.daemon for hold in read_holds(self._layout))
            if held != self._shares_held:
                self._shares_held = held
                self.on_change()
            with suppress(HostError):
                await self.check()
            await anyio.sleep(RETRY_S if self.fault else self._interval_s)

    def status(self, daemons: tuple[DaemonStatus, ...]) -> HolderStatus:
        uncounted = (State.STARTING, State.BLOCKED)
        busy = any(d.clients or d.awaits_jobs or (d.pid and d.state in uncounted) for d in daemons)
        busy |= any(d.servers and not d.pid for d in daemons)  # one has outlived its daemon
        return self._seen._replace(idle=not (busy or self._shares_held))

    async def check(self) -> None:
        """Raises HostError unless it answers."""
        with self._connection(Request(messages.DESCRIBE)) as connection:
            with anyio.move_on_after(self._timeout_s):
                await anyio.wait_readable(connection)
            reply = self._receive(connection)
            if reply.error:
                raise HostError(f"the holder refuses mpsd: {reply.error}")
            pid = peer_of(connection).pid
        self._saw(HolderStatus(pid, reply.version, reply.version != __version__), "")

    @contextmanager
    def ask(self, request: Request) -> Iterator[HolderReply]:
        """Blocks for a moment, and not at all once that has been in vain. Raises HostError."""
        if self.fault:
            raise HostError(self.fault)
        with self._connection(request) as connection:
            connection.settimeout(max(_BLOCKING_S, self._timeout_s / 2))
            reply = self._receive(connection)
            held_open = connection.dup()  # what the caller raises is no fault of the holder's
        with held_open:
            yield reply

    @contextmanager
    def _connection(self, request: Request) -> Iterator[socket.socket]:
        try:
            with messages.new_socket() as connection:
                connection.setblocking(False)
                connection.connect(str(self._path))
                connection.send(codec.pack(request))
                yield connection
        except (OSError, ValueError, HostError) as error:
            self._saw(HolderStatus(), self._explain(error))
            raise HostError(self.fault) from None

    def _receive(self, connection: socket.socket) -> HolderReply:
        if not (packet := connection.recv(messages.MAX_BYTES)):
            raise ConnectionResetError
        return codec.unpack(HolderReply, packet)

    def _saw(self, seen: HolderStatus, fault: str) -> None:
        if (seen, fault) != (self._seen, self.fault):
            self._seen, self.fault = seen, fault
            self.on_change()

    def _explain(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError | ConnectionError):
            return (
                f"no holder is running on {self._layout.root}, so no daemon can start; "
                "start `mpsd hold`, or look at the holder's pod"
            )
        if isinstance(error, BlockingIOError | TimeoutError):
            return (
                "the holder does not answer, so no daemon can start; if `mpsd hold` is stopped, "
                "send it SIGCONT; if the node is starved of CPU, raise --probe-timeout; or else "
                "drain the node and restart it"
            )
        if isinstance(error, HostError):
            return str(error)
        return f"cannot ask the holder at {self._path}: {error}; run both as root, on one --root"
