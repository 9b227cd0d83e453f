"""One line on a node."""

from mpsd.status import DaemonStatus, State


def headline(daemons: tuple[DaemonStatus, ...]) -> str:
    """One line on a node's daemons: the first that is not well, or else that all are."""
    for daemon in sorted(daemons, key=lambda daemon: not daemon.planned):
        if daemon.state is not State.READY:
            return f"{daemon.resource} is {daemon.state}" + (daemon.reason and f": {daemon.reason}")
    for daemon in daemons:
        if daemon.degraded:
            return f"{daemon.resource} is ready but degraded: {daemon.degraded_reason}"
    for daemon in daemons:
        for hazard in daemon.hazards.values():
            return f"{daemon.resource} is ready, but {hazard}"
    names = ", ".join(daemon.resource for daemon in daemons[:3])
    return f"serving {names}" + (f" and {len(daemons) - 3} more" if len(daemons) > 3 else "")
