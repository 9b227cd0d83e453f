"""Having the supervisor's daemons step aside from the slices that are about to change."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from mpsd.root.layout import Layout
from mpsd.root.partitioning import partitioning
from mpsd.root.status_file import read_status
from mpsd.root.waiting import await_status
from mpsd.status import DaemonStatus, Status

_PATIENCE_S = 20.0  # after which whatever is left is found to be in the way


def will_step_aside(layout: Layout) -> list[DaemonStatus]:
    """The daemons of slices, under a live supervisor."""
    status = read_status(layout)
    daemons = status.daemons if _listens(status) else ()
    return [daemon for daemon in daemons if daemon.limits and daemon.limits.is_on_slice]


@contextmanager
def supervisor_aside(layout: Layout, uuids: Collection[str]) -> Iterator[bool]:
    """Meanwhile these GPUs are not offered, and it does not poll the driver. True if it listens."""
    theirs = {
        daemon.name
        for daemon in will_step_aside(layout)
        if daemon.limits and daemon.limits.is_slice_of(uuids)
    }

    def is_aside(status: Status) -> bool:
        gone = theirs.isdisjoint(daemon.name for daemon in status.daemons)
        return not _listens(status) or (gone and set(uuids) <= set(status.partitioning))

    with partitioning(layout, uuids) as said:
        yield said and _listens(await_status(layout, is_aside, _PATIENCE_S))


def _listens(status: Status) -> bool:
    return status.is_served and (status.standalone or status.watch_xids)
