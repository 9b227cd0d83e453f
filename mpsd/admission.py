"""Whether a status still vouches for its offers, and for a share that a workload has. Pure."""

from mpsd.spec import Share
from mpsd.status import State, Status


def is_supervised(status: Status) -> bool:
    """Whether its offers are current. With nothing planned, that takes no process."""
    return status.is_off or status.is_served


def why_unsupervised(status: Status) -> str:
    return "" if is_supervised(status) else status.reason or f"mpsd is {status.phase}"


def why_no_start(status: Status, share: Share) -> str:
    """Of a container or task that holds this share. `cdi/hook.sh` is tested to agree."""
    if share.daemon is None:
        return ""
    if unsupervised := why_unsupervised(status):
        return unsupervised
    daemon = next((each for each in status.daemons if each.name == share.daemon), None)
    if daemon is None:
        return "its control daemon is no longer planned, so the workload has to be replaced"
    if daemon.state not in (State.READY, State.DRAINING) or daemon.pid is None:
        return f"its control daemon is {daemon.state}" + (daemon.reason and f": {daemon.reason}")
    if daemon.lacks(share.uuid):
        return f"its control daemon does not have {share.uuid}"
    return ""
