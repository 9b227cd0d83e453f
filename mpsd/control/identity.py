"""Telling which processes are a pipe directory's daemon and servers.

Reading the command line or the environment of a process that is stuck in the driver can block for
ever. So those are read only of our own user's control daemons, which never open a GPU.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mpsd.control.binary import MULTI_USER_FLAG
from mpsd.control.simulation import simulated_node
from mpsd.gpu import visible
from mpsd.gpu.model import Gpu
from mpsd.gpu.visible import are_uuids as are_uuids
from mpsd.host import files, procfs
from mpsd.nvidia import CONTROL_BINARY, CUDA_DEFAULT_PIPE_DIR, PIPE_VARIABLE, SERVER_BINARY
from mpsd.root.layout import Layout, ResourceLayout, owner_of
from mpsd.spec import DaemonSpec, GpuShare


class Identity(NamedTuple):
    """Enough to find a daemon again, and its servers after it has died."""

    pid: int
    start_ticks: int
    session: int
    pipe_dir: str  # as its environment spells it


class Sighting(NamedTuple):
    """A control daemon, as /proc describes it."""

    identity: Identity
    uuids: tuple[str, ...]  # empty if it sees every GPU, as one started by NVIDIA's program does
    multi_user: bool

    @property
    def names_its_gpus(self) -> bool:
        return are_uuids(self.uuids)

    def may_be_adopted_late(self, name: str, owners: Mapping[str, str]) -> bool:
        """By a supervisor that has given out GPUs already, to the `owners` by UUID."""
        return self.names_its_gpus and all(owners.get(uuid, name) == name for uuid in self.uuids)

    def may_use(self, uuids: Iterable[str], gpus: Sequence[Gpu]) -> bool | None:
        """Whether it sees any of these devices. None if we may not look into the process."""
        if not (self.uuids or self.identity.pipe_dir or procfs.executable(self.identity.pid)):
            return None
        return not visible.devices_seen(self.uuids, gpus).isdisjoint(uuids)

    @property
    def pipe_dir(self) -> str:
        return self.identity.pipe_dir or CUDA_DEFAULT_PIPE_DIR

    def has_at(self, path: str | Path, ours: Path) -> bool:
        """Whether that path, as the daemon sees it, is this file of ours."""
        try:
            return os.path.samefile(f"/proc/{self.identity.pid}/root/{path}", ours)
        except OSError:
            return False


def identify(pid: int, pipe_dir: str) -> Identity | None:
    found = procfs.stat(pid)
    return Identity(pid, found.start_ticks, found.session, pipe_dir) if found else None


def is_running(process: Identity) -> bool:
    return procfs.is_running(process.pid, process.start_ticks)


def sight(pid: int, program: str = CONTROL_BINARY) -> Sighting | None:
    """If it is a control daemon, and not a front end or another simulated node's. May block."""
    environment, words = procfs.environment(pid), procfs.command_line(pid)
    identity = identify(pid, environment.get(PIPE_VARIABLE, ""))
    if identity is None or {"-d", "-f"}.isdisjoint(words):
        return None
    if simulated_node(environment) not in ("", simulated_node(os.environ)):
        return None
    if not procfs.runs_program(pid, program, CONTROL_BINARY):
        return None
    return Sighting(identity, visible.words_of(environment), is_multi_user(words))


def is_multi_user(command_line: Iterable[str]) -> bool:
    return not {MULTI_USER_FLAG, "-M"}.isdisjoint(command_line)


def own_lock_holder(paths: ResourceLayout, program: str = CONTROL_BINARY) -> Sighting | None:
    """The holder of `control_lock`, if it is the control binary run by our peer on this directory.

    A pod can take the lock, and can give itself any name, but it cannot pass for our peer.
    """
    pid = files.lock_holder_at(paths.control_lock)
    seen = sight(pid, program) if pid and _is_peer_named(pid, program, CONTROL_BINARY) else None
    if seen is None or not seen.has_at(seen.identity.pipe_dir, paths.pipe_dir):
        return None
    owner = owner_of(seen.identity.pipe_dir)
    return None if owner and Path(owner.name).name != paths.base.name else seen  # through a link


