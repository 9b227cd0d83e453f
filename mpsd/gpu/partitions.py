"""What the driver says about a GPU's MIG partitions, and how profiles are named."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mpsd.gpu.model import Gpu, GpuProcess

# By NVML_GPU_INSTANCE_PROFILE_* number: the variants with media engines, graphics, or neither.
PROFILE_SUFFIXES = {
    **dict.fromkeys((7, 8), "+me"),
    **dict.fromkeys((10, 11, 12, 17), "+gfx"),
    **dict.fromkeys((13, 14), "-me"),
    **dict.fromkeys((15, 16), "+me.all"),
}
_PLAIN_PROFILES = (0, 1, 2, 3, 4, 5, 6, 9)


class MigProfile(NamedTuple):
    """A shape of GPU instance that a GPU offers."""

    name: str
    id: int
    slices: int
    memory_mib: int
    max_count: int
    size: int = 0  # in memory slices
    starts: tuple[int, ...] = ()  # where it may be placed; empty if the driver does not say

    def slice_name(self, compute_slices: int) -> str:
        return slice_name(self.name, self.slices, compute_slices)


class ComputeInstance(NamedTuple):
    id: int
    slices: int


class GpuInstance(NamedTuple):
    id: int
    profile: MigProfile
    start: int  # the first memory slice that it occupies
    compute: tuple[ComputeInstance, ...] = ()


class MigGpu(NamedTuple):
    gpu: Gpu
    pending_enabled: bool = False  # the mode that the next reset brings
    profiles: tuple[MigProfile, ...] = ()  # some drivers list none until MIG mode is on
    instances: tuple[GpuInstance, ...] = ()
    # OpenGL and Vulkan, which `gpu.processes` leaves out. None if the driver will not say.
    graphics: tuple[GpuProcess, ...] | None = ()

    @property
    def may_hide_users(self) -> bool:
        return self.gpu.processes is None or self.graphics is None

    @property
    def pids(self) -> list[int]:
        """Every process that the driver lists on it."""
        lists = (self.gpu.processes, self.gpu.mps_clients, self.graphics)
        return sorted({each.pid for found in lists for each in found or ()})


class MigNode(NamedTuple):
    gpus: tuple[MigGpu, ...]
    faults: tuple[str, ...] = ()  # a line for each GPU that is counted but cannot be read
    driver_version: str = ""


def nominal_gb(memory_mib: int) -> int:
    """The size on the box: a GPU reports a little less."""
    return math.ceil(memory_mib / 1024)


def media_conflict(instances: Sequence[MigProfile]) -> str | None:
    """Why these cannot share a GPU's media engines, wherever they are placed."""
    names = [profile.name for profile in instances]
    if sum(name.endswith(("+me", "+me.all")) for name in names) > 1:
        return "only one GPU instance can have +me or +me.all"
    with_engines = [name for name in names if not name.endswith("-me")]
    if len(with_engines) > 1 and any(name.endswith("+me.all") for name in names):
        return "+me.all takes every media engine, so the other profiles must end in -me"
    return None


def profile_suffix(number: int) -> str:
    """A later driver's variant gets its number, so that it is never taken for a plain profile."""
    return "" if number in _PLAIN_PROFILES else PROFILE_SUFFIXES.get(number, f"+profile{number}")


def profile_name(slices: int, memory_mib: int, gpu_memory_mib: int | None) -> str:
    """As in 1g.5gb. Like the device plugin, count memory in eighths of the GPU's nominal size."""
    if not gpu_memory_mib:
        return f"{slices}g.{nominal_gb(memory_mib)}gb"
    eighths = math.ceil(8 * memory_mib / gpu_memory_mib)
    return f"{slices}g.{(eighths * nominal_gb(gpu_memory_mib) + 4) // 8}gb"


def slice_name(profile: str, slices: int, compute_slices: int) -> str:
    """As in 1c.3g.20gb, for a part of a GPU instance."""
    return profile if compute_slices == slices else f"{compute_slices}c.{profile}"
