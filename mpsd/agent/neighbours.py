"""The supervisor's view of everyone else on the node: clients, holds and other daemons."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from mpsd.control import identity
from mpsd.control.directories import closed_directories, open_command
from mpsd.control.identity import Identity, Sighting
from mpsd.control.neighbours import daemon_suspects, describe_foreign, who
from mpsd.control.reservations import Reservations
from mpsd.errors import HostError
from mpsd.gpu.model import Gpu
from mpsd.host import procfs
from mpsd.host.child import ChildCall
from mpsd.root.holds import Hold, read_holds
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned, partitioning_file
from mpsd.spec import DaemonSpec
from mpsd.startup import file_watch
from mpsd.status import LostClient

_SCAN_TIMEOUT_S = 5.0


class HostNeighbours(Reservations):
    """The real `mpsd.supervisor.ports.Neighbours`, where the methods are described."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._layout = layout
        self._holds: tuple[Hold, ...] = ()
        self._sighted: dict[Identity | None, Sighting | None] = {}  # each costs a fork, once
        self._watch: file_watch.FileWatch | None = None

    def who(self, pid: int) -> LostClient | None:
        return who(pid)

    def uid(self, pid: int) -> int | None:
        return procfs.living_uid(pid)

    def holds(self) -> tuple[Hold, ...]:
        self._holds = read_holds(self._layout, self._holds)
        return self._holds

    def partitioning(self) -> tuple[str, ...]:
        return being_partitioned(self._layout)

    async def holds_touched(self) -> None:
        self._watch = self._watch or file_watch.FileWatch(partitioning_file(self._layout))
        await self._watch.touched()

    def closed_directory(self, name: str) -> str:
        for directory, fault in closed_directories([self._layout.of(name).pipe_dir]):
            return f"{fault}; run `{open_command(directory)}`"
        return ""

    async def foreign_daemons(
        self, ours: Mapping[int, DaemonSpec], gpus: Sequence[Gpu]
    ) -> dict[str, str]:
        suspects = {identity.identify(pid, ""): pid for pid in daemon_suspects(apart_from=ours)}
        self._sighted = {each: seen for each, seen in self._sighted.items() if each in suspects}
        if new := {each: pid for each, pid in suspects.items() if each not in self._sighted}:
            with suppress(HostError):
                self._sighted |= await ChildCall(
                    lambda: {each: identity.sight(pid) for each, pid in new.items()},
                    what="the search for other control daemons",
                    timeout_s=_SCAN_TIMEOUT_S,
                    fix="look for processes in state D",
                ).wait()
        return {
            spec.name: f"{describe_foreign(seen, competes)}; stop it once its jobs are done"
            for seen in filter(None, self._sighted.values())
            for spec in ours.values()
            if (competes := seen.may_use(spec.uuids, gpus)) is not False
        }
