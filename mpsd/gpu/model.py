"""What the driver says about a node's GPUs."""

from enum import IntEnum
from typing import NamedTuple


class ComputeMode(IntEnum):
    """NVML's numbering."""

    DEFAULT = 0
    EXCLUSIVE_THREAD = 1
    PROHIBITED = 2
    EXCLUSIVE_PROCESS = 3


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
    # None when the driver cannot tell.
    processes: tuple[GpuProcess, ...] | None = ()  # with a context of their own: jobs, MPS servers
    mps_clients: tuple[GpuProcess, ...] | None = ()


class Node(NamedTuple):
    driver_version: str
    gpus: tuple[Gpu, ...]
    faults: tuple[str, ...] = ()  # a line for each GPU that is counted but cannot be reached
