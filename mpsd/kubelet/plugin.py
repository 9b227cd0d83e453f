"""The device plugin: an endpoint for each resource that is offered or still held."""

import logging
import signal
from collections.abc import Awaitable, Callable
from math import inf

import anyio

from mpsd.errors import HostError
from mpsd.host import logs
from mpsd.host.watch import FileWatch
from mpsd.kubelet import api
from mpsd.kubelet.endpoint import Endpoint
from mpsd.kubelet.offers import Bell, LiveOffers
from mpsd.kubelet.options import PluginOptions
from mpsd.kubelet.pods import PodHolds
from mpsd.kubelet.rivals import Rivals
from mpsd.kubelet.service import ResourceService
from mpsd.root.holds import DEVICE_PLUGIN, ServedRecord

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
    logs.set_up(options.log_format)
    logging.getLogger("grpclib").setLevel(logging.WARNING)

    async def main() -> None:
        await DevicePlugin(options, record).run()

    try:
        anyio.run(main)
    finally:
        logs.finish()


class DevicePlugin:
    def __init__(self, options: PluginOptions, record: ServedRecord) -> None:
        self._options, self._record = options, record
        self._offers = LiveOffers(options.layout, record, options.resources)
        self._holds = PodHolds(options.layout, self._offers, options.pod_resources)
        self._rivals = Rivals(options.kubelet_dir, options.pod_resources, self._offers)
        self._endpoints: dict[str, Endpoint] = {}
        self._problems: list[str] = []
        self._stirred = Bell()

    async def run(self) -> None:
        kubelet = FileWatch(self._options.kubelet_dir / api.KUBELET_SOCKET)
        try:
            with anyio.open_signal_receiver(
                signal.SIGINT, signal.SIGTERM, signal.SIGHUP
            ) as signals:
                async with anyio.create_task_group() as tasks:
                    self._offers.refresh()
                    tasks.start_soon(self._offers.follow)
                    tasks.start_soon(self._holds.follow)
                    tasks.start_soon(self._keep_endpoints)
                    tasks.start_soon(self._stir_on, kubelet.touched)
                    tasks.start_soon(self._stir_on, self._offers.changed.wait)
                    tasks.start_soon(self._stir_on, self._holds.released.wait)
                    async for signum in signals:
                        if signum != signal.SIGHUP:  # there is no config to read again
                            break
                    tasks.cancel_scope.cancel()
        finally:
            for endpoint in self._endpoints.values():
                endpoint.close()

    async def _stir_on(self, event: Callable[[], Awaitable[object]]) -> None:
        while True:
            await event()
            self._stirred.ring()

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
        problems = [*self._offers.problems, *filter(None, own)]
        try:
            self._record.report(problems)
        except HostError as error:
            problems.append(str(error))
        for problem in dict.fromkeys(problems):
            if problem not in self._problems:
                log.warning("%s", problem)
        self._problems = problems
