"""What the supervisor needs of the world. The tests in virtual time bring their own."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import anyio

from mpsd import keep_released_names
from mpsd.config.model import Config
from mpsd.control.commands import Reading
from mpsd.control.cuda import CudaResult
from mpsd.control.identity import Identity, Sighting
from mpsd.control.log import LogNews
from mpsd.gpu.driver import DRIVER_TIMEOUT_S
from mpsd.gpu.model import ComputeMode, Gpu, Node
from mpsd.plan import Plan
from mpsd.root.holds import Hold
from mpsd.spec import MAX_TICK_S, PROBE_INTERVAL_S, STOP_TIMEOUT_S, DaemonSpec
from mpsd.status import Client, LostClient, Status
from mpsd.supervisor.state import SavedState

keep_released_names(__name__)


class Settings(NamedTuple):
    probe_interval_s: float = PROBE_INTERVAL_S
    tick_s: float = MAX_TICK_S  # how often the services are updated when nothing changes
    start_timeout_s: float = 30.0
    server_start_s: float = DRIVER_TIMEOUT_S  # a server initialises its GPUs, as NVML does
    drain_timeout_s: float | None = None
    stop_timeout_s: float = STOP_TIMEOUT_S
    exclusive: bool = True  # set EXCLUSIVE_PROCESS
    exit_when_idle: bool = True
    watch: bool = True  # reload when the config file changes
    always_survey: bool = False  # a service needs the GPUs even when MPS is off
    standalone: bool = False  # there may be holds, and daemons on slices
    flags: Status = Status(ready=False)  # what every status says of how it was started

    @property
    def stays_for_offers(self) -> bool:
        return self.standalone and not self.exit_when_idle

    def needs_driver(self, config: Config) -> bool:
        return config.wants_mps or (self.standalone and self.always_survey)


class Daemon(Protocol):
    """A running control daemon. The calls that ask it raise ControlError, and have deadlines."""

    identity: Identity
    started_at: float

    def exited(self) -> bool: ...
    async def wait(self) -> None: ...
    def describe_exit(self) -> str: ...
    def kill(self) -> None: ...
    def close(self) -> None: ...

    def resume(self) -> bool:
        """Continue it if it is stopped. True if it was."""

    def is_unchanged(self) -> bool:
        """Cheaply: whether it is alive, and its last reading surely still holds."""

    async def read(self, spec: DaemonSpec) -> Reading: ...

    async def apply(self, spec: DaemonSpec) -> Reading:
        """Set the limits, on its live servers too, and read them back."""

    async def is_starting(self, server: int, for_s: float) -> bool:
        """Whether this server has been starting for that long, and still is."""

    async def terminate(self, client: Client) -> str | None:
        """End its GPU work. Returns what the daemon said, unless that was a confirmation."""

    async def quit(self, grace_s: float) -> None: ...


class DaemonHost(Protocol):
    """One daemon's place on the host. Failures are HostError."""

    def prepare(self) -> None:
        """Check for the binary, and create and label the directories."""

    def spawn(self, spec: DaemonSpec) -> Daemon: ...

    def attach(self, recorded: Identity) -> Daemon | None:
        """That very process, if it is still running."""

    def own_lock_holder(self) -> Sighting | None: ...

    def dead_daemon_of(self, pid: int) -> Identity | None:
        """The daemon that left this process behind, if it is an orphaned server of this host."""

    async def stranger(self) -> str:
        """Who holds the pipe directory and answers there as a daemon; empty if nobody."""

    def servers(self, daemon: Identity) -> list[Identity]: ...
    async def end_server(self, server: Identity, grace_s: float) -> None: ...
    def describe(self, pid: int) -> str: ...
    def read_log(self, *, relay: bool = True) -> LogNews: ...

    async def try_client(self, server: int | None = None) -> CudaResult:
        """With `server`, as that one's user: any other would queue behind its clients."""


class Neighbours(Protocol):
    """Everyone else on the node. The defaults are for a node that has nobody else."""

    def who(self, pid: int) -> LostClient | None:
        """None if the process has ended."""
        return LostClient(pid)

    def uid(self, pid: int) -> int | None:
        return None

    def reserve(self, uuids: Collection[str]) -> None:
        """Let other supervisors know that we have these GPUs, and no others."""
        return

    def other_supervisor(self, uuid: str) -> str:
        """Who else has reserved this GPU, or has left a daemon on it."""
        return ""

    def holds(self) -> tuple[Hold, ...]:
        return ()

    def partitioning(self) -> tuple[str, ...]:
        """The GPUs that `mpsd mig apply` is changing."""
        return ()

    async def holds_touched(self) -> None:
        """Return when either of those two may have changed."""
        await anyio.sleep_forever()

    def closed_directory(self, name: str) -> str:
        """What keeps other users from that daemon's pipe directory, and the fix."""
        return ""

    async def foreign_daemons(
        self, ours: Mapping[int, DaemonSpec], gpus: Sequence[Gpu]
    ) -> dict[str, str]:
        """Which other program's daemon competes with each of ours, by name. `ours` is by pid."""
        return {}


class Alone(Neighbours):
    """The defaults."""


class AsyncDriver(Protocol):
    """`mpsd.gpu.driver.Driver`, with deadlines."""

    async def survey(self) -> Node: ...
    async def set_compute_modes(self, modes: Mapping[str, ComputeMode]) -> dict[str, str]: ...


class Draft(Protocol):
    """The config file at one moment. Two are equal if nobody touched it in between."""

    @property
    def digest(self) -> str: ...

    def parse(self) -> Config:
        """Raises ConfigError, also for a file that could not be read."""


class Source(Protocol):
    name: str

    def read(self) -> Draft: ...

    async def touched(self) -> None:
        """Return when the file may have changed."""

    def plan(self, config: Config, gpus: Sequence[Gpu], held: Mapping[str, str]) -> Plan:
        """See `mpsd.plan.make_plan`."""


class Store(Protocol):
    def load(self) -> SavedState: ...

    def save(self, state: SavedState) -> None:
        """Cheap when nothing has changed. Raises HostError."""
