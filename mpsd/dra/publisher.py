"""Keeps the node's ResourceSlices as the offers have them, and writes only what differs.

A device that is not healthy is left out. That stops new claims, and unlike a taint it needs no
feature gate and can evict nobody. The scheduler still counts its claims when it is back.
"""

import logging
import random
from collections.abc import Callable
from http import HTTPStatus

import anyio

from mpsd.dra.cluster import Cluster, ClusterError
from mpsd.dra.slices import MISSING_GATE, DraDevice, Json, listed_devices, slice_of
from mpsd.host.timing import Backoff
from mpsd.kubelet.offers import LiveOffers

_RESYNC_S = 300.0  # a watch can die in silence
_RECHECK_S = 30.0  # while the cluster lacks something
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 15.0
_LEAST_GAP_S = 0.25  # in case another writer disagrees
_NO_GATE = f"the API server drops the fields that let claims share a device; {MISSING_GATE}"

log = logging.getLogger(__name__)


class SlicePublisher:
    def __init__(
        self, cluster: Cluster, node_name: str, offers: LiveOffers, on_change: Callable[[], None]
    ) -> None:
        self.problems: list[str] | None = None  # until the first attempt
        self._cluster, self._node_name, self._offers = cluster, node_name, offers
        self._on_change = on_change

    async def keep(self) -> None:
        backoff, failed = Backoff(_FIRST_RETRY_S, _LAST_RETRY_S), False
        while True:
            try:
                devices = listed_devices(self._offers.health)
                found, version = await self._cluster.slices()
                self._say(await self._reconcile(devices, found))
                await self._wait(devices, version)
                backoff.reset()
                pause_s, failed = _LEAST_GAP_S, False
            except ClusterError as error:
                raced = error.code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                if not raced or failed:
                    self._say([str(error)])
                pause_s, failed = error.wait_s + backoff.next() * random.uniform(0.5, 1), True
            await anyio.sleep(pause_s)

    def _say(self, problems: list[str]) -> None:
        self.problems = problems
        self._on_change()

    async def _wait(self, published: list[DraDevice], version: str) -> None:
        """Until our devices or the stored slices change."""
        failure = None

        async def watch() -> None:
            nonlocal failure
            try:
                await self._cluster.slices_changed(version)
            except ClusterError as error:
                failure = error
            tasks.cancel_scope.cancel()

        with anyio.move_on_after(_RECHECK_S if self.problems else _RESYNC_S):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch)
                while listed_devices(self._offers.health) == published:
                    await self._offers.changed.wait()
                tasks.cancel_scope.cancel()
        if failure and failure.code is not None:  # if the server is away, the next list says so
            raise failure

    async def _reconcile(self, devices: list[DraDevice], found: list[Json]) -> list[str]:
        """What is wrong with the cluster, if anything."""
        stored = {each["metadata"]["name"]: each for each in found}
        slices = (slice_of(self._node_name, device) for device in devices)
        wanted = {each["metadata"]["name"]: each for each in slices}
        for name in stored.keys() - wanted.keys():
            await self._cluster.delete(name)
            log.info("deleted the ResourceSlice %s", name)
        problems = set()
        for name, each in wanted.items():
            problems.add(await self._keep(each, stored.get(name)))
        return sorted(problems - {""})

    async def _keep(self, wanted: Json, stored: Json | None) -> str:
        """One slice. What keeps it from working, if anything does."""
        if stored:
            has, spec = stored["spec"], wanted["spec"]
            if has.get("devices") == spec["devices"] and stored["metadata"].get("ownerReferences"):
                return ""
            pool = spec["pool"] | {"generation": has["pool"]["generation"] + 1}
            wanted = wanted | {"metadata": stored["metadata"], "spec": spec | {"pool": pool}}
        node = await self._cluster.node()
        if node:  # so that the slice goes with it
            owner = {key: node["metadata"][key] for key in ("name", "uid")}
            owner |= {"apiVersion": "v1", "kind": "Node", "controller": True}
            wanted = wanted | {"metadata": wanted["metadata"] | {"ownerReferences": [owner]}}
        # It may differ only by what the API server would drop again.
        result = await self._cluster.put(wanted, dry_run=True) if stored else None
        if not (result and stored and _essence(result) == _essence(stored)):
            result = await self._cluster.put(wanted)
            log.info("wrote the ResourceSlice %s", wanted["metadata"]["name"])
        if not node:
            return f"the cluster has no node {self._node_name}; pass its name as --node-name"
        return "" if result["spec"]["devices"][0].get("allowMultipleAllocations") else _NO_GATE


def _essence(stored: Json) -> object:
    return stored["spec"].get("devices"), stored["metadata"].get("ownerReferences")
