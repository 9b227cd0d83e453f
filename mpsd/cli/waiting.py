"""Waiting on the published status, for the commands that have no event loop."""

import time
from collections.abc import Callable

from mpsd.announce.status_file import read_status
from mpsd.control.layout import Layout
from mpsd.status import State, Status

_POLL_S = 0.02


def await_status(
    layout: Layout, is_final: Callable[[Status], bool], timeout_s: float | None
) -> Status:
    """The first status that is final, or the one at the deadline."""
    started = time.monotonic()
    while not is_final(status := read_status(layout)):
        waited_s = time.monotonic() - started
        if timeout_s is not None and waited_s >= timeout_s:
            break
        time.sleep(_POLL_S if waited_s < 10 else 5 * _POLL_S)
    return status


def full_name(resource: str) -> str:
    return resource if "/" in resource else f"nvidia.com/{resource}"


def why_not_ready(status: Status, resource: str | None = None) -> str:
    """Empty if the node is ready, or that one resource."""
    if resource is None or status.pid is None:
        ready = status.ready and resource is None
        return "" if ready else status.reason or "MPS is not ready"
    name = full_name(resource)
    for daemon in status.daemons:
        if daemon.resource == name:
            detail = daemon.reason and f": {daemon.reason}"
            return "" if daemon.state is State.READY else f"{name} is {daemon.state}{detail}"
    others = ", ".join(daemon.resource for daemon in status.daemons)
    return f"{name} is not planned here" + (f", only {others}" if others else f": {status.reason}")
