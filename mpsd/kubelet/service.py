"""The kubelet's calls on one resource."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import anyio
from grpclib.const import Cardinality, Handler
from grpclib.server import Stream

from mpsd.admission import why_no_start
from mpsd.errors import ConfigError, HostError
from mpsd.kubelet import api, units
from mpsd.kubelet.grant import grant
from mpsd.kubelet.offers import LiveOffers
from mpsd.kubelet.options import PluginOptions
from mpsd.kubelet.pods import PodHolds
from mpsd.root.holds import Hold
from mpsd.spec import Offer, OfferKind, Share

PRE_START_WAIT_S = 20.0  # the kubelet allows 30 s, and its timeout would not give the reason
_PART = 100  # units
OPTIONS = api.Options(pre_start_required=True, has_preferences=True)


class ResourceService:
    def __init__(
        self,
        resource: str,
        options: PluginOptions,
        offers: LiveOffers,
        holds: PodHolds,
        on_change: Callable[[], None],
    ) -> None:
        self.resource = resource
        self.watchers = 0
        self.was_watched = False
        self.problem = ""
        self._options, self._offers, self._holds = options, offers, holds
        self._on_change = on_change

    def __mapping__(self) -> dict[str, Handler]:
        handlers = {
            "GetDevicePluginOptions": api.unary(self._get_options, api.Empty, api.Options),
            "GetPreferredAllocation": api.unary(self._prefer, api.Choices, api.IdsByContainer),
            "Allocate": api.unary(self._allocate, api.IdsByContainer, api.Grants),
            "PreStartContainer": api.unary(self._pre_start, api.Ids, api.Empty),
            "ListAndWatch": Handler(self._watch, Cardinality.UNARY_STREAM, api.Empty, api.Encoded),
        }
        return {f"/{api.VERSION}.DevicePlugin/{name}": each for name, each in handlers.items()}

    async def _get_options(self, _: api.Message) -> api.Message:
        return OPTIONS

    # Listing

    async def _watch(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        self.watchers += 1
        self.was_watched = True
        sent = None
        try:
            while True:
                changed = self._offers.changed.next
                if (listed := self._listed()) != sent:
                    await stream.send_message(self._device_list(sent := listed))
                    self._on_change()
                await changed.wait()
        finally:
            self.watchers -= 1
            self._on_change()

    def _listed(self) -> list[tuple[OfferKind, Share]]:
        """Just what the kubelet hears of each device, since it writes a checkpoint at each list."""
        if (offer := self._offers.get(self.resource)) is None:
            return []
        return [
            (offer.kind, Share(0, s.uuid, s.replicas, numa_node=s.numa_node, healthy=listed))
            for s in offer.devices
            for listed in [self._offers.health.is_listed(offer, s.uuid)]
        ]

    def _device_list(self, listed: Sequence[tuple[OfferKind, Share]]) -> api.Encoded:
        """Encoded in parts, which add up: as one message it would take five times the memory."""
        parts, size, self.problem = [], 0, ""
        for kind, share in listed:
            ids = units.unit_ids(kind, share)
            rest: dict[str, object] = {"health": "Healthy" if share.healthy else "Unhealthy"}
            if share.numa_node is not None:
                rest["topology"] = api.Topology(nodes=[api.NumaNode(id=share.numa_node)])
            while devices := [api.Device(id=each, **rest) for each in islice(ids, _PART)]:
                parts.append(api.DeviceList(devices=devices).SerializeToString())
                if (size := size + len(parts[-1])) > api.MAX_MESSAGE_BYTES:
                    self.problem = (
                        f"{self.resource} has more units than the kubelet takes in one list, so "
                        "some are left out; lower its replicas"
                    )
                    return api.Encoded(b"".join(parts[:-1]))
        return api.Encoded(b"".join(parts))

    async def _prefer(self, request: api.Message) -> api.Message:
        reply, offer = api.IdsByContainer(), self._offers.get(self.resource)
        held, policy = self._holds.held_otherwise(self.resource), self._options.policy
        for each in request.containers:
            ids = list(each.required)
            if offer:
                ids = units.prefer(offer, policy, each.available, ids, each.size, held)
            reply.containers.add(ids=ids)
        return reply

    # Admitting a pod

    async def _allocate(self, request: api.Message) -> api.Message:
        return api.Grants(containers=[await self._give(list(c.ids)) for c in request.containers])

    async def _give(self, ids: list[str]) -> api.Message:
        def hold(offer: Offer, shares: Sequence[Share]) -> Sequence[Share]:
            for unit_id, share in zip(ids, shares, strict=True):
                given = share.as_given()
                self._holds.put(Hold(self.resource, unit_id, offer.kind, given, at=time.time()))
            return shares

        shares = await self._offers.take(lambda: self._shares_for(ids), hold)
        root, driver = self._options.layout.root, self._offers.status.driver_version
        return grant(shares, self._options.injection, root, driver)

    def _shares_for(self, ids: Sequence[str]) -> tuple[Offer, list[Share]]:
        """The share that each unit stands for. Raises unless all are listed as healthy."""
        offer = self._offers.get(self.resource)
        shares = [share for unit_id in ids if (share := units.share_of(offer, unit_id))]
        if offer is None or not ids or len(shares) < len(ids):
            raise ConfigError(
                f"{self.resource} does not offer {', '.join(ids) or 'an empty request'} on this "
                "node, whose config may just have changed; create the pod again"
            )
        if len(ids) > 1 and offer.kind is not OfferKind.WHOLE:
            if offer.fail_requests_greater_than_one:
                raise ConfigError(_one_unit_only(offer, len(ids)))
            if offer.kind.is_one_to_a_container:
                shares = [min(shares, key=lambda share: not share.healthy)] * len(ids)
        for share in shares:
            if not self._offers.health.is_listed(offer, share.uuid):
                raise HostError(
                    f"{self.resource} on {share.uuid} is withdrawn: {share.reason}; "
                    "create the pod again"
                )
        return offer, shares

    # Starting a container, the first time and every other

    async def _pre_start(self, request: api.Message) -> api.Message:
        self._offers.refresh()
        with anyio.move_on_after(PRE_START_WAIT_S):
            while True:
                changed = self._offers.changed.next
                obstacle = next(filter(None, map(self._obstacle, request.ids)), "")
                if not obstacle:
                    return api.Empty()
                await changed.wait()
        raise HostError(
            f"the container would run without its share of {self.resource}: {obstacle}; "
            "the kubelet will try again"
        )

    def _obstacle(self, unit_id: str) -> str:
        status, hold = self._offers.status, self._holds.get(self.resource, unit_id)
        if hold is None:
            if (hold := self._holds.infer(self.resource, unit_id)) is None:
                return f"{unit_id} is not offered on this node"
            self._holds.put(hold)
        return why_no_start(status, hold.share)


def _one_unit_only(offer: Offer, asked: int) -> str:
    refusal = f"a container can have one {offer.resource}, and this one asks for {asked}"
    if offer.kind.is_one_to_a_container:
        return (
            f"{refusal}: units do not add up to a larger share; ask for 1, of a larger tier if "
            "need be (`tiers` in mpsd's config)"
        )
    return f"{refusal}: more replicas give no more of the GPU's time; ask for 1"
