"""When the device plugin must look again. Pure: the time is passed in.

The plugin knows what it saw when it last looked, which it does at its start and on SIGHUP. A
signal makes it withdraw for a moment and forget which GPUs were unhealthy, so it gets one only
if what it saw may differ from what it would see now.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from mpsd.status import UNREPORTED_OUTAGE_S, Phase, State, Status

GRACE_S = UNREPORTED_OUTAGE_S
LOOK_S = 1.0  # how long after its start, or a signal, the plugin may still be looking


class View(NamedTuple):
    """What a plugin that looks now will find."""

    config: str  # stands for all in the config that it acts on, the replicas included
    serving: dict[str, tuple[str, ...]]  # the GPUs of each resource whose daemon is verified


class Policy:
    def __init__(self, told: View | None) -> None:
        """`told` is what an earlier supervisor last told the plugin."""
        self.told = told
        self.view: View | None = None
        self._had_daemons = bool(told and told.serving)
        self._changed_at = -inf
        self._down_since: float | None = None
        self._signalled_at = -inf
        self._doubt_from: float | None = None  # who started since then may not know `told`

    def observe(
        self, status: Status, config: str, now: float, is_alive: Callable[[int], bool]
    ) -> None:
        planned = [d for d in status.daemons if d.planned and status.phase is not Phase.STOPPED]
        self._had_daemons |= bool(status.daemons)
        if self._has_nothing_to_say(status):
            self.view = None
            return
        if status.turning_off:
            return  # the shares still work, and whole GPUs do not yet
        ready = [d for d in planned if d.state is State.READY]
        if len(ready) == len(planned):
            self._down_since = None
        elif self._down_since is None:
            self._down_since = now
            # A death is known at once. A hang took probes to find, and so began a while ago.
            failing = (d for d in planned if d.state not in (State.READY, State.DRAINING))
            if any(d.pid and is_alive(d.pid) for d in failing):
                self._doubt_from = -inf
        view = View(config, {d.key: d.limits.uuids if d.limits else () for d in ready})
        if self.view is None and not all(d.adopted for d in planned):
            self._doubt_from = -inf  # nobody knows since when the daemon has been missing
        elif self.view not in (None, view) and self._doubt_from is None:
            self._doubt_from = -inf if now < self._signalled_at + LOOK_S else now - LOOK_S
        if view != self.view:
            self.view, self._changed_at = view, now

    @property
    def due_at(self) -> float:
        """When to look for plugins that are behind. Infinite if none can be."""
        if self.view is None or (self.view == self.told and self._doubt_from is None):
            return inf
        return self._changed_at if self._down_since is None else self._down_since + GRACE_S

    def is_behind(self, started_at: float, would_see: View) -> bool:
        """`would_see` is `view`, but for the config, since the file may have moved on."""
        if would_see != self.told:
            return True
        return self._doubt_from is not None and self._doubt_from <= started_at <= self._changed_at

    def signalled(self, now: float) -> None:
        self._signalled_at = now

    def caught_up(self, seen: View, *, but_from: float | None = None) -> None:
        """Every plugin knows `seen`, but those that started at `but_from` or later."""
        self.told, self._doubt_from = seen, but_from

    def _has_nothing_to_say(self, status: Status) -> bool:
        if status.phase is Phase.STOPPED:
            return not self._had_daemons  # such as after a refused first config
        # In these the daemons may well answer, although mpsd does not vouch for them.
        adopting = any(d.adopted and d.state is State.STARTING for d in status.daemons)
        in_between = not status.phase.serves
        return in_between or (adopting and self.view is None)
