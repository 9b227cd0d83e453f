"""The MPS server. It exits with its daemon, and all its clients fail."""

import array  # noqa: F401 (recv_fds would import it as a user who may not be able to read it)
import os
import select
import signal
import socket
import time

from mpsd.sim.mps.common import MESSAGE_BYTES, log, switched_on

_WELCOME = """\
Received new client request for {who}
Client {who} connected
Creating worker thread for client {who}
Device Simulated GPU (uuid GPU-0) is associated
Status of client {who} is ACTIVE
Priority level of client {{{pid}}} is: 0 (NORMAL)"""
_FAREWELL = """\
Server failed to recevie command with status 806, assuming client {who} exit
Client {who} exiting. Number of active client contexts is {left}.
Client process {pid} disconnected"""


def main(_: list[str]) -> int:
    if switched_on("servers-fail"):
        log("Server", "Failed to start : no CUDA-capable device is detected")
        return 1
    if switched_on("servers-hang"):
        signal.pause()
    while switched_on("servers-slow"):
        time.sleep(0.01)
    daemon = socket.socket(fileno=0)
    if (uid := int(daemon.recv(MESSAGE_BYTES))) != os.getuid():
        os.setuid(uid)
    log("Server", "Server has started")
    daemon.send(b"ready")
    events, leaving = select.poll(), False
    events.register(daemon, select.POLLIN)
    pids: dict[int, int] = {}  # by descriptor
    while pids or not leaving:
        for fd, _event in events.poll():
            if fd in pids:
                events.unregister(fd)
                os.close(fd)
                _tell(_FAREWELL, pids.pop(fd), len(pids))
                continue
            try:
                message, clients, _flags, _address = socket.recv_fds(daemon, MESSAGE_BYTES, 1)
            except ConnectionError:
                message, clients = b"", []
            for client in clients:
                events.register(client, select.POLLHUP)
                pids[client] = int(message)
                _tell(_WELCOME, pids[client], len(pids))
            leaving |= message == b"leave"
            if not message and not switched_on("servers-stay"):
                return 0
            if not message:
                events.unregister(daemon)
    return 0


def _tell(lines: str, pid: int, left: int) -> None:
    log("Server", lines.format(who=f"{{PID: {pid}, Context ID: 1}}", pid=pid, left=left))
