"""The socket on which systemd hears from a service."""

import socket
import threading
from contextlib import suppress

from integration.waiting import eventually


class NotifySocket:
    def __init__(self, path):
        self.path = path
        self.lines = []  # such as READY=1, in the order in which they came
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(path))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def wait_for(self, start):
        """The first line that starts like this."""
        return eventually(
            lambda: next((line for line in self.lines if line.startswith(start)), None), start
        )

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._socket.close()

    def _read(self):
        with suppress(OSError):
            while message := self._socket.recv(1 << 16):
                self.lines.extend(message.decode().splitlines())
