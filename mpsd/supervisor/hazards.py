"""What fails some of a ready daemon's clients, and is not mpsd's to put right."""

import logging
import math
from collections.abc import Mapping, Sequence

import anyio

from mpsd.gpu.model import Gpu
from mpsd.spec import DaemonSpec
from mpsd.status import DaemonStatus, Hazard
from mpsd.supervisor.ports import Neighbours

log = logging.getLogger(__name__)


class Hazards:
    def __init__(self, neighbours: Neighbours, scan_interval_s: float) -> None:
        """The search for other daemons goes through every process, so it has its own interval."""
        self._neighbours, self._scan_interval_s = neighbours, scan_interval_s
        self._found: dict[Hazard, dict[str, str]] = {}  # each by daemon
        self._scanned_at = -math.inf
        self._logged: set[tuple[str, str]] = set()

    async def look(self, ours: Mapping[int, DaemonSpec], gpus: Sequence[Gpu]) -> None:
        closed = {spec.name: self._neighbours.closed_directory(spec.name) for spec in ours.values()}
        self._found[Hazard.CLOSED_DIRECTORY] = closed
        due = anyio.current_time() >= self._scanned_at + self._scan_interval_s
        if ours and (due or self._found.get(Hazard.FOREIGN_DAEMON)):
            self._scanned_at = anyio.current_time()
            self._found[Hazard.FOREIGN_DAEMON] = await self._neighbours.foreign_daemons(ours, gpus)

    def add_to(self, daemons: Sequence[DaemonStatus]) -> tuple[DaemonStatus, ...]:
        """Also logs each hazard that is new."""
        marked = tuple(each._replace(hazards=each.hazards | self._of(each)) for each in daemons)
        present = {(each.title, text) for each in marked for text in each.hazards.values()}
        for name, text in sorted(present - self._logged):
            log.warning("%s: %s", name, text)
        self._logged = present
        return marked

    def _of(self, daemon: DaemonStatus) -> dict[str, str]:
        found = ((kind, texts.get(daemon.name)) for kind, texts in self._found.items())
        return {kind.value: text for kind, text in found if text}
