"""The task that keeps one daemon in step with the plan.

Each state has a step, which waits or acts and returns an event; `lifecycle` says where that
leads. What is wanted is kept apart from what is true, and compared before every step.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import anyio

from mpsd.control.commands import BusyError, SilentError
from mpsd.errors import HostError
from mpsd.host.timing import Backoff, Bell, first_of, until_beat
from mpsd.root.layout import SEE_ITS_LOG
from mpsd.spec import DaemonSpec
from mpsd.status import DaemonStatus, Hazard, State
from mpsd.supervisor import stop_budget
from mpsd.supervisor.daemon_run import DaemonRun
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.headline import log_level, log_line
from mpsd.supervisor.launcher import Launcher
from mpsd.supervisor.lifecycle import Event, Life, Outcome
from mpsd.supervisor.offers import Offers
from mpsd.supervisor.ports import Daemon, Settings
from mpsd.supervisor.probe import Probe
from mpsd.supervisor.stop_budget import END_GRACE_S

STABLE_S = 1.0  # a daemon that was ready for this long is restarted at once
_STARTING_SERVER_POLL_S = 0.2
_HELD = "its GPUs are held under an earlier config"
_OCCUPIED = "waiting for"
log = logging.getLogger(__name__)


class Owner(Protocol):
    settings: Settings
    hardware: GpuClaims
    offers: Offers
    probes_held_until: float

    def changed(self, *, urgent: bool = False) -> None:
        """Publish soon, or before returning if it is urgent."""


class DaemonTask:
    def __init__(self, launcher: Launcher, owner: Owner) -> None:
        self.launcher = launcher
        self.wanted: DaemonSpec | None = None
        self._owner = owner
        self._settings, self._hardware = owner.settings, owner.hardware
        self._life = Life(anyio.current_time())
        self._probe = Probe(
            launcher.host, owner.hardware, self._withdraw, owner.settings.server_start_s
        )
        self._bell = Bell()
        self._backoff = Backoff()
        self._polls = Backoff(cap_s=owner.settings.probe_interval_s)
        self._proven = bool(launcher.run and launcher.run.adopted)  # it has had a healthy stretch
        self._logged = ""
        self._spec = launcher.run.record.spec if launcher.run else None  # the last that was known

    def want(self, spec: DaemonSpec | None) -> None:
        if spec != self.wanted:
            self.wanted, self._spec = spec, spec or self._spec
            self._backoff.reset()
            self._bell.ring()

    def look_again(self) -> None:
        self._bell.ring()

    @property
    def resource(self) -> str:
        return self._spec.resource if self._spec else self.launcher.resource

    @property
    def state(self) -> State:
        """Ahead of its task, which may be yet to see that the daemon is unwanted or dead."""
        if self._life.state is not State.READY:
            return self._life.state
        if not self._in_demand:
            return State.DRAINING
        return State.READY if self.launcher.run and self.launcher.run.live else State.STARTING

    @property
    def settled(self) -> bool:
        """Ready, and with the limits that are wanted now."""
        run, wanted = self.launcher.run, self.wanted
        return bool(self.state is State.READY and run and wanted and run.serves(wanted))

    def status(self) -> DaemonStatus:
        life, run = self._life, self.launcher.run
        daemon = run.live if run else None  # first: the state cannot be ready without it
        state, degraded = self.state, self._probe.degraded_reason(run, self.wanted)
        status = DaemonStatus(
            resource=self.resource,
            name=self.launcher.resource,
            device=self._spec.device if self._spec else "",
            state=state,
            reason=life.reason,
            restarts=self.launcher.restarts,
            clients=run.clients if run else (),
            planned=self.wanted is not None,
            since=life.since,
            degraded=bool(degraded),
            degraded_reason=degraded,
            servers=run.servers if run else (),
            server_exits=self._probe.server_exits,
            recovery_s=life.recovery_s,
            limits_pending=state is State.READY and not self.settled,
            awaits_holds=state is State.WAITING and life.reason.startswith(_HELD),
            awaits_jobs=state is State.DRAINING and life.reason.startswith(_OCCUPIED),
        )
        if run is None:
            return status
        status = status._replace(last_loss=run.roster.last_loss, lost_clients=run.roster.lost)
        if daemon is None:
            return status
        queue = run.roster.queue
        return status._replace(
            hazards={Hazard.QUEUED_CLIENT.value: queue} if queue else {},
            pid=daemon.identity.pid,
            started_at=daemon.started_at,
            adopted=run.adopted,
            limits=run.record.spec if run.record.verified else None,
            earlier_limits=run.earlier_spec,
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
        while (state := self._life.state) is not State.STOPPED or self.wanted:
            outcome: Outcome | None
            self.launcher.shed(self.wanted)
            if state in steps and self.wanted and self._in_demand:
                outcome = await steps[state](self.wanted)
            elif state in steps:
                why = "its GPUs or its mode changed" if self.wanted else "it is no longer planned"
                outcome = Outcome(Event.UNWANTED, why)
            elif self._in_demand:
                outcome = Outcome(Event.WANTED)
            else:
                outcome = await self._drain()
            if outcome is not None:
                self._move(outcome)

    def begin_stop(self) -> None:
        """After `run` has been cancelled."""
        self.wanted = None
        if self._life.state not in (State.DRAINING, State.STOPPED):
            self._move(Outcome(Event.UNWANTED, "mpsd is stopping"))

    async def stop(self, timeout_s: float) -> None:
        """Give clients their time to finish, then end everything."""
        deadline = anyio.current_time() + timeout_s
        with anyio.move_on_after(stop_budget.CLIENTS.of(timeout_s)):
            while occupants := await self._occupants():
                self._move(Outcome(Event.HELD, f"mpsd is stopping; waiting for {occupants}"))
                await anyio.sleep(0.2)
        if self._life.state is State.DRAINING:
            self._move(await self._clear(deadline - anyio.current_time()))

    @property
    def _in_demand(self) -> bool:
        return self.launcher.can_become(self.wanted)

    async def _start(self, wanted: DaemonSpec) -> Outcome | None:
        launcher = self.launcher
        launcher.take_over_latecomer()
        if not launcher.can_become(wanted):
            return None
        first = launcher.run is None
        try:
            launcher.host.prepare()
            if launcher.run and (daemon := launcher.run.live):
                await self._hardware.claim(launcher.resource, launcher.run.record.spec.uuids)
                return await self._examine(launcher.run, daemon, after_s=None)
            if obstacle := await self._obstacle(wanted):
                return Outcome(Event.HELD, obstacle)
            run, daemon = await launcher.spawn(wanted)
            self._owner.changed()
            outcome = await first_of(
                partial(self._death, run, daemon),
                partial(self._first_answer, run, daemon, wanted),
            )
            if outcome is None or outcome.event not in (Event.LOST, Event.FAILED):
                return outcome
            await run.end_daemon(END_GRACE_S)
            reason = outcome.reason
        except HostError as error:
            reason = str(error)
        if first and launcher.is_vacant:  # a failed start undoes what it did
            launcher.vacate()
            await self._restore_modes()
        return Outcome(Event.FAILED, reason)

    async def _obstacle(self, wanted: DaemonSpec) -> str:
        obstacle = await self.launcher.obstacle(wanted)
        if obstacle or self.launcher.run:  # a repair waits for no hold
            return obstacle
        holders = self._owner.offers.holders_before(wanted)
        return holders and f"{_HELD}, by {holders}"

    async def _first_answer(
        self, run: DaemonRun, daemon: Daemon, wanted: DaemonSpec
    ) -> Outcome | None:
        """A new daemon gives no sign of being ready, so it is asked until it answers."""
        deadline = anyio.current_time() + self._settings.start_timeout_s
        delays = Backoff(first_s=0.001, cap_s=0.1)
        while self._in_demand:
            await anyio.sleep(delays.next())
            try:
                await run.verify(daemon, wanted)
            except SilentError as silence:
                if anyio.current_time() < deadline:
                    continue
                if not self.launcher.host.servers(daemon.identity):
                    waited = f"{self._settings.start_timeout_s:g} s after its start"
                    return Outcome(Event.FAILED, f"{silence}, {waited}; {SEE_ITS_LOG}")
            except BusyError:
                pass
            except HostError as error:
                return Outcome(Event.FAILED, str(error))
            else:
                if not (run.record.client_fault or run.servers):
                    return Outcome(Event.VERIFIED)
            return await self._probe.examine(run, daemon, wanted)
        return None

    async def _watch(self, wanted: DaemonSpec) -> Outcome | None:
        run = self.launcher.run
        assert run and run.daemon
        calm = self.settled and not self._life.reason
        if calm:
            self._polls.reset()
        after_s = self._settings.probe_interval_s if calm else self._polls.next()
        if run.record.unset_servers:  # each client that it admits before has the old limits
            after_s = min(after_s, _STARTING_SERVER_POLL_S)
        return await self._examine(run, run.daemon, after_s=after_s)

    async def _examine(
        self, run: DaemonRun, daemon: Daemon, *, after_s: float | None
    ) -> Outcome | None:
        async def probe() -> Outcome | None:
            if after_s is not None and not await self._rest(run, daemon, after_s):
                await anyio.sleep_until(self._owner.probes_held_until)
            if self.wanted is None or not self._in_demand:
                return None
            return await self._probe.examine(run, daemon, self.wanted)

        outcome = await first_of(partial(self._death, run, daemon), probe)
        if outcome is None or outcome.event is not Event.LOST:
            return outcome
        self._note_healthy_stretch()
        self._move(outcome if self._proven else outcome._replace(event=Event.FAILED))
        self._proven = False
        await run.end_daemon(END_GRACE_S)  # only now that its markers are gone
        return None

    async def _rest(self, run: DaemonRun, daemon: Daemon, interval_s: float) -> bool:
        """Until a full probe is due. True if something has asked for one."""
        node = self._hardware.node
        if self._life.reason or not (self.settled and run.reading.is_idle):
            return await self._bell.wait(interval_s)
        while not await self._bell.wait(until_beat(interval_s)):
            if self._hardware.node is not node or not run.glance(daemon):
                return False
        return True

    async def _death(self, run: DaemonRun, daemon: Daemon) -> Outcome | None:
        await daemon.wait()
        return Outcome(Event.LOST, self._probe.cause_of_death(run, daemon))

    async def _wait_for_gpus(self, wanted: DaemonSpec) -> Outcome | None:
        await self._bell.wait(self._polls.next())
        if self.wanted != wanted or not self._hardware.may_poll:
            return None
        try:
            obstacle = await self._obstacle(wanted)
        except HostError as error:
            return Outcome(Event.FAILED, str(error))
        return Outcome(Event.HELD, obstacle) if obstacle else Outcome(Event.FREED)

    async def _back_off(self, wanted: DaemonSpec) -> Outcome:
        await self._bell.wait(self._backoff.next())
        self.launcher.host.read_log(relay=False)  # keeps a crash loop's log under its cap
        return Outcome(Event.DELAY_ELAPSED, self._life.reason)

    async def _drain(self) -> Outcome | None:
        limit_s = self._settings.drain_timeout_s
        deadline = self._life.entered_at + (math.inf if limit_s is None else limit_s)
        occupants = await self._occupants(deadline) or self._owner.offers.holders_of(self.status())
        (self.launcher.run or self.launcher.host).read_log()
        if self._in_demand:
            return None
        if not occupants or anyio.current_time() >= deadline:
            outcome = await self._clear(stop_budget.AFTER_DRAIN_S)
            await self._restore_modes()
            return outcome
        self._move(Outcome(Event.HELD, f"{_OCCUPIED} {occupants}"))
        await self._bell.wait(min(self._polls.next(), deadline - anyio.current_time()))
        return None

    async def _occupants(self, until: float = math.inf) -> str:
        if (run := self.launcher.run) is None:
            return ""
        if daemon := run.live:
            daemon.resume()
        async with run.turn:
            return await run.occupants(ask_daemon=True, until=until)

    async def _clear(self, timeout_s: float) -> Outcome:
        stuck = await self.launcher.clear(timeout_s)
        return Outcome(Event.HELD, stuck) if stuck else Outcome(Event.DRAINED)

    async def _restore_modes(self) -> None:
        with suppress(HostError):  # the supervisor tries again, and reports it
            await self._hardware.settle()

    def _withdraw(self, reason: str) -> None:
        if self._life.state is State.READY:
            self._move(Outcome(Event.OBSTRUCTED, reason))

    def _note_healthy_stretch(self) -> None:
        life = self._life
        if life.state is State.READY and anyio.current_time() - life.entered_at >= STABLE_S:
            self._proven = True
            self._backoff.reset()

    def _keep_drain_clock(self) -> None:
        """A drain that an earlier supervisor began is no younger for that one's end."""
        if run := self.launcher.run:
            since = None
            if self._life.state is State.DRAINING:
                self._life.backdate(run.record.draining_since)
                since = self._life.entered_at
            run.record = run.record._replace(draining_since=since)

    def _move(self, outcome: Outcome) -> None:
        before = self._life.state
        self._note_healthy_stretch()
        self._life.move(outcome, anyio.current_time())
        moved = self._life.state is not before
        if moved:
            self._polls.reset()
        self._keep_drain_clock()
        retry = outcome.event in (Event.DELAY_ELAPSED, Event.FREED)
        if not retry and (line := log_line(self.status())) != self._logged:
            self._logged = line  # so that a fault that is retried for ever is logged once
            log.log(log_level(outcome.event), "%s", line)
        self._owner.changed(urgent=moved and before is State.READY)
