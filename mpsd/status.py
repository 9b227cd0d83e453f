"""What the supervisor publishes. These fields are the keys of `mpsd status --json`.

Times are seconds since the epoch. A new field needs a default, so that old files still open.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from mpsd.errors import ConfigError, MpsdError
from mpsd.spec import DaemonSpec, Offer, title
from mpsd.text import count

POD, CONTAINER, JOB, PROCESS = "pod", "container", "job", "process"  # the kinds of workload
UNREPORTED_OUTAGE_S = 1.0  # the kubelet does not hear of a daemon that is back sooner
IDLE_REASON = "MPS is off"
PLUGIN_CONFIG_TOPIC = "plugin config"  # in `Status.notes` while --plugin-config is out of date


class State(StrEnum):
    """Where one daemon is in its life; see `mpsd.supervisor.lifecycle`."""

    WAITING = "waiting"
    STARTING = "starting"
    READY = "ready"
    BACKING_OFF = "backing-off"
    BLOCKED = "blocked"
    DRAINING = "draining"
    STOPPED = "stopped"


class Phase(StrEnum):
    """Where the supervisor itself is."""

    STARTING = "starting"  # it has no plan yet
    RUNNING = "running"
    IDLE = "idle"  # nothing is planned and nothing drains; true with or without a process
    STOPPING = "stopping"
    STOPPED = "stopped"
    DETACHED = "detached"  # it has left its daemons to the next supervisor

    @property
    def serves(self) -> bool:
        """Whether the offers of a status in this phase are current."""
        return self in (Phase.RUNNING, Phase.IDLE)

    @property
    def is_ending(self) -> bool:
        return not (self.serves or self is Phase.STARTING)


class Hazard(StrEnum):
    """The keys of `DaemonStatus.hazards`."""

    QUEUED_CLIENT = "queued-client"
    FOREIGN_DAEMON = "foreign-daemon"
    CLOSED_DIRECTORY = "closed-directory"


class ReloadResult(StrEnum):
    APPLIED = "applied"
    UNCHANGED = "unchanged"
    REFUSED = "refused"  # the config's fault; the last good plan stays
    FAILED = "failed"  # the host's fault; it is tried again

    @classmethod
    def of(cls, error: MpsdError) -> "ReloadResult":
        return cls.REFUSED if isinstance(error, ConfigError) else cls.FAILED

    @property
    def keeps_off(self) -> bool:
        """After a failure, whether "off" stays ready. If the host has failed, MPS is wanted."""
        return self is ReloadResult.REFUSED


class Reload(NamedTuple):
    """The outcome of reading the config, at start or later."""

    result: ReloadResult
    message: str
    read_at: float  # just before the file was opened
    digest: str  # of what was read, whether or not it was taken
    read_uptime: float | None = None  # `read_at` in seconds since the boot, which never step back
    applied_unasked: bool = False  # since the last SIGHUP, an edit was noticed and changed the plan

    @property
    def taken(self) -> bool:
        return self.result in (ReloadResult.APPLIED, ReloadResult.UNCHANGED)


class Client(NamedTuple):
    pid: int  # 0 when it is outside the daemon's PID namespace
    server: int
    old_limits: bool = False  # it connected before the limits last changed


def pod_or_container(pod_uid: str | None, container_id: str | None) -> tuple[str, ...]:
    """The kind and the name that a process goes by, for want of a better. Empty if neither."""
    if pod_uid:
        return POD, pod_uid
    return (CONTAINER, container_id[:12]) if container_id else ()  # as `docker ps` shows it


def pod_name(namespace: str | None, pod: str | None) -> str:
    """As it is shown, and as `mpsd evict --pod` takes it."""
    return f"{namespace}/{pod}"


class LostClient(NamedTuple):
    """A client whose GPU work has ended for good. Its process may well live on."""

    pid: int  # 0 when it is outside the daemon's PID namespace
    command: str | None = None  # chosen by the process
    pod_uid: str | None = None
    container_id: str | None = None
    start_ticks: int | None = None  # None if it had ended before it was first seen

    def lives(self, who: "Who") -> bool:
        """A hidden one is taken to. A process may change its name and cgroup, not its start."""
        now = who(self.pid) if self.pid else self
        is_older = self.start_ticks is None and self.command is not None  # as an older mpsd saved
        return now is not None and (is_older or now.start_ticks == self.start_ticks)

    def __str__(self) -> str:
        owner = " ".join(pod_or_container(self.pod_uid, self.container_id))
        details = ", ".join(filter(None, (self.command, owner)))
        return f"pid {self.pid or 'hidden'}" + (details and f" ({details})")


Who = Callable[[int], LostClient | None]  # the live process with that pid


class Loss(NamedTuple):
    at: float
    cause: str
    clients: tuple[LostClient, ...]

    def includes(self, pid: int, who: Who) -> bool:
        """Such a process may run on, and the driver may list it, but it holds nothing."""
        return any(each.pid == pid and each.lives(who) for each in self.clients)

    def __str__(self) -> str:
        return (
            f"{count(len(self.clients), 'job')} lost, because {self.cause}: "
            f"{', '.join(map(str, self.clients))}; CUDA fails in those processes until they restart"
        )


class DaemonStatus(NamedTuple):
    resource: str
    state: State
    reason: str = ""
    pid: int | None = None
    restarts: int = 0
    clients: tuple[Client, ...] = ()
    planned: bool = True  # False for a daemon that only drains
    since: float = 0.0  # when it entered this state
    started_at: float | None = None
    adopted: bool = False  # the process was running before this supervisor
    limits: DaemonSpec | None = None  # as last read back from the daemon
    degraded: bool = False
    degraded_reason: str = ""
    servers: tuple[int, ...] = ()
    server_exits: int = 0  # failures in the daemon's log, which a pod can forge
    recovery_s: float | None = None  # the length of the last outage
    limits_pending: bool = False  # it is ready, but the plan's newest limits are not yet set
    last_loss: Loss | None = None  # the last time that a fault ended clients' GPU work
    lost_clients: int = 0  # in all
    hazards: dict[str, str] = {}  # by kind: what fails some clients only  # noqa: RUF012
    name: str = ""  # unique, and its directory under the root; earlier releases leave it out
    device: str = ""  # as in "GPU 2", for the daemon of one device
    awaits_holds: bool = False  # it waits, as planned, for the pods of an earlier config
    awaits_jobs: bool = False  # its drain waits for clients, listed or not, or for holds
    earlier_limits: DaemonSpec | None = None  # what a client with `old_limits` has, if known

    @property
    def key(self) -> str:
        return self.name or self.resource

    @property
    def multi_user(self) -> bool:
        return bool(self.limits and self.limits.multi_user)

    @property
    def title(self) -> str:
        return title(self.resource, self.device)

    def lacks(self, uuid: str) -> bool:
        """Whether its limits have been read back, and without that device."""
        return self.limits is not None and uuid not in self.limits.uuids

    @property
    def why_not_serving(self) -> str:
        if self.state is not State.READY:
            return self.condition
        return f"the limits of {self.title} are being changed" if self.limits_pending else ""

    @property
    def condition(self) -> str:
        return f"{self.title} is {self.state}" + (self.reason and f": {self.reason}")


class HolderStatus(NamedTuple):
    """`mpsd hold`. It has no pid and no version while it does not answer."""

    pid: int | None = None
    version: str = ""
    out_of_date: bool = False  # its version is not the supervisor's
    idle: bool = False  # no daemon has a client and no workload an MPS share: it can be replaced


class Xid(NamedTuple):
    at: float
    uuid: str  # of the GPU, or of the slice if it concerns one
    code: int
    fatal: bool


class Status(NamedTuple):
    ready: bool
    daemons: tuple[DaemonStatus, ...] = ()
    phase: Phase = Phase.STARTING
    reason: str = ""  # one line on the whole node
    pid: int | None = None
    config_file: str = ""
    config_digest: str = ""  # of the config in force, limits included; empty between two
    last_reload: Reload | None = None
    reloads: dict[str, int] = {}  # by ReloadResult  # noqa: RUF012 (never mutated)
    warnings: tuple[str, ...] = ()
    notes: dict[str, str] = {}  # by topic, from services  # noqa: RUF012 (never mutated)
    driver_version: str = ""  # empty until the driver has been asked
    config_name: str | None = None
    offers: tuple[Offer, ...] = ()
    # The supervisor's flags that bear on a plan.
    standalone: bool = False
    mig_strategy: str | None = None
    partitioning: tuple[str, ...] = ()  # the GPUs that it has left to `mpsd mig apply`
    holder: HolderStatus | None = None  # with --holder
    xids: tuple[Xid, ...] = ()  # with --watch-xids: the latest since mpsd started, oldest first
    watch_xids: bool = False  # then it heeds `mpsd mig apply` also without --standalone
    stays_for_offers: bool = False  # it is due even with MPS off, to watch its other devices
    keeps_compute_modes: bool = False  # --compute-mode keep
    warm_server: int | None = None  # its uid
    held: dict[str, str] = {}  # by UUID, each shared device's resource  # noqa: RUF012
    expired_holds: tuple[str, ...] = ()  # by `Hold.key`: those past --drain-timeout
    config_must_exist: bool = False  # it was given --config-file, or has seen the default
    root_from_config: bool = False  # it was not given --root
    announced_digest: str = ""  # of the config that labels may describe
    turning_off: bool = False  # nothing is planned, but the GPUs are not yet free

    @property
    def needs_supervisor(self) -> bool:
        """Whether it stops being true when its writer ends."""
        return self.phase is not Phase.IDLE or self.stays_for_offers

    @property
    def is_off(self) -> bool:
        return self.phase is Phase.IDLE and self.ready

    @property
    def is_served(self) -> bool:
        """A supervisor is alive, and neither starting nor leaving."""
        return self.pid is not None and self.phase.serves

    def daemons_of(self, resource: str) -> tuple[DaemonStatus, ...]:
        """Those behind a resource or a tier, and those that still drain under its name."""
        names = {
            s.daemon for offer in self.offers if offer.resource == resource for s in offer.devices
        }
        return tuple(d for d in self.daemons if d.key in names or resource in (d.resource, d.key))

    def in_force(self, digest: str | None) -> bool:
        """Whether every daemon has the limits of the config with this digest."""
        return self.config_digest == digest

    def has_read(self, digest: str) -> bool:
        """Whether the config that it last read, and took or not, has this digest."""
        return self.last_reload is not None and self.last_reload.digest == digest

    def is_ready_with(self, digest: str) -> bool:
        return self.ready and self.in_force(digest)
