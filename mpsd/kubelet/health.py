"""What the kubelet is told of the supervisor's offers: their health, less its short lapses.

A pod that is scheduled onto a resource with no healthy device fails for good. So a device stays
listed through a quick repair or a restart of the supervisor, and `Allocate` waits for it.
"""

from math import inf

from mpsd.spec import Offer, OfferKind, Share
from mpsd.status import UNREPORTED_OUTAGE_S, Phase, State, Status

REPAIR_GRACE_S = UNREPORTED_OUTAGE_S
SUPERVISOR_GRACE_S = 10.0

_Key = tuple[str, OfferKind, str]


def is_supervised(status: Status) -> bool:
    """Whether its offers are current. With nothing planned, that takes no process."""
    if status.pid is None:
        return status.phase is Phase.IDLE and status.ready
    return status.phase.serves


def why_unsupervised(status: Status) -> str:
    return "" if is_supervised(status) else status.reason or f"mpsd is {status.phase}"


def why_no_start(status: Status, share: Share) -> str:
    """Of a container that holds this share. `cdi/hook.sh` is tested to agree."""
    if share.daemon is None:
        return ""
    if unsupervised := why_unsupervised(status):
        return unsupervised
    daemon = next((each for each in status.daemons if each.name == share.daemon), None)
    if daemon is None:
        return "its control daemon is no longer planned, so the pod has to be replaced"
    if daemon.state not in (State.READY, State.DRAINING) or daemon.pid is None:
        return f"its control daemon is {daemon.state}" + (daemon.reason and f": {daemon.reason}")
    if daemon.limits and share.uuid not in daemon.limits.uuids:
        return f"its control daemon does not have {share.uuid}"
    return ""


class Health:
    def __init__(self) -> None:
        self.offers: dict[str, Offer] = {}  # by resource, with the health that they have now
        self._listed: dict[_Key, tuple[float, float]] = {}  # the lapse's start, and its grace

    def observe(self, status: Status, now: float) -> None:
        offers = status.offers
        if lapse := why_unsupervised(status):
            offers = tuple(offer.withdrawn(lapse) for offer in self.offers.values() or offers)
        self.offers = {offer.resource: offer for offer in offers}
        before, self._listed = self._listed, {}
        for offer in offers:
            for share in offer.devices:
                key = offer.resource, offer.kind, share.uuid
                if share.healthy:
                    self._listed[key] = inf, REPAIR_GRACE_S
                elif key in before and now < sum(before[key]):
                    since, grace_s = before[key]
                    # A supervisor that is back has yet to check the daemons that it adopts.
                    self._listed[key] = (
                        min(since, now),
                        SUPERVISOR_GRACE_S if lapse else grace_s,
                    )

    def is_listed(self, offer: Offer, uuid: str) -> bool:
        """Whether the kubelet is told that it is healthy."""
        return (offer.resource, offer.kind, uuid) in self._listed

    @property
    def next_change(self) -> float:
        """When the first grace ends, and `observe` is due whatever the status does."""
        return min(map(sum, self._listed.values()), default=inf)
