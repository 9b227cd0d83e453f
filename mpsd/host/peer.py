"""Who is at the other end of a Unix socket."""

import socket
import struct
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iI4x")


class Peer(NamedTuple):
    pid: int  # 0 if it is outside our PID namespace
    uid: int


def peer_of(connection: socket.socket) -> Peer:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Peer(*_CREDENTIALS.unpack(packed))
