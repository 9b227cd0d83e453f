"""The one child that keeps the driver open: it waits for Xids, and reports through a pipe."""

import math
import os
import signal
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial

import anyio

from mpsd import codec
from mpsd.errors import LOOK_FOR_XIDS, HostError
from mpsd.gpu import events
from mpsd.gpu.events import XidReport
from mpsd.host.child import ChildCall


class EventChild(ChildCall[None]):
    """As any such child, it has neither mpsd's descriptors nor its name, and dies with it."""

    def __init__(self, indices: Collection[int], wait_s: float) -> None:
        """Raises HostError or OSError. The caller owes a `cancel`."""
        self._pipe = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._unread = b""
        way_back = f"/proc/{os.getpid()}/fd/{self._pipe[1]}"
        try:
            super().__init__(
                partial(_listen, indices, wait_s, way_back),
                what="the NVIDIA driver's events",
                timeout_s=math.inf,
                fix=LOOK_FOR_XIDS,
            )
        except HostError:
            self._close_pipe()
            raise

    async def has_spoken(self) -> None:
        await anyio.wait_readable(self._pipe[0])

    def reports(self) -> Iterator[XidReport]:
        """Those that have come since the last call."""
        with suppress(BlockingIOError):
            self._unread += os.read(self._pipe[0], 1 << 16)  # all that a pipe holds
        *lines, self._unread = self._unread.split(b"\n")
        return (codec.unpack(XidReport, line) for line in lines)

    async def death(self) -> str:
        """Its cause."""
        await self._process.wait()
        try:
            self._outcome()
        except HostError as error:
            return str(error)
        return "the wait for events ended"

    async def end(self) -> None:
        """Returns once the driver is closed, which is never while it is stuck there."""
        self._process.send_signal(signal.SIGKILL)
        await self._process.wait()

    def cancel(self) -> None:
        super().cancel()
        self._close_pipe()

    def _close_pipe(self) -> None:
        for fd in self._pipe:
            os.close(fd)


def _listen(indices: Collection[int], wait_s: float, way_back: str) -> None:
    with open(way_back, "w", buffering=1) as pipe:
        events.listen(indices, wait_s, lambda report: print(codec.pack(report).decode(), file=pipe))
