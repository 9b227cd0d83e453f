"""The MPS server. It holds its clients' connections, so it keeps them when its daemon dies."""

import array  # noqa: F401 (recv_fds would import it as a user who may not be able to read it)
import os
import select
import signal
import socket

from mpsd.sim.mps.common import MESSAGE_BYTES, log, switched_on


def main(_: list[str]) -> int:
    if switched_on("servers-fail"):
        log("Server", "Failed to start : no CUDA-capable device is detected")
        return 1
    if switched_on("servers-hang"):
        signal.pause()
    daemon = socket.socket(fileno=0)
    if (uid := int(daemon.recv(MESSAGE_BYTES))) != os.getuid():
        os.setuid(uid)
    log("Server", "Server has started")
    daemon.send(b"ready")
    watched, leaving = {0}, False
    while not leaving or watched - {0}:
        for fd in select.select(watched, [], [])[0]:
            if fd != 0:
                watched.remove(fd)
                os.close(fd)
                log("Server", "Client disconnected")
                continue
            try:
                message, clients, _flags, _address = socket.recv_fds(daemon, MESSAGE_BYTES, 1)
            except ConnectionError:
                message, clients = b"", []
            watched.update(clients)
            leaving |= message == b"leave"
            if not message:
                watched.remove(0)
    return 0
