"""One line on a node, and one on a daemon."""

import logging

from mpsd.plan import Plan
from mpsd.status import IDLE_REASON, DaemonStatus, State
from mpsd.supervisor.lifecycle import Event

_LEVELS = {
    Event.LOST: logging.WARNING,
    Event.OBSTRUCTED: logging.ERROR,
    Event.FAILED: logging.ERROR,
}


def headline(daemons: tuple[DaemonStatus, ...], resources: tuple[str, ...] = ()) -> str:
    """One line on a node's daemons: the first that is not well, or else that all are."""
    for daemon in sorted(daemons, key=lambda daemon: not daemon.planned):
        if daemon.state is not State.READY:
            return daemon.condition
    for daemon in daemons:
        if daemon.degraded:
            return f"{daemon.title} is ready but degraded: {daemon.degraded_reason}"
    for daemon in daemons:
        for hazard in daemon.hazards.values():
            return f"{daemon.title} is ready, but {hazard}"
    names = list(dict.fromkeys(resources or (daemon.resource for daemon in daemons)))
    return f"serving {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if names[3:] else "")


def log_line(status: DaemonStatus) -> str:
    detail = status.reason
    if status.state is State.READY and (limits := status.limits) and not detail:
        threads = f"{limits.active_thread_percentage} % of threads each"
        detail = (
            f"{'adopted pid' if status.adopted else 'pid'} {status.pid}, {limits.replicas} "
            f"replicas, {threads if limits.limits_enforced else 'with no limits before Volta'}"
        )
    line = f"{status.title}: {status.state}" + (f": {detail}" if detail else "")
    if status.degraded and status.degraded_reason != detail:
        line += f" (degraded: {status.degraded_reason})"
    return line


def log_level(event: Event) -> int:
    return _LEVELS.get(event, logging.INFO)


def why_no_daemon(plan: Plan, *, wants_mps: bool) -> str:
    return f"MPS is on, but {plan.lack}" if wants_mps else IDLE_REASON
