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


class Pod(NamedTuple):
    """It has one container, `main`, in the namespace `default`."""

    name: str
    resource: str
    ids: tuple[str, ...]
    given: api.ContainerResponse = api.ContainerResponse()

    @property
    def env(self):
        return dict(self.given.envs)


class Kubelet:
    """A context manager. `directory` is what a plugin must see as the kubelet's."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="kubelet-"))  # short, for sockaddr_un
        self.pod_resources = self.directory / "pod-resources" / api.KUBELET_SOCKET
        self.pod_resources.parent.mkdir()
        self.registrations: list[api.RegisterRequest] = []
        self.offers: list[Offer] = []
        self.devices: dict[str, tuple[api.Device, ...]] = {}  # as last listed, healthy or not
        self.pods: dict[str, Pod] = {}
        self.claims: dict[str, str] = {}  # by pod, the ResourceClaim that it uses
        self.lists = 0  # calls of PodResources' List
        self.list_fails = False
        self.knows_its_pods = True  # False: the API server has not answered since its start
        self.refusal = ""  # of every registration
        self._changed = threading.Condition()
        self._channels = {}  # by resource, of the plugin that registered last
        self._streams = {}  # by endpoint
        self._pool = ThreadPoolExecutor(4)
        self._servers = []
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._pool.shutdown()
        shutil.rmtree(self.directory)

    def start(self):
        """As the real one does, it first deletes every socket in its directory."""
        for path in filter(Path.is_socket, self.directory.iterdir()):
            path.unlink(missing_ok=True)  # a plugin may be removing its own
        for socket, handlers in {
            self.pod_resources: [
                api.LIST_PODS.served_by(self._list_pods),
                api.LIST_ALLOCATABLE.served_by(self._list_allocatable),
            ],
            self.directory / api.KUBELET_SOCKET: [api.REGISTER.served_by(self._register)],
        }.items():
            self._servers.append(api.grpc.server(self._pool, handlers))
            self._servers[-1].add_insecure_port(f"unix:{socket}")
            self._servers[-1].start()

    def stop(self):
        while self._servers:
            self._servers.pop().stop(None).wait()
        self.hang_up()

    def hang_up(self):
        for endpoint in list(self._streams):
            self._disconnect(endpoint)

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

    def admit(self, name: str, resource: str, count: int = 1, ids=None) -> Pod:
        """Choose free units, or take `ids`, and have them allocated. Raises grpc.RpcError."""
        if ids is None:
            taken = {i for pod in self.pods.values() if pod.resource == resource for i in pod.ids}
            free = [each for each in self._healthy()[resource] if each not in taken]
            if self.call(api.GET_OPTIONS, resource, api.Empty()).get_preferred_allocation_available:
                free = [*self.prefer(resource, free, count), *free]
            ids = list(dict.fromkeys(free))[:count]
        request = api.AllocateRequest((api.ContainerRequest(tuple(ids)),))
        (given,) = self.call(api.ALLOCATE, resource, request).containers
        self.pods[name] = Pod(name, resource, tuple(ids), given)
        return self.pods[name]

    def prefer(self, resource, available, count, must_include=()):
        request = api.PreferenceRequest((api.ContainerPreference(available, must_include, count),))
        return self.call(api.PREFER, resource, request).containers[0].device_ids

    def start_container(self, pod: Pod):
        """Every start, the first or a later one. Raises grpc.RpcError if it may not."""
        if self.call(api.GET_OPTIONS, pod.resource, api.Empty()).pre_start_required:
            self.call(api.PRE_START, pod.resource, api.ContainerRequest(pod.ids))

    def call(self, method, resource, request):
        return method.on(self._channels[resource])(request, timeout=30)

    def _healthy(self):
        with self._changed:
            return {offer.resource: offer.devices for offer in self.offers}

    def _list_pods(self, _, context):
        pods = list(self.pods.values()) if self.knows_its_pods else []
        fails, self.lists = self.list_fails, self.lists + 1
        if fails:
            context.abort(api.grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        listed = []
        for pod in pods:  # the real one, too, has an entry for each ID
            devices = tuple(api.ContainerDevices(pod.resource, (each,)) for each in pod.ids)
            container = api.ContainerResources("main", devices)
            listed.append(api.PodResources(pod.name, "default", (container,)))
        for name, claim in self.claims.items():
            container = api.ContainerResources("main", (), (api.DynamicResource(claim, "default"),))
            listed.append(api.PodResources(name, "default", (container,)))
        return api.PodList(tuple(listed))

    def _list_allocatable(self, *_):
        healthy = self._healthy().items()
        return api.AllocatableResources(tuple(api.ContainerDevices(*each) for each in healthy))

    def _register(self, request, context):
        if request.version != api.VERSION:
            context.abort(api.grpc.StatusCode.INVALID_ARGUMENT, "unsupported API version")
        if self.refusal:
            context.abort(api.grpc.StatusCode.UNKNOWN, self.refusal)
        # Another plugin's stream for this resource stays open, and its lists still count.
        resource = request.resource_name
        self._disconnect(request.endpoint)
        self.registrations.append(request)
        channel = self._channels[resource] = api.connect(self.directory / request.endpoint)
        stream = api.LIST_AND_WATCH.on(channel)(api.Empty())
        watcher = threading.Thread(target=self._watch, args=(resource, stream))
        self._streams[request.endpoint] = channel, watcher
        watcher.start()
        return api.Empty()

    def _disconnect(self, endpoint):
        if endpoint in self._streams:
            channel, watcher = self._streams.pop(endpoint)
            channel.close()
            watcher.join()

    def _watch(self, resource, stream):
        with suppress(api.grpc.RpcError):
            for listing in stream:
                self.devices[resource] = listing.devices
                self._record(resource, [d.id for d in listing.devices if d.health == "Healthy"])
        self._channels[resource].close()  # the newest plugin's, whichever stream has ended
        self._record(resource, [])

    def _record(self, resource, devices):
        with self._changed:
            self.offers.append(Offer(time.monotonic(), resource, tuple(sorted(devices))))
            self._changed.notify_all()
