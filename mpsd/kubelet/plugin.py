"""The device plugin: an endpoint for each resource that is offered or still held."""

import logging
from math import inf

import anyio

from mpsd.errors import HostError
from mpsd.host.timing import Broadcast
from mpsd.host.watch import FileWatch
from mpsd.kubelet import api, process
from mpsd.kubelet.endpoint import Endpoint
from mpsd.kubelet.offers import LiveOffers
from mpsd.kubelet.options import PluginOptions
from mpsd.kubelet.pods import PodHolds
from mpsd.kubelet.rivals import Rivals
from mpsd.kubelet.service import ResourceService
from mpsd.root.holds import DEVICE_PLUGIN
from mpsd.root.served import ServedRecord
from mpsd.spec import has_own_daemon

_LAST_LIST_S = 0.2  # for a removed resource's empty list to reach the kubelet
_RIVAL_POLL_S = 0.5

log = logging.getLogger(__name__)


def serve(options: PluginOptions) -> None:
    """Until SIGINT or SIGTERM. The holds stay, for the next plugin and the supervisor."""
    record = ServedRecord(options.layout, DEVICE_PLUGIN)
    if not record.begin():
        raise HostError(
            f"another `mpsd device-plugin` runs on {options.layout.root}; one serves every resource"
        )
    process.run(lambda: DevicePlugin(options, record).run(), options.log_format)


class DevicePlugin:
    def __init__(self, options: PluginOptions, record: ServedRecord) -> None:
        self._options = options
        self._offers = LiveOffers(
            options.layout,
            record,
            options.resources,
            lambda share: not (options.leave_to_dra and has_own_daemon(share)),
        )
        self._holds = PodHolds(options.layout, self._offers, options.pod_resources)
        self._rivals = Rivals(options.kubelet_dir, options.pod_resources, self._offers)
        self._endpoints: dict[str, Endpoint] = {}
        self._problems = process.Problems(record)
        self._stirred = Broadcast()

    async def run(self) -> None:
        kubelet = FileWatch(self._options.kubelet_dir / api.KUBELET_SOCKET)
        try:
            async with anyio.create_task_group() as tasks:
                self._offers.refresh()
                tasks.start_soon(self._offers.follow)
                tasks.start_soon(self._holds.follow)
                tasks.start_soon(self._keep_endpoints)
                tasks.start_soon(self._stirred.ring_on, kubelet.touched)
                tasks.start_soon(self._stirred.ring_on, self._offers.changed.wait)
                tasks.start_soon(self._stirred.ring_on, self._holds.changed.wait)
        finally:
            for endpoint in self._endpoints.values():
                endpoint.close()

    async def _keep_endpoints(self) -> None:
        seen = None
        while True:
            stirred = self._stirred.next
            if (offers := self._offers.health.offers) != seen:
                if offers.keys() - (seen or {}).keys():
                    await self._holds.update()  # pods from before, ahead of any new ones
                seen = offers
                self._holds.stir()
            await self._match_resources()
            await self._rivals.look([e.path.name for e in self._endpoints.values() if e.is_bound])
            async with anyio.create_task_group() as tasks:
                for resource, endpoint in self._endpoints.items():
                    tasks.start_soon(endpoint.keep, self._rivals.of(resource, endpoint.path.name))
            self._report()
            due = [endpoint.due or inf for endpoint in self._endpoints.values()]
            due += [anyio.current_time() + _RIVAL_POLL_S] * self._rivals.unsettled
            with anyio.CancelScope(deadline=min(due, default=inf)):
                await stirred.wait()

    async def _match_resources(self) -> None:
        # With no endpoint for its resource, the kubelet would not restart a holder's container.
        wanted = self._offers.health.offers.keys() | self._holds.resources
        for resource in sorted(wanted - self._endpoints.keys()):
            service = ResourceService(
                resource, self._options, self._offers, self._holds, self._stirred.ring
            )
            self._endpoints[resource] = Endpoint(self._options.kubelet_dir, service)
        if unwanted := self._endpoints.keys() - wanted:
            await anyio.sleep(_LAST_LIST_S)
            for resource in unwanted:
                self._endpoints.pop(resource).close()
                log.info("%s is no longer offered", resource)

    def _report(self) -> None:
        endpoints = self._endpoints.values()
        own = (problem for each in endpoints for problem in (each.problem, each.service.problem))
        self._problems.report([*self._offers.problems, *filter(None, (*own, self._holds.problem))])
