"""What runs beside the supervisor, and how it hears of the node."""

import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

from mpsd.errors import HostError
from mpsd.spec import DaemonSpec
from mpsd.startup import logging
from mpsd.status import LostClient, Status

if TYPE_CHECKING:
    from mpsd.config.model import Config
    from mpsd.gpu.model import Gpu, Node
    from mpsd.root.holds import Hold
else:  # quoted in a named tuple, they would cost every command the start of Python's compiler
    Config = Gpu = Hold = Node = object

RETRY_S = 0.5


class IncidentKind(StrEnum):
    DAEMON_LOST = "daemon-lost"
    SERVER_LOST = "server-lost"
    FAULT = "fault"
    XID = "xid"
    OVERRUN = "overrun"
    EVICTION = "eviction"


class Mishap(NamedTuple):
    """What the supervisor has seen befall a daemon, and who was connected."""

    at: float
    kind: IncidentKind
    daemon: DaemonSpec
    detail: str
    clients: tuple[LostClient, ...] = ()


class Snapshot(NamedTuple):
    """The node at one moment."""

    status: Status
    config: Config | None = None  # the last that was taken, and may be announced
    config_digest: str = ""  # of `config`; the status has it only once the limits are in force
    node: Node | None = None  # the driver's latest answer
    holds: tuple[Hold, ...] = ()
    mishaps: tuple[Mishap, ...] = ()  # since the last snapshot
    gpus: tuple[Gpu, ...] = ()  # lost ones included


class Service(Protocol):
    def update(self, snapshot: Snapshot) -> None:
        """On every change, and again on every tick: so it must be quick, and must not block.

        An OSError or HostError is logged once, shown in `Status.notes`, and tried again.
        """

    async def run(self) -> None:
        """A task that lives for as long as the supervisor does."""
        return

    async def finish(self) -> None:
        """After the last update."""
        return


class Feedback(Protocol):
    """What a service may ask of the supervisor."""

    def hold_probes(self, seconds: float) -> None:
        """Leave the daemons' single front end to someone else for a moment."""

    def note(self, topic: str, text: str | None) -> None:
        """Set or clear a line of `Status.notes`. A new line is also logged."""

    def gpu_error(self, uuid: str, text: str | None) -> None:
        """Set or clear why the shares of a GPU or a slice are not healthy."""


class Publisher:
    """Updates the services in order, so that none of them can stop the rest."""

    def __init__(
        self,
        on_note: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.services: Mapping[str, Service] = {}
        self.notes: dict[str, str] = {}
        self._on_note, self._clock = on_note, clock
        self._failing: dict[str, float] = {}  # when each topic last failed

    @property
    def failing(self) -> bool:
        return bool(self._failing)

    def note(self, topic: str, text: str | None) -> None:
        if (text or None) == self.notes.get(topic):
            return
        self.notes = {name: line for name, line in self.notes.items() if name != topic}
        if text:
            self.notes[topic] = text
            logging.getLogger(__name__).warning("%s: %s", topic, text)
        self._on_note()

    def attempt(self, topic: str, action: Callable[[], None]) -> None:
        """Do something that is done again on every call, keeping a note while it fails."""
        try:
            action()
        except (OSError, HostError) as error:
            self._failing[topic] = self._clock()
            self.note(topic, f"{error}; mpsd keeps trying")
        else:
            # Not at once: dropping the note is itself news, whose publication may fail in turn.
            if topic in self._failing and self._clock() >= self._failing[topic] + RETRY_S:
                del self._failing[topic]
                self.note(topic, None)

    def publish(self, snapshot: Snapshot) -> None:
        for topic, service in self.services.items():
            self.attempt(topic, partial(service.update, snapshot))
