"""The task that keeps one resource's daemon in step with the plan.

Each state has a step, which waits or acts and returns an event; `lifecycle` says where that
leads. What is wanted is kept apart from what is true, and compared before every step.
"""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import anyio

from mpsd.control.commands import BusyError, SilentError
from mpsd.errors import HostError
from mpsd.spec import DaemonSpec
from mpsd.status import DaemonStatus, State
from mpsd.supervisor import obstacles
from mpsd.supervisor.hardware import Hardware
from mpsd.supervisor.health import Health
from mpsd.supervisor.lifecycle import TRANSITIONS, Event, Outcome
from mpsd.supervisor.ports import Daemon, Settings, Site
from mpsd.supervisor.state import DaemonRecord
from mpsd.supervisor.tenure import Tenure
from mpsd.supervisor.timing import Backoff, Bell, first_of

STABLE_S = 1.0  # a daemon that was ready for this long is restarted at once
_END_GRACE_S = 4.0
_LEVELS = {
    Event.LOST: logging.WARNING,
    Event.OBSTRUCTED: logging.ERROR,
    Event.FAILED: logging.ERROR,
}

log = logging.getLogger(__name__)


class Owner(Protocol):
    settings: Settings
    hardware: Hardware
    probes_held_until: float

    def changed(self, *, urgent: bool = False) -> None:
        """Publish soon, or before returning if it is urgent."""

    def release(self, resource: str) -> None:
        """Its GPUs are free for others."""


