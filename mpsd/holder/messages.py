"""What a supervisor and a holder say: one JSON packet each way, on a connection of its own.

The two may be years apart. So keys are only ever added, each with a default, and a reader skips
those that it does not know. What an old holder must not skip needs a new `verb`, which it refuses.
"""

import re
import socket
from pathlib import Path
from typing import NamedTuple

from mpsd.gpu.visible import are_uuids
from mpsd.root.layout import Layout, is_daemon_name
from mpsd.spec import ALL_THREADS, SHORT_NAME, DaemonSpec, GpuShare

DESCRIBE, START = "describe", "start"
MAX_BYTES = 1 << 16


class Request(NamedTuple):
    verb: str
    # For START.
    name: str = ""
    uuids: tuple[str, ...] = ()
    active_thread_percentage: int = ALL_THREADS
    multi_user: bool = False

    @classmethod
    def start(cls, spec: DaemonSpec) -> "Request":
        return cls(START, spec.name, spec.uuids, spec.active_thread_percentage, spec.multi_user)

    def spec(self) -> DaemonSpec:
        """As much of one as a start needs. Raises ValueError."""
        if not (is_daemon_name(self.name) and re.fullmatch(SHORT_NAME, Path(self.name).name)):
            raise ValueError(f"{self.name!r:.100} is not the name of a daemon")
        if not are_uuids(self.uuids):
            raise ValueError(f"{self.uuids!r:.100} is not a list of UUIDs")
        if not 0 <= self.active_thread_percentage <= ALL_THREADS:
            raise ValueError(f"the thread percentage is not between 0 and {ALL_THREADS}")
        gpus = tuple(GpuShare(at, uuid, None) for at, uuid in enumerate(self.uuids))
        return DaemonSpec(self.name, 0, self.active_thread_percentage, gpus, self.multi_user)


class Started(NamedTuple):
    pid: int  # also its session
    start_ticks: int
    pipe_dir: str  # as the holder spells it


class Exit(NamedTuple):
    pid: int
    start_ticks: int
    status: int  # minus the number of the signal, if one ended it


class HolderReply(NamedTuple):
    version: str
    error: str = ""
    started: Started | None = None  # it is not reaped before the connection is closed
    exits: tuple[Exit, ...] = ()  # the latest


def socket_path(layout: Layout) -> Path:
    """In a directory that only its owner can enter, and that no pod is given."""
    return layout.own_dir / "holder/socket"


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
