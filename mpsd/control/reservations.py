"""Which supervisor has which GPU.

A supervisor reserves a GPU by a read lock on one byte of its PID namespace's file. Every root and
every container with the host's PIDs has that same file, and the lock dies with its holder.
"""

import fcntl
import os
import time
from binascii import crc32
from collections.abc import Collection
from contextlib import suppress

from mpsd.control import identity
from mpsd.control.simulation import simulated_node
from mpsd.host import files, procfs
from mpsd.root.layout import Layout

_SCAN_AGE_S = 0.5  # daemons that start together share one look


class Reservations:
    def __init__(self, own_root: Layout | None = None, own_pid: int | None = None) -> None:
        """`own_pid` is that root's supervisor, if that is another process."""
        self._own_root, self._own_pid = own_root, own_pid
        self._node = simulated_node(os.environ)
        self._reserved: set[str] = set()
        self._peers: list[identity.Sighting] = []
        self._peers_until = 0.0
        self._fd = -1  # then only the other supervisor's daemon gives it away
        with suppress(OSError):
            self._fd = os.open("/proc/self/ns/pid", os.O_RDONLY)

    def reserve(self, uuids: Collection[str]) -> None:
        for uuid in self._reserved.symmetric_difference(uuids):
            with suppress(OSError, ValueError):
                action = fcntl.LOCK_SH | fcntl.LOCK_NB if uuid in uuids else fcntl.LOCK_UN
                fcntl.lockf(self._fd, action, 1, self._byte(uuid))
        self._reserved = set(uuids)

    def other_supervisor(self, uuid: str) -> str:
        pid = None
        with suppress(OSError, ValueError):
            pid = files.lock_holder(self._fd, readers_too=True, at=self._byte(uuid))
        who = (
            f" (pid {pid})"
            if pid and pid != self._own_pid and procfs.uid(pid) in (0, os.geteuid())
            else ""
        )
        if time.monotonic() > self._peers_until:
            self._peers, self._peers_until = identity.peer_daemons(), time.monotonic() + _SCAN_AGE_S
        for seen in self._peers:
            if uuid in seen.uuids and (root := identity.other_root(seen, self._own_root)):
                return f"another mpsd{who}, on the root {root}"
        return who and f"another mpsd{who}"

    def _byte(self, uuid: str) -> int:
        return crc32(os.fsencode(self._node)) << 30 ^ crc32(os.fsencode(uuid))
