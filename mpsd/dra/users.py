"""Which containers use each prepared claim.

The kubelet prepares a claim once, for its first pod, and names none. So its list is polled.
"""

import logging
from collections import defaultdict
from pathlib import Path

import anyio

from mpsd.dra.allocation import still_has
from mpsd.dra.cluster import Cluster
from mpsd.dra.prepared import PreparedClaims, User
from mpsd.errors import HostError
from mpsd.kubelet.pods import list_pods
from mpsd.root.holds import Claim, Hold

POLL_S = 5.0
UNUSED_S = 60.0  # then the API server is asked whether the claim is over

log = logging.getLogger(__name__)


class ClaimUsers:
    def __init__(self, prepared: PreparedClaims, cluster: Cluster, pod_resources: Path) -> None:
        self._prepared, self._cluster, self._socket = prepared, cluster, pod_resources
        self._unused_since: dict[Claim, float] = {}

    async def follow(self) -> None:
        failure = ""
        while True:
            await anyio.sleep(POLL_S)
            try:
                if claims := self._prepared.all():
                    await self._update(claims)
                failure = ""
            except HostError as error:
                if str(error) != failure:
                    log.warning("cannot tell which pods use the claims: %s", error)
                failure = str(error)

    async def _update(self, claims: dict[Claim, list[Hold]]) -> None:
        listed: dict[tuple[str | None, str], set[User]] = defaultdict(set)
        for pod in await list_pods(self._socket):
            for container in pod.containers:
                for each in container.claims:
                    listed[pod.namespace, each.name].add((pod.name, container.name))
        now, unused = anyio.current_time(), {}
        # The list has no UIDs. Of two claims with one name, it means the newer.
        for claim, holds in sorted(claims.items(), key=lambda each: -each[1][0].at):
            if not (users := listed.pop((holds[0].namespace, claim.name), None)):
                unused[claim] = self._unused_since.get(claim, now)
            elif users != {(hold.pod, hold.container) for hold in holds}:
                self._prepared.rename(claim.uid, sorted(users))
        self._unused_since = unused
        for claim, since in unused.items():
            if now >= since + UNUSED_S:
                unused[claim] = now
                await self._release_if_over(claim, claims[claim][0].namespace or "")

    async def _release_if_over(self, claim: Claim, namespace: str) -> None:
        """A kubelet that has lost its state never unprepares."""
        found = await self._cluster.claim(namespace, claim.name, claim.uid)
        over = not (found and still_has(found, claim.share_id))
        if over and claim in self._prepared.all():  # else it has been prepared anew meanwhile
            self._prepared.release(claim.uid)
            log.info("claim %s/%s is over, and the kubelet did not say so", namespace, claim.name)
