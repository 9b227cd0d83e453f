"""What the driver says about a node's GPUs."""

from collections.abc import Container, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self


class ComputeMode(IntEnum):
    """NVML's numbering."""

    DEFAULT = 0
    EXCLUSIVE_THREAD = 1
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3

    def shuts_out(self, *, taking_turns: bool) -> bool:
        """An exclusive GPU takes one context, such as an MPS server's. A slice goes by its GPU."""
        return self is ComputeMode.PROHIBITED or (taking_turns and self is not ComputeMode.DEFAULT)


class GpuProcess(NamedTuple):
    pid: int  # in the host's PID namespace
    memory_mib: int | None = None


class MigDevice(NamedTuple):
    """One slice, as the device plugin offers it: a compute instance in a GPU instance."""

    profile: str  # such as 1g.5gb, or 1c.3g.20gb for part of a GPU instance
    uuid: str
    memory_mib: int
    gpu_slices: int
    compute_slices: int
    multiprocessors: int = 0
    copy_engines: int = 0
    decoders: int = 0
    encoders: int = 0
    jpeg_engines: int = 0
    ofa_engines: int = 0
    # Those of its GPU's that are on this slice. None when that is not known.
    processes: tuple[GpuProcess, ...] | None = None
    mps_clients: tuple[GpuProcess, ...] | None = None

    def without_processes(self) -> Self:
        return self._replace(processes=(), mps_clients=())


class Gpu(NamedTuple):
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    name: str
    memory_mib: int | None  # None when the GPU cannot report it
    compute_major: int
    compute_minor: int
    mig_capable: bool = False
    mig_enabled: bool = False
    mig_devices: tuple[MigDevice, ...] = ()
    compute_mode: ComputeMode = ComputeMode.DEFAULT
    # None when the driver cannot tell, as outside the host's PID namespace.
    processes: tuple[GpuProcess, ...] | None = ()  # with a context of their own: jobs, MPS servers
    mps_clients: tuple[GpuProcess, ...] | None = ()
    numa_node: int | None = None
    pci_device_id: int | None = None  # the device's, then the vendor's, as in 0x20B010DE
    minor: int | None = None  # of /dev/nvidiaN
    utilization: int | None = None  # in percent, and only while it has MPS clients

    def jobs_in_the_way(self, uuids: Container[str], *, sets_mode: bool) -> list[int]:
        """On those of it and its slices. If it is exclusive, no server can start beside a job."""
        exclusive = self.compute_mode is ComputeMode.EXCLUSIVE_PROCESS
        devices: tuple[Gpu | MigDevice, ...] = (self, *self.mig_devices)
        return [
            job.pid
            for device in devices
            if device.uuid in uuids and (exclusive or (sets_mode and has_own_mode(device.uuid)))
            for job in device.processes or ()
        ]

    def without_processes(self) -> Self:
        """For comparing or saving a GPU, whoever is on it and on its slices."""
        slices = tuple(device.without_processes() for device in self.mig_devices)
        return self._replace(processes=(), mps_clients=(), mig_devices=slices, utilization=None)


class Node(NamedTuple):
    driver_version: str
    gpus: tuple[Gpu, ...]
    faults: tuple[str, ...] = ()  # a line for each GPU that is counted but cannot be reached

    def device(self, uuid: str) -> Gpu | MigDevice | None:
        """The GPU or the slice."""
        slices = (piece for gpu in self.gpus for piece in gpu.mig_devices)
        whole = next((gpu for gpu in self.gpus if gpu.uuid == uuid), None)
        return whole or next((piece for piece in slices if piece.uuid == uuid), None)

    def clients_on(self, uuids: Sequence[str]) -> list[int] | None:
        """The pids of the MPS clients there. None if there seem to be none, but may be some."""
        lists = [device and device.mps_clients for device in map(self.device, uuids)]
        pids = sorted({client.pid for clients in lists for client in clients or ()})
        return pids if pids or (lists and None not in lists) else None

    def has_lost(self, known: Sequence[Gpu]) -> bool:
        """That is a fault, and no change of the node."""
        return bool(self.faults) or any(self.device(gpu.uuid) is None for gpu in known)

    def with_known(self, known: Sequence[Gpu]) -> Self:
        """With those of them that are lost. Faults stay only if some GPU was never reached."""
        gpus = with_lost(self.gpus, known)
        unseen = len(self.faults) > len(gpus) - len(self.gpus)
        return self._replace(gpus=gpus, faults=self.faults if unseen else ())


def is_slice(uuid: str) -> bool:
    return uuid.startswith("MIG-")


def names_one_of(typed: str, *uuids: str) -> bool:
    """A Jetson's UUID lacks the prefix, and a user may leave out the dashes."""
    bare, *others = (each.lower().removeprefix("gpu-").replace("-", "") for each in (typed, *uuids))
    return bare in others


def has_own_mode(uuid: str) -> bool:
    """Whether there is a compute mode to set for this device."""
    return not is_slice(uuid)


def driver_branch(version: str) -> int:
    """580 for "580.178.04", and 0 if unknown."""
    branch = version.partition(".")[0]
    return int(branch) if branch.isdecimal() else 0


def with_lost(present: Iterable[Gpu], known: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """The GPUs to plan with: a lost one is never planned away.

    NVML may then have renumbered the rest, and a config can name GPUs by index.
    """
    gpus = {gpu.uuid: gpu for gpu in present}
    if any(gpu.uuid not in gpus for gpu in known):
        for gpu in known:
            gpus[gpu.uuid] = gpus.get(gpu.uuid, gpu)._replace(index=gpu.index)
    return tuple(sorted(gpus.values()))
