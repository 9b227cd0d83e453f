"""Everyone else on the node: clients, other supervisors, and other programs' control daemons."""

import fcntl
import os
import stat
import time
from binascii import crc32
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mpsd.control import identity, visible
from mpsd.control.identity import Identity, Sighting
from mpsd.errors import HostError
from mpsd.gpu.model import Gpu
from mpsd.gpu.simulation import simulated_node
from mpsd.host import files, procfs
from mpsd.host.cgroup import workload_of
from mpsd.host.child import ChildCall
from mpsd.nvidia import CONTROL_BINARY, CUDA_DEFAULT_PIPE_DIR
from mpsd.root.holds import Hold, read_holds
from mpsd.root.layout import Layout, owner_of
from mpsd.root.partitioning import being_partitioned, partitioning_file
from mpsd.spec import DaemonSpec
from mpsd.startup import file_watch
from mpsd.status import LostClient

_SCAN_TIMEOUT_S = 5.0
_SCAN_AGE_S = 0.5  # daemons that start together share one look


class HostNeighbours:
    """The real `mpsd.supervisor.ports.Neighbours`, where the methods are described.

    A supervisor reserves a GPU by a read lock on one byte of its PID namespace's file. Every root
    and every container with the host's PIDs has that same file, and the lock dies with its holder.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._node = simulated_node(os.environ)
        self._reserved: set[str] = set()
        self._peers: list[Sighting] = []
        self._peers_until = 0.0
        self._holds: tuple[Hold, ...] = ()
        self._sighted: dict[Identity | None, Sighting | None] = {}  # each costs a fork, once
        self._watch: file_watch.FileWatch | None = None
        self._fd = -1  # then only the other supervisor's daemon gives it away
        with suppress(OSError):
            self._fd = os.open("/proc/self/ns/pid", os.O_RDONLY)

    def who(self, pid: int) -> LostClient | None:
        found = procfs.stat(pid)
        if found is None or found.is_dead:
            return None
        return LostClient(pid, found.name, *workload_of(procfs.cgroups(pid)))

    def uid(self, pid: int) -> int | None:
        return procfs.uid(pid) if procfs.is_alive(pid) else None

    def reserve(self, uuids: Collection[str]) -> None:
        for uuid in self._reserved.symmetric_difference(uuids):
            with suppress(OSError, ValueError):
                action = fcntl.LOCK_SH | fcntl.LOCK_NB if uuid in uuids else fcntl.LOCK_UN
                fcntl.lockf(self._fd, action, 1, self._byte(uuid))
        self._reserved = set(uuids)

    def other_supervisor(self, uuid: str) -> str:
        pid = None
        with suppress(OSError, ValueError):
            pid = files.lock_holder(self._fd, readers_too=True, at=self._byte(uuid))
        who = f" (pid {pid})" if pid and procfs.uid(pid) in (0, os.geteuid()) else ""
        if time.monotonic() > self._peers_until:
            self._peers, self._peers_until = identity.peer_daemons(), time.monotonic() + _SCAN_AGE_S
        for seen in self._peers:
            if uuid in seen.uuids and (root := other_root(seen, self._layout)):
                return f"another mpsd{who}, on the root {root}"
        return who and f"another mpsd{who}"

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
            return f"{fault}; run `chmod o+x {directory}`"
        return ""

    async def foreign_daemons(
        self, ours: Mapping[int, DaemonSpec], gpus: Sequence[Gpu]
    ) -> dict[str, str]:
        suspects = {identity.identify(pid, ""): pid for pid in daemon_suspects(apart_from=ours)}
        self._sighted = {who: seen for who, seen in self._sighted.items() if who in suspects}
        if new := {who: pid for who, pid in suspects.items() if who not in self._sighted}:
            with suppress(HostError):
                self._sighted |= await ChildCall(
                    lambda: {who: identity.sight(pid) for who, pid in new.items()},
                    what="the search for other control daemons",
                    timeout_s=_SCAN_TIMEOUT_S,
                    fix="look for processes in state D",
                ).wait()
        return {
            spec.name: (
                f"pid {seen.identity.pid} is a control daemon on another pipe directory, "
                f"{seen.identity.pipe_dir or CUDA_DEFAULT_PIPE_DIR}, and its servers compete for "
                "the same GPUs; stop it once its jobs are done"
            )
            for seen in filter(None, self._sighted.values())
            for spec in ours.values()
            if not visible.devices_seen(seen.uuids, gpus).isdisjoint(spec.uuids)
        }

    def _byte(self, uuid: str) -> int:
        return crc32(os.fsencode(self._node)) << 30 ^ crc32(os.fsencode(uuid))


def other_root(daemon: Sighting, layout: Layout) -> Path | None:
    """The root of the mpsd that started this daemon, unless that is our own."""
    owner = owner_of(daemon.identity.pipe_dir)
    if owner is None or daemon.has_at(owner.root, layout.root):
        return None
    its_files = Layout(Path(f"/proc/{daemon.identity.pid}/root/{owner.root}"))
    return owner.root if os.path.exists(its_files.instance_lock) else None


def daemon_suspects(apart_from: Collection[int] = ()) -> list[int]:
    """Processes with a control daemon's name that are not the child of another: no server."""
    parents = {
        pid: found.parent
        for pid in procfs.named(CONTROL_BINARY)
        if (found := procfs.stat(pid)) and not found.is_dead
    }
    ours = os.getpid()  # our children are our daemons and front ends
    others = (pid for pid, parent in parents.items() if parent != ours and parent not in parents)
    return [pid for pid in others if pid not in apart_from]


def closed_directories(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Those on the way to these that other users cannot enter, and what follows from that."""
    steps = {"/"}  # as text, since pathlib's cost shows in an idle supervisor's
    ends = [end for path in paths for end in (str(path), os.path.realpath(path))]
    while ends:
        if (end := ends.pop()) and end not in steps:
            steps.add(end)
            ends.append(os.path.dirname(end))
    for directory in sorted(steps):
        with suppress(OSError):
            mode = os.lstat(directory).st_mode
            if stat.S_ISDIR(mode) and not mode & stat.S_IXOTH:
                yield (
                    Path(directory),
                    f"other users cannot enter {directory} (mode {stat.S_IMODE(mode):04o}), so "
                    "their servers cannot start, or their jobs run without MPS",
                )
