"""Handing the status to the announcers, in order, so that none of them can stop the rest."""

import logging
from collections.abc import Callable, Mapping

import anyio

from mpsd.errors import HostError
from mpsd.status import DaemonStatus, State, Status
from mpsd.supervisor.ports import Announcer
from mpsd.supervisor.timing import Bell

RETRY_S = 0.5

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self) -> None:
        self.announcers: Mapping[str, Announcer] = {}
        self.notes: dict[str, str] = {}
        self.bell = Bell()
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
            log.warning("%s: %s", topic, text)
        self.bell.ring()

    def attempt(self, topic: str, action: Callable[[], None]) -> None:
        """Do something that is done again on every call, keeping a note while it fails."""
        try:
            action()
        except (OSError, HostError) as error:
            self._failing[topic] = anyio.current_time()
            self.note(topic, f"{error}; mpsd keeps trying")
        else:
            # Not at once: dropping the note is itself news, whose publication may fail in turn.
            if topic in self._failing and anyio.current_time() >= self._failing[topic] + RETRY_S:
                del self._failing[topic]
                self.note(topic, None)

    def publish(self, status: Status) -> None:
        for topic, announcer in self.announcers.items():
            self.attempt(topic, lambda: announcer.announce(status))  # noqa: B023 (called at once)


def headline(daemons: tuple[DaemonStatus, ...]) -> str:
    """One line on a node's daemons: the first that is not well, or else that all are."""
    for daemon in sorted(daemons, key=lambda daemon: not daemon.planned):
        if daemon.state is not State.READY:
            return f"{daemon.resource} is {daemon.state}" + (daemon.reason and f": {daemon.reason}")
    for daemon in daemons:
        if daemon.degraded:
            return f"{daemon.resource} is ready but degraded: {daemon.degraded_reason}"
    names = ", ".join(daemon.resource for daemon in daemons[:3])
    return f"serving {names}" + (f" and {len(daemons) - 3} more" if len(daemons) > 3 else "")
