"""One line on a node."""

from mpsd.status import DaemonStatus, State


def headline(daemons: tuple[DaemonStatus, ...], resources: tuple[str, ...] = ()) -> str:
    """One line on a node's daemons: the first that is not well, or else that all are."""
    for daemon in sorted(daemons, key=lambda daemon: not daemon.planned):
        if daemon.state is not State.READY:
            return f"{daemon.title} is {daemon.state}" + (daemon.reason and f": {daemon.reason}")
    for daemon in daemons:
        if daemon.degraded:
            return f"{daemon.title} is ready but degraded: {daemon.degraded_reason}"
    for daemon in daemons:
        for hazard in daemon.hazards.values():
            return f"{daemon.title} is ready, but {hazard}"
    names = list(dict.fromkeys(resources or (daemon.resource for daemon in daemons)))
    return f"serving {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")
