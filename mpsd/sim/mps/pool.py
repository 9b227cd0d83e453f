"""The daemon's side of its server and clients: one server at a time, for one user."""

import os
import socket
import subprocess
from contextlib import suppress
from typing import NamedTuple

from mpsd.sim.mps.common import MESSAGE_BYTES, log, switched_on
from mpsd.sim.mps.limits import Limits

_ATTEMPTS = 6  # servers started for one client
_CONNECTION_FAILED = b"805"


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
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.send(b"%d" % uid)
        with theirs:
            self.process = subprocess.Popen(
                ["nvidia-cuda-mps-server"], stdin=theirs.fileno(), stdout=output
            )
        self.pid = self.process.pid

    def admit(self, client: Peer) -> None:
        self.clients.append(client)
        with suppress(OSError):  # its death is read from the channel
            socket.send_fds(self.channel, [b"client"], [client.connection.fileno()])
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
            client.tell(b"terminated")
            self.drop(client)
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
                server.drop(client)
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
            elif server.ready and not server.leaving:
                del self._pending[client]
                server.admit(client)

    def _refuse(self, client: Peer) -> None:
        del self._pending[client]
        client.tell(_CONNECTION_FAILED)
        client.connection.close()

    def _owner(self, uid: int) -> int:
        return os.getuid() if self._multi_user else uid
