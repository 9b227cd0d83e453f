"""The device plugin's holds. The kubelet never says when a pod ends, so its list is polled."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from math import inf
from pathlib import Path

import anyio

from mpsd.errors import HostError
from mpsd.host.timing import Broadcast
from mpsd.kubelet import api, units
from mpsd.kubelet.offers import RETRY_S, LiveOffers
from mpsd.root.holds import DEVICE_PLUGIN, Hold, holds_dir, read_holds, remove_hold, write_hold
from mpsd.root.layout import Layout
from mpsd.spec import OfferKind, Share

PROVISIONAL_S = 10.0  # a pod is listed as soon as it is admitted
KUBELET_START_S = 60.0  # a new kubelet answers before the API server has told it of its pods
CALL_TIMEOUT_S = 5.0
_AWAITED_POLL_S = 1.0

log = logging.getLogger(__name__)


async def list_pods(socket: Path) -> Iterable[api.Message]:
    try:
        return list((await api.LIST_PODS.call(socket, CALL_TIMEOUT_S)).pods)
    except HostError as error:
        raise HostError(f"{error}; check that the kubelet runs, and --pod-resources") from None


def has_ended(unlisted: Hold, listed_at: float, kubelet_started_at: float) -> bool:
    """Whether a hold is over, given that a list lacks it."""
    if unlisted.at < kubelet_started_at > listed_at - KUBELET_START_S:
        return False
    return unlisted.confirmed or abs(listed_at - unlisted.at) > PROVISIONAL_S


class PodHolds:
    def __init__(self, layout: Layout, offers: LiveOffers, socket: Path) -> None:
        self._layout, self._offers, self._socket = layout, offers, socket
        # The kubelet's list brings back any that cannot be read.
        ours = (hold for hold in read_holds(layout, last=()) if hold.owner == DEVICE_PLUGIN)
        self._holds = {(hold.resource, hold.device_id): hold for hold in ours}
        self.problem = ""
        self._stirred = Broadcast()
        self.changed = Broadcast()  # a hold has ended, or `problem` is another

    def get(self, resource: str, unit_id: str) -> Hold | None:
        return self._holds.get((resource, unit_id))

    @property
    def resources(self) -> set[str]:
        return {resource for resource, _ in self._holds}

    def held_otherwise(self, resource: str) -> Counter[str]:
        return Counter(hold.uuid for hold in self._holds.values() if hold.resource != resource)

    def put(self, hold: Hold) -> None:
        # A last holder is gone, and on ext4 a replacement waits for the disk.
        if not hold.confirmed:
            remove_hold(self._layout, hold)
        write_hold(self._layout, hold)
        self._holds[hold.resource, hold.device_id] = hold
        self._stirred.ring()

    def drop(self, hold: Hold) -> None:
        remove_hold(self._layout, hold)
        self._holds.pop((hold.resource, hold.device_id), None)
        self.changed.ring()

    def infer(self, resource: str, unit_id: str) -> Hold | None:
        """For a unit that was given before a reboot, or by the stock plugin. None if no GPU's."""
        offer = self._offers.get(resource)
        if offer and (share := units.share_of(offer, unit_id)):
            return Hold(
                resource, unit_id, offer.kind, share.as_given(), at=time.time(), inferred=True
            )
        kind = OfferKind.TIME_SLICING if units.is_replica(unit_id) else OfferKind.WHOLE
        for other in self._offers.health.offers.values():
            for share in other.devices:
                if share.uuid == units.uuid_of(unit_id):
                    device = Share(share.index, share.uuid, parent=share.parent)
                    return Hold(resource, unit_id, kind, device, at=time.time(), inferred=True)
        return None

    async def follow(self) -> None:
        while True:
            stirred = self._stirred.next
            await anyio.sleep(_AWAITED_POLL_S)
            with anyio.move_on_after(self._patience_s()):
                await stirred.wait()
            await self.update()

    def stir(self) -> None:
        """Something has changed that makes a list worth having soon."""
        self._stirred.ring()

    def _patience_s(self) -> float:
        if not self._holds:
            return RETRY_S if self.problem else inf
        return (
            0.0
            if not self.problem and any(map(self._is_awaited, self._holds.values()))
            else RETRY_S
        )

    def _is_awaited(self, hold: Hold) -> bool:
        """It is still to be confirmed, or it may be all that keeps a device from its new use."""
        share = hold.share_in(self._offers.health.offers.values())
        return not (hold.confirmed and share and share.healthy)

    async def update(self) -> None:
        """Confirm, adopt and release. A failure releases nothing."""
        listed_at, problem = time.time(), ""
        try:
            pods = await list_pods(self._socket)
            started_at = listed_at
            with suppress(OSError):
                started_at = self._socket.stat().st_mtime
            self._reconcile(pods, listed_at, started_at)
        except HostError as error:
            problem = f"no hold can end: {error}"
        if problem != self.problem:
            if not problem:
                log.info("the kubelet lists its pods again")
            self.problem = problem
            self.changed.ring()

    def _reconcile(self, pods: Iterable[api.Message], listed_at: float, started_at: float) -> None:
        holders = {
            (each.resource, unit_id): (pod.namespace, pod.name, container.name)
            for pod in pods
            for container in pod.containers
            for each in container.units
            if self._offers.serves(each.resource) or each.resource in self.resources
            for unit_id in each.ids
        }
        wiped = not holds_dir(self._layout).exists()
        for key in {*self._holds, *holders}:
            hold = self._holds.get(key)
            if hold and listed_at < hold.at <= time.time():
                continue  # given while the list was on its way
            if hold and key not in holders:
                if has_ended(hold, listed_at, started_at):
                    self.drop(hold)
                    log.info("%s has let go of %s on %s", hold.holder, hold.resource, hold.uuid)
            elif hold := hold or self.infer(*key):
                namespace, pod, name = holders[key]
                seen = hold._replace(confirmed=True, namespace=namespace, pod=pod, container=name)
                if seen != hold or hold.at < started_at or wiped:
                    self.put(seen._replace(at=listed_at))
