"""Spreading jobs over GPUs, ahead of the status, which lists a client only seconds later.

Each job holds a seat: a socket with an abstract name, which says its GPU, resource and pid. Any
user can take one and see the others, no file is left, and it goes with the job's last process.
A seat is a hint. It grants nothing, so forging one only tilts the choice.
"""

import fcntl
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpsd.host import procfs
from mpsd.spec import Share, must_queue, short_name
from mpsd.status import DaemonStatus

_SEAT = re.compile(rb" @mpsd-seat (\S+) (\S+) ([0-9]{1,9})$", re.MULTILINE)
_TURN = "mpsd-turn"
_TURN_WAIT_S = 2.0
_FIRST_DESCRIPTOR = 20  # clear of those that scripts redirect


class Seat(NamedTuple):
    device: str
    resource: str
    pid: int

    @classmethod
    def of(cls, resource: str, share: Share) -> "Seat":
        """This process's. A socket's name has 107 bytes."""
        return cls(share.uuid[-24:], short_name(resource), os.getpid())


def take_least_used(
    resource: str, shares: Sequence[Share], daemons: Mapping[str, DaemonStatus]
) -> Share:
    """This process keeps the seat, across an exec too."""
    with _turn():
        seats = _seats()
        share = min(shares, key=lambda s: _use(resource, s, daemons.get(s.daemon or ""), seats))
        name = "mpsd-seat {} {} {}".format(*Seat.of(resource, share))
        with suppress(OSError), _bound(name) as seat:  # an outer `mpsd exec` may have it already
            fcntl.fcntl(seat, fcntl.F_DUPFD, _FIRST_DESCRIPTOR)
    return share


def other_user(daemon: DaemonStatus | None, pids: Sequence[int] = ()) -> int | None:
    """Whom a job would queue behind."""
    if daemon is None:
        return None
    owners = map(procfs.uid, [client.server for client in daemon.clients] or pids)
    is_ahead = partial(must_queue, os.geteuid(), multi_user=daemon.multi_user)
    return next((uid for uid in owners if uid is not None and is_ahead({uid})), None)


def _use(
    resource: str, share: Share, daemon: DaemonStatus | None, seats: Sequence[Seat]
) -> tuple[bool, bool, float]:
    """Worst first: another user has it, this resource's replicas are taken, how full it is."""
    mine = Seat.of(resource, share)
    here = [seat for seat in seats if seat.device == mine.device]
    seated = {seat.pid for seat in seats}
    others = sum(seated.isdisjoint(_lineage(c.pid)) for c in daemon.clients) if daemon else 0
    replicas = daemon.limits.replicas if daemon and daemon.limits else share.replicas
    return (
        other_user(daemon, [seat.pid for seat in here]) is not None,
        sum(seat.resource == mine.resource for seat in here) >= share.replicas,
        (len(here) + others) / replicas,
    )


def _lineage(pid: int) -> Iterator[int]:
    while found := procfs.stat(pid):
        yield pid
        pid = found.parent


def _seats() -> list[Seat]:
    try:
        found = _SEAT.findall(Path("/proc/net/unix").read_bytes())
    except OSError:
        return []
    return [Seat(os.fsdecode(gpu), os.fsdecode(name), int(pid)) for gpu, name, pid in found]


@contextmanager
def _turn() -> Iterator[None]:
    """One chooser at a time. One that is stopped in its turn delays the others, and no more."""
    deadline = time.monotonic() + _TURN_WAIT_S
    while time.monotonic() < deadline:
        try:
            turn = _bound(_TURN)
        except OSError:
            time.sleep(0.005)
        else:
            with turn:
                yield
            return
    yield


def _bound(name: str) -> socket.socket:
    """It never listens, so nothing can connect to it."""
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0{name}")
    except OSError:
        held.close()
        raise
    return held
