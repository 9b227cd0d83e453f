"""What the kubelet is told of the supervisor's offers: their health, less its short lapses.

A pod that is scheduled onto a resource with no healthy device fails for good. So a device stays
listed through a quick repair or a restart of the supervisor, and `Allocate` waits for it.
"""

from math import inf

from mpsd.admission import why_unsupervised
from mpsd.spec import Offer, OfferKind
from mpsd.status import UNREPORTED_OUTAGE_S, Status

REPAIR_GRACE_S = UNREPORTED_OUTAGE_S
SUPERVISOR_GRACE_S = 10.0

_Key = tuple[str, OfferKind, str]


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
