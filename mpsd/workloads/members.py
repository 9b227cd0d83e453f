"""Each client process: which one it is, whose it is, and the limits that it was given."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from mpsd import codec
from mpsd.host import cgroup, files, procfs
from mpsd.host.cgroup import Cgroup
from mpsd.root.layout import Layout, root_error
from mpsd.spec import DaemonSpec
from mpsd.status import Client, DaemonStatus, LostClient
from mpsd.workloads.pods import PodName


class Member(NamedTuple):
    client: Client
    daemon: str
    resource: str
    start_ticks: int | None = None  # None if it had ended before it was first seen
    command: str | None = None
    uid: int | None = None
    cgroup: Cgroup = Cgroup()
    nested: tuple[Cgroup, ...] = ()  # every container that it is in, the outermost first
    job: str | None = None
    name: PodName | None = None
    given: DaemonSpec | None = None  # its daemon's limits when it connected, if they are known

    @property
    def pid(self) -> int:
        return self.client.pid

    @property
    def is_running(self) -> bool:
        return procfs.is_running(self.pid, self.start_ticks)

    @classmethod
    def lost(cls, client: LostClient, daemon: DaemonSpec) -> "Member":
        """One that came and went between two publications."""
        bare = cls(Client(client.pid, 0), daemon.name, daemon.resource, command=client.command)
        return bare._replace(cgroup=Cgroup(client.pod_uid, client.container_id))


class _Saved(NamedTuple):
    boot_id: str
    members: tuple[Member, ...]


class Members:
    """A pid is tied to its process when it is first listed, and for as long as it stays listed.

    A child can keep a dead client's connection open, and so its pid in the daemon's list, while
    the kernel gives that pid to a stranger. They are saved, so the next mpsd knows as much.
    """

    def __init__(self, layout: Layout) -> None:
        self._path = layout.own_dir / "clients.json"
        self._listed: dict[tuple[str, int], Member] = {}
        self._inherited: dict[tuple[str, int], Member] = {}  # until their daemon has been asked
        self._unsaved = False
        with suppress(OSError, ValueError):
            saved = codec.unpack(_Saved, self._path.read_bytes())
            if saved.boot_id == procfs.boot_id():
                self._inherited = {(each.daemon, each.pid): each for each in saved.members}

    def __iter__(self) -> Iterator[Member]:
        return iter(self._listed.values())

    def __len__(self) -> int:
        return len(self._listed)

    def get(self, daemon: str, pid: int) -> Member | None:
        return self._listed.get((daemon, pid)) or self._inherited.get((daemon, pid))

    def follow(self, daemons: tuple[DaemonStatus, ...]) -> bool:
        """True if anything has changed. It reads only those files of /proc that never block."""
        listed = {}
        for daemon in daemons:
            for client in (client for client in daemon.clients if client.pid):
                member = self.get(daemon.key, client.pid)
                if member is None or member.client.server != client.server:
                    member = self._meet(client, daemon)
                elif (member.client, member.resource) != (client, daemon.resource):
                    member = member._replace(client=client, resource=daemon.resource)
                listed[daemon.key, client.pid] = member
        unasked = {daemon.key for daemon in daemons if not daemon.servers}
        kept = {key: each for key, each in self._inherited.items() if key[0] in unasked}
        changed = listed != self._listed or len(kept) != len(self._inherited)
        self._listed, self._inherited = listed, kept
        self._unsaved |= changed
        return changed

    def unnamed(self) -> set[Cgroup]:
        wanting = (each for each in self if not (each.name and each.name.container))
        return {cgroup for each in wanting for cgroup in each.nested if cgroup.pod_uid}

    def name(self, names: Mapping[Cgroup, PodName]) -> None:
        """The outermost pod that the kubelet knows counts: a pod names what is below its cgroup."""
        for key, member in self._listed.items():
            known = next((each for each in member.nested if each in names), None)
            if known and not (member.name and member.name.container):
                self._listed[key] = member._replace(cgroup=known, name=names[known])
                self._unsaved |= self._listed[key] != member

    def save(self) -> None:
        if not self._unsaved:
            return
        try:
            if members := (*self, *self._inherited.values()):
                files.write_atomically(self._path, codec.pack(_Saved(procfs.boot_id(), members)))
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            raise root_error(f"write {self._path}", error) from None
        self._unsaved = False

    def _meet(self, client: Client, daemon: DaemonStatus) -> Member:
        given = daemon.earlier_limits if client.old_limits else daemon.limits
        member = Member(client, daemon.key, daemon.resource, given=given)
        if (found := procfs.stat(client.pid)) is None:
            return member
        cgroups = procfs.cgroups(client.pid)
        return member._replace(
            start_ticks=found.start_ticks,
            command=found.name,
            uid=procfs.uid(client.pid),
            cgroup=cgroup.workload_of(cgroups),
            nested=cgroup.nested_in(cgroups),
            job=cgroup.slurm_job_of(cgroups),
        )