class Keeper:
    def __init__(self, resource: str, site: Site, owner: Owner, tenure: Tenure | None) -> None:
        self.resource = resource
        self.wanted: DaemonSpec | None = None
        self.state = State.STARTING
        self.tenure = tenure
        self._site = site
        self._owner = owner
        self._settings, self._hardware = owner.settings, owner.hardware
        self._health = Health(site, owner.hardware, self._withdraw)
        self._bell = Bell()
        self._backoff = Backoff()
        self._polls = Backoff(cap_s=owner.settings.probe_interval_s)
        self._reason = self._logged = ""
        self._since, self._entered_at = time.time(), anyio.current_time()
        self._proven = bool(tenure and tenure.adopted)  # it has had a healthy stretch
        self._has_spawned = False
        self._restarts = tenure.record.restarts if tenure else 0
        self._down_at: float | None = None
        self._recovery_s: float | None = None

    def want(self, spec: DaemonSpec | None) -> None:
        if spec != self.wanted:
            self.wanted = spec
            self._backoff.reset()
            self._bell.ring()

    def look_again(self) -> None:
        self._bell.ring()

    def can_become(self, spec: DaemonSpec | None) -> bool:
        """Whether it can follow a plan without giving up a daemon."""
        return spec is not None and (self.tenure is None or self.tenure.fits(spec))

    @property
    def ready(self) -> bool:
        return self.state is State.READY and self.can_become(self.wanted)

    @property
    def settled(self) -> bool:
        """Ready, and with the limits that are wanted now."""
        return bool(self.ready and self.tenure and self.wanted and self.tenure.serves(self.wanted))

    def status(self) -> DaemonStatus:
        tenure = self.tenure
        daemon = tenure.daemon if tenure else None
        degraded = self._health.degraded_reason(self.wanted)
        leaving = self.state is State.READY and not self.ready  # its task has yet to notice
        return DaemonStatus(
            resource=self.resource,
            state=State.DRAINING if leaving else self.state,
            reason=self._reason,
            pid=daemon.identity.pid if daemon else None,
            restarts=self._restarts,
            clients=tenure.clients if tenure else (),
            planned=self.wanted is not None,
            since=self._since,
            started_at=daemon.started_at if daemon else None,
            adopted=bool(tenure and daemon and tenure.adopted),
            limits=tenure.record.spec if tenure and daemon and tenure.record.verified else None,
            degraded=bool(degraded),
            degraded_reason=degraded,
            servers=tenure.servers if tenure else (),
            server_exits=self._health.server_exits,
            recovery_s=self._recovery_s,
        )

    async def run(self) -> None:
        """Until the daemon is unwanted and gone. It may be cancelled at any point."""
        steps: dict[State, Callable[[DaemonSpec], Awaitable[Outcome | None]]] = {
            State.STARTING: self._start,
            State.WAITING: self._wait_for_gpus,
            State.READY: self._watch,
            State.BLOCKED: self._watch,
            State.BACKING_OFF: self._back_off,
        }
        while self.state is not State.STOPPED or self.wanted:
            outcome: Outcome | None
            if self.state in steps and self.wanted and self.can_become(self.wanted):
                outcome = await steps[self.state](self.wanted)
            elif self.state in steps:
                why = "its GPUs or its mode changed" if self.wanted else "it is no longer planned"
                outcome = Outcome(Event.UNWANTED, why)
            elif self.can_become(self.wanted):
                outcome = Outcome(Event.WANTED)
            else:
                outcome = await self._drain()
            if outcome is not None:
                self._move(outcome)

    def begin_stop(self) -> None:
        """After `run` has been cancelled."""
        self.wanted = None
        if self.state not in (State.DRAINING, State.STOPPED):
            self._move(Outcome(Event.UNWANTED, "mpsd is stopping"))

    async def stop(self, timeout_s: float) -> None:
        """Give clients two thirds of the time to finish, then end everything."""
        deadline = anyio.current_time() + timeout_s
        if self.tenure:
            if daemon := self.tenure.live:
                daemon.resume()
            with anyio.move_on_after(timeout_s * 2 / 3):
                while occupants := await self.tenure.occupants(ask_daemon=True):
                    self._move(Outcome(Event.HELD, f"mpsd is stopping; waiting for {occupants}"))
                    await anyio.sleep(0.2)
        if self.state is State.DRAINING:
            self._move(await self._end(deadline - anyio.current_time()))

    async def _start(self, wanted: DaemonSpec) -> Outcome | None:
        if self.tenure is None or (self.tenure.daemon is None and not self.tenure.servers):
            self.tenure = self._found_running() or self.tenure
            if not self.can_become(wanted):
                return None
        first = self.tenure is None
        try:
            self._site.prepare()
            if self.tenure and (daemon := self.tenure.live):
                await self._hardware.claim(self.resource, self.tenure.record.spec.uuids)
                return await self._examine(self.tenure, daemon, wanted, after_s=None)
            if obstacle := await self._obstacle(wanted):
                return Outcome(Event.HELD, obstacle)
            tenure, daemon = await self._spawn(wanted)
            outcome = await first_of(
                partial(self._death, tenure, daemon), partial(self._settle, tenure, daemon, wanted)
            )
            if outcome is None or outcome.event not in (Event.LOST, Event.FAILED):
                return outcome
            await tenure.end_daemon(_END_GRACE_S)
            reason = outcome.reason
        except HostError as error:
            reason = str(error)
        tenure_is_over = self.tenure is None or not (
            self.tenure.live or self._site.servers(self.tenure.record.identity)
        )
        if first and tenure_is_over:
            await self._give_up_gpus()  # a failed start undoes what it did
        return Outcome(Event.FAILED, reason)

    def _found_running(self) -> Tenure | None:
        """A daemon of our own that no record names: one whose supervisor died as it started."""
        seen = self._site.own_lock_holder()
        if seen is None or not seen.uuids or any(uuid.isdigit() for uuid in seen.uuids):
            return None
        if any(self._hardware.owner(uuid) not in (None, self.resource) for uuid in seen.uuids):
            return None
        return Tenure.take_over(self.resource, self._site, self._hardware, None)

    async def _obstacle(self, wanted: DaemonSpec) -> str:
        repair = self._has_spawned or bool(self.tenure and self.tenure.adopted)
        return (
            (await obstacles.orphans(self.tenure, _END_GRACE_S) if self.tenure else "")
            or await obstacles.stranger(self._site)
            or obstacles.neighbour(self._hardware, wanted)
            # A repair still owns its GPUs, and must not depend on the driver.
            or ("" if repair else await obstacles.jobs(self._site, self._hardware, wanted))
        )

    async def _spawn(self, wanted: DaemonSpec) -> tuple[Tenure, Daemon]:
        hardware = self._hardware
        # CUDA stops reading its list of devices at the first that it cannot find.
        spec = wanted._replace(gpus=tuple(g for g in wanted.gpus if g.uuid not in hardware.lost))
        if not spec.gpus:
            raise HostError(self._health.degraded_reason(wanted))
        await hardware.claim(self.resource, spec.uuids)
        daemon = self._site.spawn(spec)
        self._restarts += self.tenure is not None or self._restarts > 0 or self._has_spawned
        self._has_spawned = True
        record = DaemonRecord(
            daemon.identity,
            spec,
            driver_version=hardware.driver_version,
            short_of_gpus=spec != wanted or bool(hardware.node and hardware.node.faults),
            restarts=self._restarts,
            client_fault=self.tenure.record.client_fault if self.tenure else "",
        )
        if self.tenure:
            self.tenure.close()
        self.tenure = Tenure(self._site, hardware, record, daemon, adopted=False)
        self._owner.changed()
        return self.tenure, daemon

    async def _settle(self, tenure: Tenure, daemon: Daemon, wanted: DaemonSpec) -> Outcome | None:
        """Wait for a new daemon's first answer: it gives no sign of being ready."""
        deadline = anyio.current_time() + self._settings.start_timeout_s
        delays = Backoff(first_s=0.001, cap_s=0.1)
        while self.can_become(self.wanted):
            await anyio.sleep(delays.next())
            try:
                await tenure.verify(daemon, wanted)
            except SilentError as silence:
                if anyio.current_time() < deadline:
                    continue
                if not self._site.servers(daemon.identity):
                    waited = f"{self._settings.start_timeout_s:g} s after its start"
                    return Outcome(Event.FAILED, f"{silence}, {waited}; see its log/control.log")
            except BusyError:
                pass
            except HostError as error:
                return Outcome(Event.FAILED, str(error))
            else:
                if not tenure.record.client_fault:
                    return Outcome(Event.VERIFIED)
            return await self._health.examine(tenure, daemon, wanted)
        return None

    async def _watch(self, wanted: DaemonSpec) -> Outcome | None:
        assert self.tenure and self.tenure.daemon
        calm = self.settled and not self._reason
        after_s = self._settings.probe_interval_s if calm else self._polls.next()
        return await self._examine(self.tenure, self.tenure.daemon, wanted, after_s=after_s)

    async def _examine(
        self, tenure: Tenure, daemon: Daemon, wanted: DaemonSpec, *, after_s: float | None
    ) -> Outcome | None:
        async def probe() -> Outcome | None:
            if after_s is not None and not await self._bell.wait(after_s):
                await anyio.sleep_until(self._owner.probes_held_until)
            if self.wanted is None or not self.can_become(self.wanted):
                return None
            return await self._health.examine(tenure, daemon, self.wanted)

        outcome = await first_of(partial(self._death, tenure, daemon), probe)
        if outcome is None or outcome.event is not Event.LOST:
            return outcome
        self._note_healthy_stretch()
        self._move(outcome if self._proven else outcome._replace(event=Event.FAILED))
        self._proven = False
        await tenure.end_daemon(_END_GRACE_S)  # only now that its markers are gone
        return None

    async def _death(self, tenure: Tenure, daemon: Daemon) -> Outcome | None:
        await daemon.wait()
        return Outcome(Event.LOST, self._health.cause_of_death(tenure, daemon))

    async def _wait_for_gpus(self, wanted: DaemonSpec) -> Outcome | None:
        await self._bell.wait(self._polls.next())
        if self.wanted != wanted:
            return None
        try:
            obstacle = await self._obstacle(wanted)
        except HostError as error:
            return Outcome(Event.FAILED, str(error))
        return Outcome(Event.HELD, obstacle) if obstacle else Outcome(Event.FREED)

    async def _back_off(self, wanted: DaemonSpec) -> Outcome:
        await self._bell.wait(self._backoff.next())
        self._site.read_log(relay=False)  # keeps a crash loop's log under its cap
        return Outcome(Event.DELAY_ELAPSED, self._reason)

    async def _drain(self) -> Outcome | None:
        limit_s = self._settings.drain_timeout_s
        deadline = self._entered_at + (math.inf if limit_s is None else limit_s)
        if self.tenure and (daemon := self.tenure.live):
            daemon.resume()
        occupants = await self.tenure.occupants(ask_daemon=True) if self.tenure else ""
        self._site.read_log()
        if self.can_become(self.wanted):
            return None
        if not occupants or anyio.current_time() >= deadline:
            outcome = await self._end(2 * _END_GRACE_S)
            with suppress(HostError):  # the supervisor tries again, and reports it
                await self._hardware.settle()
            return outcome
        self._move(Outcome(Event.HELD, f"waiting for {occupants}"))
        await self._bell.wait(min(self._polls.next(), deadline - anyio.current_time()))
        return None

    async def _end(self, timeout_s: float) -> Outcome:
        if self.tenure:
            with anyio.move_on_after(timeout_s / 4):
                await self.tenure.terminate_clients()
            await self.tenure.end_daemon(min(timeout_s / 2, _END_GRACE_S))
            stuck = await self.tenure.end_servers(min(timeout_s / 4, _END_GRACE_S))
            if daemon := self.tenure.live:
                stuck.append(daemon.identity.pid)
            if stuck:
                return Outcome(Event.HELD, obstacles.unkillable(stuck[0]))
        self._forget_tenure()
        return Outcome(Event.DRAINED)

    async def _give_up_gpus(self) -> None:
        self._forget_tenure()
        with suppress(HostError):  # the supervisor tries again, and reports it
            await self._hardware.settle()

    def _forget_tenure(self) -> None:
        if self.tenure:
            self.tenure.close()
        self.tenure, self._has_spawned = None, False
        self._owner.release(self.resource)

    def _withdraw(self, reason: str) -> None:
        if self.state is State.READY:
            self._move(Outcome(Event.OBSTRUCTED, reason))

    def _note_healthy_stretch(self) -> None:
        if self.state is State.READY and anyio.current_time() - self._entered_at >= STABLE_S:
            self._proven = True
            self._backoff.reset()

    def _move(self, outcome: Outcome) -> None:
        before, now = self.state, anyio.current_time()
        self._note_healthy_stretch()
        self.state, self._reason = TRANSITIONS[before, outcome.event], outcome.reason
        if self.state is not before:
            self._since, self._entered_at = time.time(), now
            if self.state is State.READY and self._down_at is not None:
                self._recovery_s, self._down_at = now - self._down_at, None
            elif before is State.READY or self.state is State.DRAINING:
                self._down_at = None if self.state is State.DRAINING else now
        if self.state is not before or (self.settled and not self._reason):
            self._polls.reset()
        self._log(outcome)
        self._owner.changed(urgent=before is State.READY and self.state is not before)

    def _log(self, outcome: Outcome) -> None:
        """A fault that is retried for ever is logged once."""
        if outcome.event in (Event.DELAY_ELAPSED, Event.FREED):
            return
        status = self.status()
        detail = status.reason
        if self.state is State.READY and status.limits and not detail:
            limits = status.limits
            how = "adopted pid" if status.adopted else "pid"
            detail = (
                f"{how} {status.pid}, {limits.replicas} replicas, "
                f"{limits.active_thread_percentage} % of threads each"
            )
        line = f"{self.resource}: {self.state}" + (f": {detail}" if detail else "")
        if status.degraded and status.degraded_reason != detail:
            line += f" (degraded: {status.degraded_reason})"
        if line != self._logged:
            self._logged = line
            log.log(_LEVELS.get(outcome.event, logging.INFO), "%s", line)
