"""A stand-in for the kubelet's device manager, which records what plugins offer, and when."""

import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from integration.doubles import plugin_api as api


class Offer(NamedTuple):
    """A list of devices from a plugin. The end of its stream is an offer of none."""

    at: float  # time.monotonic()
    resource: str
    devices: tuple[str, ...]  # the healthy ones


class Kubelet:
    """A context manager. `directory` is what a plugin must see as the kubelet's."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="kubelet-"))  # short, for sockaddr_un
        self.registrations: list[api.RegisterRequest] = []
        self.offers: list[Offer] = []
        self._changed = threading.Condition()
        self._channels = {}
        self._watchers = {}
        self._pool = ThreadPoolExecutor(1)
        self._server = api.grpc.server(self._pool, [api.REGISTER.served_by(self._register)])
        self._server.add_insecure_port(f"unix:{self.directory / api.KUBELET_SOCKET}")
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
        self._pool.shutdown()
        for resource in list(self._channels):
            self._disconnect(resource)
        shutil.rmtree(self.directory)

    def allocatable(self) -> dict[str, int]:
        """The count of each resource that has any device now."""
        with self._changed:
            counts = {offer.resource: len(offer.devices) for offer in self.offers}
        return {resource: count for resource, count in counts.items() if count}

    def wait_for(self, allocatable: dict[str, int], timeout_s: float = 25) -> float:
        """Wait until just this is allocatable, and return the time at which it became so.

        The default deadline falls short of the plugin's own retry, which takes 30 s.
        """
        with self._changed:
            reached = self._changed.wait_for(lambda: self.allocatable() == allocatable, timeout_s)
            assert reached, f"wanted {allocatable}, but the plugin offers {self.allocatable()}"
            return self.offers[-1].at if self.offers else 0.0

    def allocate(self, resource: str, count: int = 1) -> api.ContainerResponse:
        """What a container that asks for `count` of the resource is given."""
        offer = [offer for offer in self.offers if offer.resource == resource][-1]
        request = api.AllocateRequest((api.ContainerRequest(offer.devices[:count]),))
        return api.ALLOCATE.on(self._channels[resource])(request, timeout=25).containers[0]

    def _register(self, request, context):
        if request.version != api.VERSION:
            context.abort(api.grpc.StatusCode.INVALID_ARGUMENT, "unsupported API version")
        resource = request.resource_name
        self._disconnect(resource)
        self.registrations.append(request)
        channel = self._channels[resource] = api.connect(self.directory / request.endpoint)
        stream = api.LIST_AND_WATCH.on(channel)(api.Empty())
        self._watchers[resource] = threading.Thread(target=self._watch, args=(resource, stream))
        self._watchers[resource].start()
        return api.Empty()

    def _disconnect(self, resource):
        if resource in self._channels:
            self._channels.pop(resource).close()
            self._watchers.pop(resource).join()

    def _watch(self, resource, stream):
        with suppress(api.grpc.RpcError):
            for listing in stream:
                self._record(resource, [d.id for d in listing.devices if d.health == "Healthy"])
        self._record(resource, [])

    def _record(self, resource, devices):
        with self._changed:
            self.offers.append(Offer(time.monotonic(), resource, tuple(sorted(devices))))
            self._changed.notify_all()
