"""What one control daemon should be: the planner's output and the supervisor's input."""

from typing import NamedTuple


class GpuShare(NamedTuple):
    # NVML's index, for people; the daemon counts by position in DaemonSpec.gpus.
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    memory_limit_mib: int | None  # per client process; None is no limit


class DaemonSpec(NamedTuple):
    resource: str  # after renaming, such as nvidia.com/gpu.shared
    replicas: int
    active_thread_percentage: int
    gpus: tuple[GpuShare, ...]
    multi_user: bool = False

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(gpu.uuid for gpu in self.gpus)
