"""Writing to a descriptor whose reader may stall, with no thread and without blocking."""

import os
import select
import stat
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

BACKLOG_BYTES = 1 << 18


class Outlet:
    """Lines that cannot go out are kept. Past the cap the oldest give way to a count of them."""

    def __init__(self, fd: int, notice: Callable[[int], bytes]) -> None:
        self._fd = _private_copy(fd)
        self._notice = notice
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLOUT)
        self._lines: deque[bytes] = deque()
        self._size = self._dropped = 0
        self._begun = b""  # the rest of a line that is partly out

    def write(self, line: bytes) -> None:
        self._lines.append(line)
        self._size += len(line)
        if not self.flush():
            self.shed(BACKLOG_BYTES)

    def shed(self, down_to_bytes: int) -> None:
        """Drop the oldest lines, but never the last."""
        while self._size > down_to_bytes and len(self._lines) > 1:
            self._size -= len(self._lines.popleft())
            self._dropped += 1

    def flush(self, within_s: float = 0.0) -> bool:
        """Write what the reader takes in this time. True if that was everything."""
        deadline = time.monotonic() + within_s
        while self._begun or self._lines:
            if not self._poller.poll(max(deadline - time.monotonic(), 0.0) * 1000):
                return False
            try:
                self._write_some()
            except BlockingIOError:  # another writer took the room
                if time.monotonic() >= deadline:
                    return False
            except OSError:  # the disk is full or the reader has gone, and either may pass
                return False
        return True

    def _write_some(self) -> None:
        line = self._begun or (self._notice(self._dropped) if self._dropped else self._lines[0])
        # A pipe or a socket that polls as writable has room for this much.
        written = os.write(self._fd, line[: select.PIPE_BUF])
        if not self._begun:
            self._size -= 0 if self._dropped else len(self._lines.popleft())
            self._dropped = 0
        self._begun = line[written:]


def _private_copy(fd: int) -> int:
    """A terminal that polls as writable may still block, as may a pipe that has other writers.

    O_NONBLOCK on `fd` itself would reach every process that shares it, such as the user's shell.
    """
    with suppress(OSError):
        if os.isatty(fd) or stat.S_ISFIFO(os.fstat(fd).st_mode):
            return os.open(f"/proc/self/fd/{fd}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
    return fd
