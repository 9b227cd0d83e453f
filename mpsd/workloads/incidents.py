"""The record of incidents. Each kind has two files of its own, so no flood buries another kind."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpsd import codec
from mpsd.errors import HostError
from mpsd.host import files
from mpsd.root.layout import Layout, reading, root_error
from mpsd.service import IncidentKind
from mpsd.workloads.usage import Workload

MAX_FILE_BYTES = 1 << 17  # the root is usually a tmpfs, so this is memory
_MAX_UNWRITTEN = 100


class Incident(NamedTuple):
    at: float
    kind: str  # an IncidentKind, or one that a later release has added
    resource: str | None
    gpu: str | None  # its UUID; None if it was one or all of several
    detail: str
    workloads: tuple[Workload, ...] = ()
    gpus: tuple[int, ...] = ()  # the indices of those that it may have been


class IncidentRecord:
    def __init__(self, layout: Layout) -> None:
        self.counts = {kind.value: 0 for kind in IncidentKind}  # since this process started
        self._directory = _directory(layout)
        self._unwritten: deque[Incident] = deque(maxlen=_MAX_UNWRITTEN)

    def add(self, incident: Incident) -> None:
        self.counts = self.counts | {incident.kind: self.counts[incident.kind] + 1}
        self._unwritten.append(incident)

    def flush(self) -> None:
        while self._unwritten:
            try:
                self._append(self._unwritten[0])
            except OSError as error:
                raise root_error(f"record an incident in {self._directory}", error) from None
            self._unwritten.popleft()

    def _append(self, incident: Incident) -> None:
        path = self._directory / f"{incident.kind}.jsonl"
        line = b"\n" + codec.pack(incident)  # the last may have been cut off
        files.make_dirs(self._directory)
        if path.exists() and path.stat().st_size + len(line) > MAX_FILE_BYTES:
            os.replace(path, path.with_suffix(".1.jsonl"))
        with open(path, "ab") as file:
            file.write(line)


def incidents_since(layout: Layout, moment: float) -> list[Incident]:
    """Raises HostError where an empty list would only mean the wrong root."""
    incidents = [each for each in read_incidents(layout) if each.at >= moment]
    if not layout.own_dir.exists():
        raise HostError(f"mpsd has not run on {layout.root} since the boot; pass its --root")
    return incidents


def read_incidents(layout: Layout) -> list[Incident]:
    """The oldest first."""
    incidents = []
    with reading():
        for path in files.entries(_directory(layout)):
            with suppress(FileNotFoundError):  # it has just been rotated
                for line in path.read_bytes().splitlines():
                    with suppress(ValueError):
                        incidents.append(codec.unpack(Incident, line))
    return sorted(incidents, key=lambda incident: incident.at)


def _directory(layout: Layout) -> Path:
    return layout.own_dir / "incidents"
