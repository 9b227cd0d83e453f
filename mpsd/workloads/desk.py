"""The supervisor's end of the socket for `mpsd evict`."""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from mpsd import codec
from mpsd.host import files
from mpsd.host.peer import peer_of
from mpsd.root.layout import Layout, root_error
from mpsd.workloads.orders import NOT_PERMITTED, Answer, Order, line_of, socket_path

_TALK_S = 5.0
_MAX_ORDER_BYTES = 4096
_ERROR_PAUSE_S = 0.1


class Desk:
    def __init__(self, layout: Layout, obey: Callable[[Order, int], Awaitable[Answer]]) -> None:
        """`obey` is also told the uid that gave the order."""
        self._path, self._obey = socket_path(layout), obey
        self._listener: socket.socket | None = None
        self._stamp: tuple[int, ...] = ()
        self._replaced = anyio.Event()
        self._accepting = anyio.CancelScope()

    @property
    def _is_open(self) -> bool:
        return bool(self._listener) and files.stamp(self._path)[:3] == self._stamp[:3]

    def open(self) -> None:
        """Again if the socket has been deleted."""
        if self._is_open:
            return
        listener = socket.socket(socket.AF_UNIX)
        try:
            self._path.unlink(missing_ok=True)
            listener.bind(str(self._path))
            self._path.chmod(0o600)
            listener.listen()
        except OSError as error:
            listener.close()
            raise root_error(f"listen on {self._path}", error) from None
        listener.setblocking(False)
        self._listener, self._stamp = listener, files.stamp(self._path)
        self._accepting.cancel()
        self._replaced.set()

    def close(self) -> None:
        if self._is_open:
            with suppress(OSError):
                self._path.unlink()

    async def serve(self) -> None:
        await self._replaced.wait()
        async with anyio.create_task_group() as tasks:
            while listener := self._listener:
                with listener, anyio.CancelScope() as self._accepting:
                    while True:
                        await anyio.wait_readable(listener)
                        try:
                            tasks.start_soon(self._attend, listener.accept()[0])
                        except OSError:  # the peer has left, or descriptors have run out
                            await anyio.sleep(_ERROR_PAUSE_S)

    async def _attend(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):  # a TimeoutError is one
            connection.setblocking(False)
            uid = peer_of(connection).uid
            with anyio.fail_after(_TALK_S):
                await anyio.wait_readable(connection)
            unsent = line_of(await self._answer(connection.recv(_MAX_ORDER_BYTES), uid))
            with anyio.fail_after(_TALK_S):
                while unsent:
                    await anyio.wait_writable(connection)
                    unsent = unsent[connection.send(unsent) :]

    async def _answer(self, line: bytes, uid: int) -> Answer:
        if uid not in (0, os.geteuid()):
            return Answer(error=NOT_PERMITTED)
        try:
            order = codec.unpack(Order, line)
        except ValueError:
            return Answer(error="that is no order; use the `mpsd evict` of the running release")
        return await self._obey(order, uid)
