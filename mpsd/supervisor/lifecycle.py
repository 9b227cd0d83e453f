"""A daemon's life, as one table. A pair that is not listed cannot happen."""

import time
from enum import StrEnum
from typing import NamedTuple

from mpsd.status import State


class Event(StrEnum):
    WANTED = "wanted"  # the plan asks for this daemon, or asks for it again
    UNWANTED = "unwanted"  # the plan has dropped it, or given it other GPUs, or mpsd is stopping
    HELD = "held"  # someone else has its GPUs or its pipe directory
    FREED = "freed"
    VERIFIED = "verified"  # it answered, and its limits read back
    OBSTRUCTED = "obstructed"  # it cannot take clients, and replacing it would harm or not help
    LOST = "lost"  # it died, or must be replaced, after a healthy stretch
    FAILED = "failed"  # a start failed, or it was lost too soon to start again at once
    DELAY_ELAPSED = "delay elapsed"
    DRAINED = "drained"


TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.STOPPED, Event.WANTED): State.STARTING,
    (State.STARTING, Event.VERIFIED): State.READY,
    (State.STARTING, Event.HELD): State.WAITING,
    (State.STARTING, Event.OBSTRUCTED): State.BLOCKED,
    (State.STARTING, Event.FAILED): State.BACKING_OFF,
    (State.STARTING, Event.LOST): State.STARTING,
    (State.STARTING, Event.UNWANTED): State.DRAINING,
    (State.WAITING, Event.HELD): State.WAITING,
    (State.WAITING, Event.FREED): State.STARTING,
    (State.WAITING, Event.FAILED): State.BACKING_OFF,
    (State.WAITING, Event.UNWANTED): State.DRAINING,
    (State.READY, Event.VERIFIED): State.READY,
    (State.READY, Event.OBSTRUCTED): State.BLOCKED,
    (State.READY, Event.LOST): State.STARTING,
    (State.READY, Event.FAILED): State.BACKING_OFF,
    (State.READY, Event.UNWANTED): State.DRAINING,
    (State.BLOCKED, Event.VERIFIED): State.READY,
    (State.BLOCKED, Event.OBSTRUCTED): State.BLOCKED,
    (State.BLOCKED, Event.LOST): State.STARTING,
    (State.BLOCKED, Event.FAILED): State.BACKING_OFF,
    (State.BLOCKED, Event.UNWANTED): State.DRAINING,
    (State.BACKING_OFF, Event.DELAY_ELAPSED): State.STARTING,
    (State.BACKING_OFF, Event.UNWANTED): State.DRAINING,
    (State.DRAINING, Event.HELD): State.DRAINING,
    (State.DRAINING, Event.WANTED): State.STARTING,
    (State.DRAINING, Event.DRAINED): State.STOPPED,
}


class Outcome(NamedTuple):
    """What a step found, and why. The reason becomes the status."""

    event: Event
    reason: str = ""


class Life:
    """Where one daemon is in the table, and since when. `now` is monotonic."""

    def __init__(self, now: float) -> None:
        self.state = State.STARTING
        self.reason = ""
        self.entered_at = now
        self.since = time.time()
        self.recovery_s: float | None = None
        self._down_at: float | None = None

    def move(self, outcome: Outcome, now: float) -> None:
        before = self.state
        self.state, self.reason = TRANSITIONS[before, outcome.event], outcome.reason
        if self.state is before:
            return
        self.entered_at, self.since = now, time.time()
        if self.state is State.DRAINING:
            self._down_at = None  # on purpose, so no outage
        elif before is State.READY:
            self._down_at = now
        elif self.state is State.READY and self._down_at is not None:
            self.recovery_s, self._down_at = now - self._down_at, None

    def backdate(self, entered_at: float | None) -> None:
        if entered_at is not None and entered_at < self.entered_at:
            self.entered_at, self.since = entered_at, self.since - (self.entered_at - entered_at)


def diagram() -> str:
    """The table as a Mermaid state diagram, without the events that change nothing."""
    lines = ["stateDiagram-v2", "    backing_off: backing-off", "    [*] --> starting"]
    for (state, event), target in TRANSITIONS.items():
        if target is not state:
            lines.append(f"    {state.name.lower()} --> {target.name.lower()}: {event}")
    return "\n".join(lines)
