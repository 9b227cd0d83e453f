"""The offers that one of the kubelet's servers serves, kept in step with the published status."""

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from math import inf
from typing import TypeVar

import anyio

from mpsd.admission import why_unsupervised
from mpsd.errors import HostError
from mpsd.host import files
from mpsd.host.timing import Broadcast
from mpsd.host.watch import FileWatch
from mpsd.kubelet.health import Health
from mpsd.root.layout import Layout
from mpsd.root.served import ServedRecord
from mpsd.root.status_file import read_status
from mpsd.spec import Offer, Share
from mpsd.status import Status

RETRY_S = 5.0

T = TypeVar("T")

log = logging.getLogger(__name__)


def chosen(
    offers: Iterable[Offer], resources: Collection[str], takes: Callable[[Share], bool]
) -> tuple[Offer, ...]:
    named = (offer for offer in offers if _is_among(offer.resource, resources))
    return tuple(
        offer._replace(devices=devices)
        for offer in named
        if (devices := tuple(filter(takes, offer.devices)))
    )


def without(offers: Iterable[Offer], taken: Collection[str]) -> tuple[Offer, ...]:
    """Less the devices that another server has. A resource stays, even with none left."""
    return tuple(
        offer._replace(devices=tuple(s for s in offer.devices if s.uuid not in taken))
        for offer in offers
    )


def _is_among(resource: str, resources: Collection[str]) -> bool:
    """None stands for all."""
    return not resources or resource in resources


class LiveOffers:
    def __init__(
        self,
        layout: Layout,
        record: ServedRecord,
        resources: Collection[str],
        takes: Callable[[Share], bool],
    ) -> None:
        """With no `resources`, it serves them all."""
        self._takes = takes
        self._layout, self._record, self._resources = layout, record, resources
        self._file: tuple[bytes, int | None] | None = None
        self._due = inf
        self._said: dict[tuple[str, str], bool] = {}
        self._absent: list[str] = []
        self.status = Status(ready=False)
        self.health = Health()
        self.problems: list[str] = []
        self.changed = Broadcast()

    def get(self, resource: str) -> Offer | None:
        return self.health.offers.get(resource)

    def serves(self, resource: str) -> bool:
        return _is_among(resource, self._resources)

    async def follow(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_time)
            watch = FileWatch(self._layout.status_file)  # a supervisor's death closes that file
            while True:
                await watch.touched()
                self.refresh()

    async def _keep_time(self) -> None:
        while True:
            with anyio.CancelScope(deadline=self._due):
                await self.changed.wait()
            self.refresh()

    def refresh(self) -> None:
        """Catch up now. It costs little when there is nothing new."""
        file: tuple[bytes, int | None] = b"", None
        with suppress(OSError):
            file = files.read_held(self._layout.status_file)
        now = anyio.current_time()
        if file == self._file and now < self._due:
            return
        self._file, self.status = file, read_status(self._layout)
        self.health.observe(self.status._replace(offers=self._ours(self.status)), now)
        self._due = min(self.health.next_change, now + RETRY_S if self.problems else inf)
        self._log_changes()
        self.changed.ring()

    async def take(
        self,
        find: Callable[[], tuple[Offer, Sequence[Share]]],
        hold: Callable[[Offer, Sequence[Share]], T],
    ) -> T:
        """Once the shares that `find` gives are healthy, `hold` them; again if they have changed.

        `find` raises for what is not listed, which ends the wait for a share that stays away.
        """
        self.refresh()
        while True:
            changed = self.changed.next
            offer, shares = found = find()
            if not all(share.healthy for share in shares):
                await changed.wait()  # it comes back, or its grace ends
                continue
            held = hold(offer, shares)
            self.refresh()  # a drain that began before the hold was written may not have seen it
            if find() == found:
                return held

    def _ours(self, status: Status) -> tuple[Offer, ...]:
        offers = chosen(status.offers, self._resources, self._takes)
        if unsupervised := why_unsupervised(status):
            self.problems = [unsupervised]
            return offers
        names = [offer.resource for offer in status.offers]
        absent = sorted(set(self._resources) - set(names))
        if absent and absent != self._absent:
            offered = ", ".join(names) or "nothing"
            log.warning("--resources names %s, but mpsd offers %s", ", ".join(absent), offered)
        self._absent = absent
        try:
            taken = self._record.claim(share.uuid for offer in offers for share in offer.devices)
        except HostError as error:
            self.problems = [str(error)]
            return tuple(offer._replace(devices=()) for offer in offers)
        self.problems = [
            f"{uuid} is left out, because `mpsd {owner}` serves or holds it; "
            "give the two different --resources"
            for uuid, owner in sorted(taken.items())
        ]
        return without(offers, taken)

    def _log_changes(self) -> None:
        before, self._said = self._said, {}
        for offer in self.health.offers.values():
            for share in offer.devices:
                key = offer.resource, share.uuid
                listed = self._said[key] = self.health.is_listed(offer, share.uuid)
                if not listed and before.get(key, True):
                    log.warning("%s on %s is withdrawn: %s", *key, share.reason)
                elif listed and not before.get(key, True):
                    log.info("%s on %s is on offer", *key)
