"""What every check starts from, gathered once."""

from pathlib import Path
from typing import NamedTuple

from mpsd.config.model import Config
from mpsd.control import identity
from mpsd.doctor.finding import shell
from mpsd.gpu.model import Gpu, Node
from mpsd.host import procfs
from mpsd.nvidia import PIPE_VARIABLE
from mpsd.plan import Plan
from mpsd.root.layout import Layout
from mpsd.spec import Share
from mpsd.status import DaemonStatus, Status
from mpsd.stock_plugin.process import Plugin


class DoctorOptions(NamedTuple):
    """The flags that `mpsd run` has too, and the doctor's own."""

    config_file: Path
    standalone: bool
    control_binary: Path | None
    selinux_label: str | None
    plugin: Plugin
    client: bool
    timeout_s: float
    plan_flags: tuple[object, ...] = ()  # for a `plan` or a `run` that it suggests
    saved_as: Path | None = None  # what advice calls a piped config


class NodeFacts(NamedTuple):
    settings: DoctorOptions
    layout: Layout
    status: Status
    config: Config | None
    node: Node | None
    plan: Plan | None
    config_error: str  # from reading it, or from planning
    driver_error: str

    @property
    def supervised(self) -> bool:
        return self.status.pid is not None

    @property
    def wants_mps(self) -> bool:
        return bool((self.config and self.config.wants_mps) or self.resources)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.node.gpus if self.node else ()

    @property
    def driver_version(self) -> str:
        return self.node.driver_version if self.node else self.status.driver_version

    @property
    def resources(self) -> list[str]:
        """The names of the daemons that run, or should. A live supervisor knows its plan best."""
        names = {daemon.key for daemon in self.status.daemons}
        if not self.supervised:
            names = {daemon.name for daemon in self.plan.daemons} if self.plan else set()
        return sorted(names | self.daemon_pids().keys())

    @property
    def shares(self) -> list[Share]:
        offers = self.status.offers if self.supervised else self.plan.offers if self.plan else ()
        return [share for offer in offers for share in offer.devices]

    def daemon_pids(self) -> dict[str, int]:
        return identity.lock_holders(self.layout)

    def published(self, resource: str) -> DaemonStatus | None:
        daemons = self.status.daemons if self.supervised else ()
        return next((daemon for daemon in daemons if daemon.key == resource), None)

    def is_multi_user(self, resource: str) -> bool:
        return identity.is_multi_user(procfs.command_line(self.daemon_pids().get(resource, 0)))

    def server_uids(self, resource: str, min_age_s: float = 0.0) -> set[int]:
        """The users of the resource's live MPS servers."""
        pid = self.daemon_pids().get(resource, 0)
        pipe_dir = procfs.environment(pid).get(PIPE_VARIABLE, "")
        daemon = identity.identify(pid, pipe_dir)
        stats = {s.pid: procfs.stat(s.pid) for s in identity.servers_of(daemon)} if daemon else {}
        uids = (procfs.uid(pid) for pid, stat in stats.items() if stat and stat.age_s >= min_age_s)
        return {uid for uid in uids if uid is not None}

    def mpsd(self, *words: object) -> str:
        """An mpsd command for this root, whatever the environment or a config would choose."""
        return shell("mpsd", *words, "--root", self.layout.root)
