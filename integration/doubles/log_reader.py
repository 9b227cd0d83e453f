"""A reader of mpsd's standard error that can stall, as a log shipper or a terminal does.

reader = LogReader(node)
node.start(preexec_fn=reader.attach)
reader.stall()
"""

import os
import signal
from contextlib import suppress

from integration.waiting import wait_stopped


class LogReader:
    def __init__(self, node):
        """What it has read is in `program.log`, among empty lines. It is ended with the test."""
        self._path = node.base / f"stderr-{len(node.programs)}"
        os.mkfifo(self._path)
        with open(self._path, "r+b", buffering=0) as fifo:  # a writer too, so it outlasts each mpsd
            self.program = node.spawn("cat", stdin=fifo, name="stderr")

    def attach(self):
        """A `preexec_fn`."""
        os.dup2(os.open(self._path, os.O_WRONLY), 2)

    def stall(self):
        """Stop reading, with the pipe full."""
        self.program.send_signal(signal.SIGSTOP)
        wait_stopped(self.program.pid)
        fd = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK)
        with suppress(BlockingIOError):
            while True:
                os.write(fd, b"\n" * 4096)
        os.close(fd)

    def resume(self):
        self.program.send_signal(signal.SIGCONT)