def lock_holders(layout: Layout) -> dict[str, int]:
    """By name, the running daemons, whoever started them. 0 is one in another PID namespace."""
    holders = {
        resource: files.lock_holder_at(layout.of(resource).control_lock)
        for resource in layout.resources_on_disk()
    }
    return {resource: pid for resource, pid in holders.items() if pid is not None}


def peer_daemons() -> list[Sighting]:
    """Our user's control daemons with sessions of their own, as all that an mpsd starts have."""
    leaders = (pid for pid in procfs.session_leaders() if _is_peer_named(pid, CONTROL_BINARY))
    return [seen for pid in leaders if (seen := sight(pid))]


def unreachable_daemons(layout: Layout) -> dict[str, Sighting]:
    """By name: those that were started under this root, and whose files have been deleted."""
    found = {}
    for seen in peer_daemons():
        owner = owner_of(seen.identity.pipe_dir)
        if owner and owner.root == layout.root:
            theirs = Path(f"/proc/{seen.identity.pid}/root/{owner.root}")
            # In another container the same path may be another root, with its own files.
            ours = seen.has_at(owner.root, layout.root) or not theirs.exists()
            lock = layout.of(owner.name).control_lock
            if ours and files.lock_holder_at(lock) != seen.identity.pid:
                found[owner.name] = seen
    return found


def other_root(daemon: Sighting, layout: Layout | None) -> Path | None:
    """The root of the mpsd that started this daemon, unless that is our own."""
    owner = owner_of(daemon.identity.pipe_dir)
    if owner is None or (layout and daemon.has_at(owner.root, layout.root)):
        return None
    its_files = Layout(Path(f"/proc/{daemon.identity.pid}/root/{owner.root}"))
    return owner.root if os.path.exists(its_files.instance_lock) else None


def dead_daemon_of(pid: int, paths: ResourceLayout) -> Identity | None:
    """The daemon that left this process behind, if it is an orphaned server of this directory."""
    server = procfs.stat(pid)
    if server is None or not _is_server(pid, server) or not _is_orphan(server):
        return None
    logs = f"{os.path.realpath(paths.log_dir)}/"
    if procfs.in_our_namespace(pid) and any(p.startswith(logs) for p in procfs.open_paths(pid)):
        return Identity(server.session, 0, server.session, str(paths.pipe_dir))
    return None


def orphans_before(
    wanted: DaemonSpec, gpus: Sequence[Gpu], daemon_of: Callable[[int], Identity | None]
) -> Iterator[tuple[int, Identity, DaemonSpec]]:
    """Each server that `daemon_of` calls orphaned, its daemon, and where its clients may be."""
    for pid in {job.pid for gpu in gpus for job in gpu.processes or ()}:
        if daemon := daemon_of(pid):
            held = (gpu for gpu in gpus if pid in [job.pid for job in gpu.processes or ()])
            shares = tuple(GpuShare(gpu.index, gpu.uuid, None) for gpu in held)
            yield pid, daemon, wanted if wanted.device_name else wanted._replace(gpus=shares)


def servers_of(daemon: Identity) -> list[Identity]:
    """Its live MPS servers. They keep its session id, whether or not it is alive."""
    holder = procfs.stat(daemon.pid)
    if holder and holder.start_ticks != daemon.start_ticks and not holder.is_dead:
        return []  # the number is used again, which it is only once its session is empty
    servers = []
    for pid in procfs.session_members(daemon.session):
        found = procfs.stat(pid)
        if found is None or pid == daemon.pid or not _is_server(pid, found):
            continue
        if found.parent == daemon.pid or _is_orphan(found):
            servers.append(Identity(pid, found.start_ticks, found.session, daemon.pipe_dir))
    return servers


def _is_peer_named(pid: int, *programs: str) -> bool:
    found = procfs.stat(pid)
    return bool(found and any(map(found.is_named, programs)) and procfs.is_peer(pid))


def _is_server(pid: int, found: procfs.ProcessStat) -> bool:
    """The kernel cuts the names of both of NVIDIA's programs to the same."""
    named = found.is_named(SERVER_BINARY) and not found.is_dead
    return named and procfs.executable(pid) != CONTROL_BINARY


def _is_orphan(server: procfs.ProcessStat) -> bool:
    parent = procfs.stat(server.parent)
    return server.parent == 1 or not (parent and parent.is_named(CONTROL_BINARY))
