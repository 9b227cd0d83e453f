"""The cheap probe, for a daemon that has no server: no process is started, and no command sent.

A live daemon takes a bare connection at once. And its log shows each front end and each client, so
if it has only mpsd's own, nothing can have changed. In any doubt the caller asks in full.
"""

import os
import select
import socket
import time

from mpsd.control.log import worth_reading
from mpsd.host import files
from mpsd.root.layout import ResourceLayout

GLANCE_S = 0.02  # for which it blocks, at the most; a daemon takes a tenth of a millisecond
LOG_DELAY_S = 0.003  # and then for the log: a daemon may write it after closing the connection

_MAX_NEWS_BYTES = 1 << 14


class QuietWatch:
    def __init__(self, paths: ResourceLayout) -> None:
        self._socket, self._log = os.fsencode(paths.control_socket), str(paths.control_log)
        self._inode = self._offset = 0
        self._own_front_ends = 0  # since that offset

    def begin(self) -> None:
        """Before a full reading, which covers whatever has happened up to now."""
        try:
            found = os.stat(self._log)
            self._inode, self._offset = found.st_ino, found.st_size
        except OSError:
            self._inode = 0
        self._own_front_ends = 0

    def count_front_end(self) -> None:
        self._own_front_ends += 1

    def nothing_happened(self) -> bool:
        ours, self._own_front_ends = self._own_front_ends, 0
        try:
            if not self._takes_a_connection():
                return False
            deadline = time.monotonic() + LOG_DELAY_S
            while not (news := self._news()) and time.monotonic() < deadline:
                time.sleep(0.0003)
        except OSError:
            return False
        # A log that has stopped growing shows nothing.
        return bool(news) and news.count(b"] NEW UI\n") == ours and not worth_reading(news)

    def _takes_a_connection(self) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as client:
            client.connect(self._socket)
            client.shutdown(socket.SHUT_WR)  # or it would wait for us, and serve nobody
            poller = select.poll()
            poller.register(client, select.POLLRDHUP)  # its greeting comes too early
            return bool(poller.poll(GLANCE_S * 1000))

    def _news(self) -> bytes:
        """Whole lines. Empty if the file has been cut, replaced or flooded."""
        fd = os.open(self._log, files.UNTRUSTED)
        try:
            found = os.fstat(fd)
            size = found.st_size - self._offset
            if found.st_ino != self._inode or not 0 < size <= _MAX_NEWS_BYTES:
                return b""
            news = os.pread(fd, size, self._offset)
        finally:
            os.close(fd)
        news = news[: news.rfind(b"\n") + 1]
        self._offset += len(news)
        return news
