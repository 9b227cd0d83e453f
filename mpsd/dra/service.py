"""The kubelet's calls on claims: the DRA API v1, with its field numbers."""

import logging
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import anyio
from grpclib.const import Handler

from mpsd.admission import why_unsupervised
from mpsd.dra.allocation import Allocation, allocation_of, still_has
from mpsd.dra.cluster import Cluster, ClusterError
from mpsd.dra.prepared import PreparedClaims
from mpsd.dra.slices import Json, devices_of, name_of
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.kubelet.api import Message, message, unary
from mpsd.kubelet.offers import LiveOffers
from mpsd.root.holds import DRA, Claim, Hold
from mpsd.shares import narrowed
from mpsd.spec import Offer, OfferKind, Share

VERSION = "v1.DRAPlugin"
API_WAIT_S = 20.0  # the kubelet allows 45 s, and its timeout would not give the reason
_RETRY_S = 0.5
_REPEAT_WAIT_S = 2.0

_Claim = message("DraClaim", namespace=(1, str), uid=(2, str), name=(3, str))
_Claims = message("DraClaims", claims=(1, [_Claim]))
_Device = message(
    "DraDevice",
    requests=(1, [str]),
    pool=(2, str),
    name=(3, str),
    cdi_ids=(4, [str]),
    share_id=(5, str),
)
_Prepared = message("DraPrepared", devices=(1, [_Device]), error=(2, str))
_Unprepared = message("DraUnprepared", error=(1, str))

log = logging.getLogger(__name__)


def _for_each_claim(act: Callable[[Any], Awaitable[Any]], outcome: Message) -> Handler:
    """The reply maps each claim's UID to its outcome. One's failure or delay is no other's."""
    name = outcome.DESCRIPTOR.name
    entry = message(f"{name}Entry", uid=(1, str), outcome=(2, outcome))
    by_uid = message(f"{name}ByUid", claims=(1, [entry]))

    async def one(claim: Message, reply: Message) -> None:
        try:
            if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", claim.uid):
                raise ConfigError(f"{claim.uid!r} is not a UID")
            result = await act(claim)
        except MpsdError as error:  # the kubelet shows this text in the pod's events
            result = outcome(error=f"claim {claim.namespace}/{claim.name}: {error}")
            log.warning("%s", result.error)
        reply.claims.add(uid=claim.uid, outcome=result)

    async def answer(request: Message) -> Message:
        reply = by_uid()
        async with anyio.create_task_group() as tasks:
            for claim in request.claims:
                tasks.start_soon(one, claim, reply)
        return reply

    return unary(answer, _Claims, by_uid)


class ClaimService:
    def __init__(self, cluster: Cluster, offers: LiveOffers, prepared: PreparedClaims) -> None:
        self._cluster, self._offers, self._prepared = cluster, offers, prepared
        service = f"/k8s.io.kubelet.pkg.apis.dra.{VERSION}"
        self._handlers = {
            f"{service}/NodePrepareResources": _for_each_claim(self._prepare, _Prepared),
            f"{service}/NodeUnprepareResources": _for_each_claim(self._unprepare, _Unprepared),
        }

    def __mapping__(self) -> dict[str, Handler]:
        return self._handlers

    async def _prepare(self, claim: Message) -> Message:
        hold = await self._given_before(claim)
        if hold is None:
            hold = await self._give(claim, allocation_of(await self._read(claim)))
        assert hold.claim
        device = _Device(
            requests=[hold.claim.request],
            pool=hold.claim.pool,
            name=name_of(hold.uuid),
            cdi_ids=self._prepared.cdi_ids(claim.uid, hold.share),
            share_id=hold.claim.share_id,
        )
        return _Prepared(devices=[device])

    async def _given_before(self, claim: Message) -> Hold | None:
        """A repeat needs neither the API server nor the daemon, which CDI's hook checks anyway."""
        if (hold := self._prepared.get(claim.uid)) is None or hold.claim is None:
            return None
        found = None
        with anyio.move_on_after(_REPEAT_WAIT_S), suppress(ClusterError):
            found = await self._cluster.claim(claim.namespace, claim.name, claim.uid)
        if found and not still_has(found, hold.claim.share_id):
            self._prepared.release(claim.uid)
        return self._prepared.get(claim.uid)

    async def _read(self, claim: Message) -> Json:
        """Worth some patience: the kubelet's own next attempt is a minute or more away."""
        failure = ClusterError("read it", f"no answer in {API_WAIT_S:g} s")
        with anyio.move_on_after(API_WAIT_S):
            while True:
                try:
                    found = await self._cluster.claim(claim.namespace, claim.name, claim.uid)
                except ClusterError as error:
                    if not (failure := error).may_pass_soon:
                        raise
                    await anyio.sleep(error.wait_s or _RETRY_S)
                    continue
                if found is None:
                    raise HostError("it has been deleted or replaced; create the pod again")
                return found
        raise failure

    async def _give(self, claim: Message, allocation: Allocation) -> Hold:
        record = Claim(
            claim.name, claim.uid, allocation.pool, allocation.request, allocation.share_id
        )
        users = [(pod, None) for pod in allocation.pods or [None]]
        held = False

        def write(offer: Offer, largest: Sequence[Share]) -> Hold:
            nonlocal held
            asked = allocation.threads, allocation.memory_mib, allocation.priority
            share = narrowed(largest[0].as_given(), *asked)._replace(replicas=1)
            hold = Hold(offer.resource, "", OfferKind.MPS, share, DRA, True, time.time())
            hold, held = hold._replace(namespace=claim.namespace, claim=record), True
            self._prepared.hold(claim.uid, hold, users)
            return hold

        try:
            hold = await self._offers.take(lambda: self._device(allocation), write)
            self._prepared.hand_over(claim.uid, hold.share, self._offers.status.driver_version)
        except MpsdError:
            if held and self._prepared.get(claim.uid) is None:
                self._prepared.release(claim.uid)
            raise
        log.info("claim %s/%s has its share of %s", claim.namespace, claim.name, hold.uuid)
        return hold

    def _device(self, allocation: Allocation) -> tuple[Offer, list[Share]]:
        """Raises unless it is in the slices."""
        health = self._offers.health
        device = devices_of(health.offers.values()).get(allocation.device)
        if device is None:
            if unsupervised := why_unsupervised(self._offers.status):
                raise HostError(f"{unsupervised}; the kubelet will try again")
            cause = "; ".join(self._offers.problems) or "its config may have changed"
            raise HostError(
                f"this node does not offer {allocation.device} ({cause}); create the pod again"
            )
        if not health.is_listed(offer := health.offers[device.resource], device.largest.uuid):
            raise HostError(
                f"{device.largest.uuid} is withdrawn: {device.largest.reason}; "
                "the kubelet will try again"
            )
        return offer, [device.largest]

    async def _unprepare(self, claim: Message) -> Message:
        for hold in self._prepared.release(claim.uid)[:1]:
            log.info("claim %s/%s has let go of %s", claim.namespace, claim.name, hold.uuid)
        return _Unprepared()
