"""Who uses what, as the supervisor publishes it. The fields are keys of `mpsd status --json`.

It has a file of its own, so that a change of memory wakes nobody who follows the status. Like the
status, it is locked for as long as it is true. Its values are rows, which are several times
quicker to read than keys; a reader of a release with fewer fields finds nothing.
"""

import json
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from mpsd.host import files
from mpsd.root.layout import Layout, root_error
from mpsd.status import PROCESS
from mpsd.workloads.clients import ClientDetails, GpuUse


class DeviceUse(NamedTuple):
    """A workload on one GPU or slice. A limit holds for each device apart."""

    index: int  # type: ignore[assignment]  # of the GPU; shadows tuple.index
    uuid: str
    memory_mib: int | None = None
    memory_limit_mib: int | None = None
    over_limit: bool | None = None


class Workload(NamedTuple):
    """One holder of a share, under one daemon. What is not known is None."""

    kind: str
    name: str  # foreign text
    resource: str
    pids: tuple[int, ...] = ()  # the newest last
    memory_mib: int | None = None
    memory_limit_mib: int | None = None
    over_limit: bool | None = None
    active_thread_percentage: int | None = None
    gpus: tuple[DeviceUse, ...] = ()
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    pod_uid: str | None = None
    container_id: str | None = None
    several_shares: bool = False  # its container holds more than one, and can use only one

    @property
    def title(self) -> str:
        detail = f"pid {self.pids[0]}" if self.kind == PROCESS else self.container
        return f"{self.kind} {self.name}" + (f" ({detail})" if detail else "")


class GpuLoad(NamedTuple):
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    utilization_percent: int  # of all its clients together: the driver tells no more


class Usage(NamedTuple):
    workloads: tuple[Workload, ...] = ()
    gpus: tuple[GpuLoad, ...] = ()
    clients: tuple[ClientDetails, ...] = ()
    measured_at: float = 0.0  # in seconds since the boot


class UsageFile:
    def __init__(self, layout: Layout) -> None:
        self._file = files.HeldFile(_path(layout))
        self._written = Usage()

    def write(self, usage: Usage) -> None:
        try:
            if not (usage.workloads or usage.clients):
                self._file.remove()
            elif usage != self._written or not self._file.is_as_written:
                self._file.write(json.dumps(usage).encode())
        except OSError as error:
            raise root_error(f"write {self._file.path}", error) from None
        self._written = usage


def read_usage(layout: Layout) -> Usage:
    """Empty unless a supervisor vouches for it."""
    with suppress(OSError, ValueError, TypeError):
        data, holder = files.read_held(_path(layout))
        if holder is not None:
            return _from_rows(*json.loads(data))
    return Usage()


def _from_rows(workloads: Any, gpus: Any, clients: Any, measured_at: float) -> Usage:
    read = [Workload(*row) for row in workloads], [ClientDetails(*row) for row in clients]
    return Usage(
        tuple(w._replace(pids=(*w.pids,), gpus=(*starmap(DeviceUse, w.gpus),)) for w in read[0]),
        tuple(starmap(GpuLoad, gpus)),
        tuple(c._replace(gpus=(*starmap(GpuUse, c.gpus),)) for c in read[1]),
        measured_at,
    )


def _path(layout: Layout) -> Path:
    return layout.own_dir / "workloads.json"
