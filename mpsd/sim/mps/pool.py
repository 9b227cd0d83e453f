"""The daemon's side of its server and clients: one server at a time, for one user."""

import os
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

from mpsd.sim.mps.common import MESSAGE_BYTES, log, switched_on
from mpsd.sim.mps.limits import Limits

_ATTEMPTS = 6  # servers started for one client
_MAX_CLIENTS = 48
_ILLEGAL_ADDRESS, _CONNECTION_FAILED, _NOT_READY, _TOO_MANY = b"700", b"805", b"807", b"808"


class Peer(NamedTuple):
    connection: socket.socket
    pid: int
    uid: int

    def tell(self, message: bytes) -> None:
        with suppress(OSError):
            self.connection.send(message)


class Server:
    def __init__(self, uid: int, defaults: Limits, output: int) -> None:
        self.uid, self.limits = uid, Limits(defaults)
        self.ready = self.leaving = False
        self.clients: list[Peer] = []
        self._struck: set[Peer] = set()  # by a fault; it is in FAULT until they have left
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.send(b"%d" % uid)
        with theirs:
            self.process = subprocess.Popen(
                ["nvidia-cuda-mps-server"], stdin=theirs.fileno(), stdout=output
            )
        self.pid = self.process.pid

    @property
    def status(self) -> str:
        if not self._struck.isdisjoint(self.clients):
            return "FAULT"
        return "ACTIVE" if self.ready else "INITIALIZING"

    def hear(self, client: Peer) -> None:
        message = b""
        with suppress(ConnectionError):
            message = client.connection.recv(MESSAGE_BYTES)
        if message != b"fault":
            self.drop(client)
            return
        culprit = f"{{PID: {client.pid}, Context: 1}}"
        log("Server", f"Client {culprit} encountered a fatal GPU error.", self.pid)
        log("Server", "Server has begun teardown sequence to handle a fatal GPU error.", self.pid)
        several_gpus = "," in os.environ.get("CUDA_VISIBLE_DEVICES", "")
        for each in [client] if several_gpus else self.clients:
            self._struck.add(each)
            each.tell(_ILLEGAL_ADDRESS)

    def admit(self, client: Peer) -> None:
        self.clients.append(client)
        with suppress(OSError):  # its death is read from the channel
            socket.send_fds(self.channel, [b"%d" % client.pid], [client.connection.fileno()])
            client.tell(f"0 {self.pid} {self.limits.for_client()}".encode())

    def drop(self, client: Peer) -> None:
        self.clients.remove(client)
        with suppress(OSError):
            client.connection.shutdown(socket.SHUT_RDWR)  # the server's copy too
        client.connection.close()

    def leave(self) -> None:
        """Have it exit once its last client has."""
        self.leaving = True
        with suppress(OSError):
            self.channel.send(b"leave")

    def terminate_client(self, pid: str = "", *_: str) -> str:
        found = [client for client in self.clients if str(client.pid) == pid]
        if not found or switched_on("clients-stay"):
            return "1"
        for client in found:
            client.tell(b"terminated")  # it stays listed until it exits
        return "0"


class Pool:
    def __init__(self, defaults: Limits, *, multi_user: bool, output: int) -> None:
        self._defaults, self._multi_user, self._output = defaults, multi_user, output
        self._pending: dict[Peer, int] = {}  # with the servers started for each
        self.server: Server | None = None
        self.any_failed = False

    def sockets(self) -> list[socket.socket]:
        if self.server is None:
            return []
        return [*(client.connection for client in self.server.clients), self.server.channel]

    def add_client(self, client: Peer) -> None:
        ready = self.server and self.server.ready
        outcome = "already exists" if ready else "is not ready, push client to pending list"
        log("Control", "User did not send valid credentials")
        log("Control", f"NEW CLIENT {client.pid} from user {client.uid}: Server {outcome}")
        self._pending[client] = 0
        self._place_clients()

    def start_server(self, uid: int) -> None:
        if self.server is None:
            try:
                self.server = Server(self._owner(uid), self._defaults, self._output)
                log("Control", f"Starting new server {self.server.pid} for user {uid}")
            except OSError as error:
                log("Control", f"Failed to start : {error.strerror}")

    def wind_down(self) -> None:
        for client in list(self._pending):
            self._refuse(client)
        if self.server:
            self.server.leave()

    def on_readable(self, source: socket.socket) -> None:
        if (server := self.server) is None:
            return
        for client in server.clients:
            if client.connection is source:
                server.hear(client)
        if source is server.channel:
            server.ready = False
            with suppress(ConnectionError):
                server.ready = bool(source.recv(MESSAGE_BYTES))
            if server.ready:
                log("Control", f"NEW SERVER {server.pid}: Ready")
            else:
                self._bury(server)
        self._place_clients()

    def _bury(self, server: Server) -> None:
        status = abs(server.process.wait())
        log("Control", f"Server {server.pid} exited with status {status}")
        self.any_failed |= status != 0
        for client in list(server.clients):
            server.drop(client)
        server.channel.close()
        self.server = None

    def _place_clients(self) -> None:
        for client in list(self._pending):
            while self.server is None and self._pending[client] < _ATTEMPTS:
                self._pending[client] += 1
                self.start_server(client.uid)
            if (server := self.server) is None:
                self._refuse(client)
            elif server.uid != self._owner(client.uid):
                server.leave()
            elif server.status == "FAULT":
                refusal = f"Refusing to accept new client {{PID: {client.pid}, Context ID: 0}}"
                log("Server", f"Server teardown in progress. {refusal}", server.pid)
                self._refuse(client, _NOT_READY)
            elif len(server.clients) >= _MAX_CLIENTS:
                self._refuse(client, _TOO_MANY)
            elif server.ready and not (server.leaving and not server.clients):
                del self._pending[client]
                server.admit(client)

    def _refuse(self, client: Peer, code: bytes = _CONNECTION_FAILED) -> None:
        del self._pending[client]
        client.tell(code)
        client.connection.close()

    def _owner(self, uid: int) -> int:
        return os.getuid() if self._multi_user else uid
