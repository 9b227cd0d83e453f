"""What a node should run and offer: the planner's output and the supervisor's input."""

from collections.abc import Collection, Container
from enum import StrEnum
from typing import NamedTuple

from mpsd.nvidia import RESOURCE_DOMAIN

DEVICES_DIRECTORY = "devices"  # under the root, for the daemons that have one device each
PROBE_INTERVAL_S, STOP_TIMEOUT_S = 5.0, 20.0  # unless a flag says otherwise
MAX_TICK_S = 5.0  # between updates of the services: /healthz and the metrics' heartbeat count on it
LOG_FORMAT = "text"  # unless a flag says otherwise
MIN_THREADS, ALL_THREADS = 1, 100  # percent
MIN_REPLICAS = 2  # fewer share nothing
MAX_CONFIG_BYTES = 1 << 20

# Patterns.
_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
MAX_DNS_NAME = 253
DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"  # a node's, a domain, or a name that a config gives
DEVICE_NUMBER = "[0-9]{1,19}(:[0-9]{1,19})?"  # as `device_number` writes it
SHORT_NAME = "[A-Za-z0-9][A-Za-z0-9._-]*"  # any resource's or daemon's, after its slash


class Priority(StrEnum):
    NORMAL = "normal"
    LOW = "low"

    @property
    def number(self) -> str:
        """As CUDA and the daemon write it."""
        return "1" if self is Priority.LOW else "0"


class GpuShare(NamedTuple):
    # NVML's index, for people; the daemon counts by position in DaemonSpec.gpus.
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    memory_limit_mib: int | None  # per client process; None is no limit
    parent: str | None = None  # for a MIG slice: the UUID of its GPU, whose index this is

    @property
    def gpu_uuid(self) -> str:
        return self.parent or self.uuid


class DaemonSpec(NamedTuple):
    resource: str  # after renaming, such as nvidia.com/gpu.shared; of tiers, the first
    replicas: int  # of tiers, their sum
    active_thread_percentage: int
    gpus: tuple[GpuShare, ...]
    multi_user: bool = False
    priority: Priority = Priority.NORMAL
    device_name: str | None = None  # such as GPU-1a2b3c4d, for the daemon of one device
    # False before Volta: the daemon keeps its limits and reads them back, but they bind no client.
    limits_enforced: bool = True

    @property
    def name(self) -> str:
        """Unique on the node, and its directory under the root.

        A device's own daemon is named after the device, so no renaming of resources moves it.
        """
        return f"{DEVICES_DIRECTORY}/{self.device_name}" if self.device_name else self.resource

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(gpu.uuid for gpu in self.gpus)

    @property
    def several_gpus(self) -> tuple[str, ...]:
        """For `Share.daemon_gpus`."""
        return self.uuids if len(self.gpus) > 1 else ()

    @property
    def is_on_slice(self) -> bool:
        """Such a daemon steps aside while its GPU is partitioned."""
        return any(gpu.parent for gpu in self.gpus)

    @property
    def device(self) -> str:
        """As in "GPU 2", for the daemon of one device."""
        if not (self.device_name and self.replicas):
            return self.device_name or ""
        (gpu,) = self.gpus
        return f"GPU {gpu.index}" + (f", slice {self.device_name}" if gpu.parent else "")

    @property
    def title(self) -> str:
        return title(self.resource, self.device)

    @property
    def thread_limit(self) -> int | None:
        """The percentage that binds a client."""
        return self.active_thread_percentage if self.limits_enforced else None

    def memory_limit(self, gpu: GpuShare) -> int | None:
        """The MiB that bind a client there."""
        return gpu.memory_limit_mib if self.limits_enforced else None

    def is_slice_of(self, uuids: Container[str]) -> bool:
        return self.is_on_slice and any(gpu.gpu_uuid in uuids for gpu in self.gpus)

    def can_become(self, wanted: "DaemonSpec") -> bool:
        """Whether a daemon with this spec can take that one with no more than other limits."""
        same_gpus = set(self.uuids) == set(wanted.uuids)
        return same_gpus and (self.name, self.multi_user) == (wanted.name, wanted.multi_user)


def title(resource: str, device: str) -> str:
    """A daemon, as messages call it."""
    return f"{resource} on {device}" if device else resource


