"""Who is at the other end of a Unix socket."""

import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iI4x")


class Credentials(NamedTuple):
    pid: int  # 0 if it is outside our PID namespace
    uid: int


def peer_of(connection: socket.socket) -> Credentials:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return Credentials(*_CREDENTIALS.unpack(packed))


def listener(path: Path) -> int | None:
    """The pid that listens there: 0 if it is outside our PID namespace, None if nobody does."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        probe.connect(str(path))
        return peer_of(probe).pid
    return None