def device_name_in(daemon: str) -> str | None:
    """`DaemonSpec.name`, backwards. None unless it is one device's own daemon."""
    directory, _, device = daemon.partition("/")
    return device if directory == DEVICES_DIRECTORY else None


def device_number(index: int, position: int | None) -> str:
    """As `devices` lists it: 4 for a GPU, and 4:1 for a slice."""
    return str(index) if position is None else f"{index}:{position}"


def found_spec(name: str, uuids: tuple[str, ...], multi_user: bool) -> DaemonSpec:
    """All that is known of a daemon that no record describes."""
    gpus = tuple(GpuShare(at, uuid, None) for at, uuid in enumerate(uuids))
    return DaemonSpec(name, 0, 0, gpus, multi_user, device_name=device_name_in(name))


class OfferKind(StrEnum):
    MPS = "mps"
    TIME_SLICING = "time-slicing"
    WHOLE = "whole"

    @property
    def is_one_to_a_container(self) -> bool:
        """A process reaches one daemon, and then sees no other device."""
        return self is OfferKind.MPS


class DeviceFacts(NamedTuple):
    """What a workload may choose a device by."""

    product: str
    compute_capability: str  # such as 8.0
    memory_mib: int | None = None  # all of it
    mig_profile: str | None = None
    multi_user: bool = False


class Share(NamedTuple):
    """What one workload gets of one device. `replicas` workloads can each have it."""

    index: int  # type: ignore[assignment]  # NVML's, of the GPU; shadows tuple.index
    uuid: str
    replicas: int = 1
    # These four are for MPS alone.
    active_thread_percentage: int | None = None
    memory_limit_mib: int | None = None
    priority: Priority | None = None
    daemon: str | None = None  # its DaemonSpec.name
    parent: str | None = None  # for a MIG slice: the UUID of its GPU
    position: int | None = None  # for a MIG slice: its place among its GPU's slices
    numa_node: int | None = None
    healthy: bool | None = None  # in the status alone: a workload started now would get this share
    reason: str = ""  # why it is not healthy
    daemon_gpus: tuple[str, ...] = ()  # the UUIDs of its daemon's GPUs, if that has several
    # The limit is below the daemon's, so only the client's variable holds it.
    threads_by_variable: bool = False
    memory_by_variable: bool = False
    facts: DeviceFacts | None = None  # for MPS alone

    @property
    def gpu_uuid(self) -> str:
        return self.parent or self.uuid

    def is_on(self, uuid: str) -> bool:
        """On that device, or on a slice of it. What befalls a GPU befalls its slices."""
        return uuid in (self.uuid, self.parent)

    @property
    def has_limits(self) -> bool:
        """Not so before Volta, nor without MPS."""
        return self.active_thread_percentage is not None

    @property
    def takes_turns(self) -> bool:
        """Whether its workloads need a context each, which an exclusive GPU does not allow."""
        return self.daemon is None and self.replicas > 1

    @property
    def host_gpus(self) -> tuple[str, ...]:
        """Those that a process on the host may pick among. A memory variable binds it to one."""
        return () if self.memory_by_variable else self.daemon_gpus

    def as_given(self) -> "Share":
        """Without its health, which is the status's to tell."""
        return self._replace(healthy=None, reason="")


def must_queue(uid: int, owners: Collection[int], *, multi_user: bool) -> bool:
    """Whether a client waits for the servers of these users: a daemon serves one at a time."""
    return bool(owners) and uid not in owners and not multi_user


def has_own_daemon(share: Share) -> bool:
    """Such are the devices that `mpsd dra` can serve."""
    return share.daemon is not None and not share.daemon_gpus


class Offer(NamedTuple):
    resource: str
    kind: OfferKind
    devices: tuple[Share, ...]
    fail_requests_greater_than_one: bool = False

    def name_of(self, share: Share) -> str:
        """As CDI allows: gpu-small-4 on GPU 4, and mig-3g.40gb-7.1 on slice 7:1."""
        place = device_number(share.index, share.position).replace(":", ".")
        return f"{short_name(self.resource)}-{place}"

    def withdrawn(self, reason: str) -> "Offer":
        devices = (share._replace(healthy=False, reason=reason) for share in self.devices)
        return self._replace(devices=tuple(devices))


def full_name(resource: str) -> str:
    return resource if "/" in resource else f"{RESOURCE_DOMAIN}/{resource}"


def short_name(resource: str) -> str:
    return resource.rpartition("/")[2]
