"""The supervisor: it gives the plan to the daemons' tasks, and their status to the services."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mpsd.config.model import Config
from mpsd.control import stop_budget
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.model import Gpu
from mpsd.plan import MissingGpuError, Plan
from mpsd.service import RETRY_S, Publisher, Service, Snapshot
from mpsd.status import IDLE_REASON, Phase, ReloadResult, State, Status
from mpsd.supervisor.daemon_tasks import DaemonTasks
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.hazards import Hazards
from mpsd.supervisor.headline import headline
from mpsd.supervisor.ports import AsyncDriver, DaemonHost, Neighbours, Settings, Source, Store
from mpsd.supervisor.reloader import Reloader
from mpsd.supervisor.state import SavedState
from mpsd.supervisor.timing import Backoff, Bell

# A survey costs a process and a driver start. In probe intervals:
_SURVEY_WHEN_WELL, _SURVEY_WHEN_FAULTY = 60, 4
_SCAN = 11.5  # for other programs' daemons: at every third look at the hardware
_ADOPTION_S = 1.0  # how long the last supervisor's markers stand while its daemons are checked
_PAUSE_PER_DAEMON_S = 0.0002  # between publications, whose cost grows with the daemons

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        source: Source,
        driver: AsyncDriver,
        store: Store,
        host_for: Callable[[str], DaemonHost],
        resources_on_disk: Iterable[str],
        neighbours: Neighbours | None = None,
    ) -> None:
        self.settings = settings
        self._announced: Config | None = None  # for services, so not before it may be announced
        self._taken: Config | None = None
        self.probes_held_until = 0.0
        self._source, self._store = source, store
        self._saved = saved = store.load()
        self.hardware = GpuClaims(
            driver,
            saved,
            exclusive=settings.exclusive,
            save=self._save,
            on_release=self._released,
            neighbours=neighbours,
        )
        self._hazards = Hazards(self.hardware.neighbours, _SCAN * settings.probe_interval_s)
        self._reloader = Reloader(source, self, watch=settings.watch)
        self._news = Bell()
        self._publisher = Publisher(self._news.ring, anyio.current_time)
        self._plan: Plan | None = None
        self._planned_digest = self._announced_digest = self._digest_in_force = ""
        self._ending: Phase | None = None
        self._end_reason = ""
        self._refusal: ConfigError | None = None
        self._ended = anyio.Event()
        self._hardware_bell = Bell()
        self._tasks: TaskGroup | None = None
        self._daemons = DaemonTasks(self, host_for)
        self._daemons.take_over(saved.daemons, resources_on_disk)
        self._quiet_until = anyio.current_time() + _ADOPTION_S

    async def serve(self, services: Mapping[str, Service]) -> Phase:
        """Supervise until idle, stopped or detached, and return which.

        Raises ConfigError if the first config is refused and there is nothing to look after,
        and HostError if a stop had to leave something behind.
        """
        self._publisher.services = services
        async with anyio.create_task_group() as publishing:
            publishing.start_soon(self._publish_for_ever)
            if self._ending is None:
                async with anyio.create_task_group() as self._tasks:
                    self._tasks.start_soon(self._reloader.run)
                    self._tasks.start_soon(self._tend_hardware)
                    await self._ended.wait()
                    self._tasks.cancel_scope.cancel()
            leftover = await self._stop_everything() if self._ending is Phase.STOPPING else ""
            publishing.cancel_scope.cancel()
        self._publish()
        for run in self._daemons.runs():
            run.close()
        if self._refusal or leftover:
            raise self._refusal or HostError(leftover)
        assert self._ending
        return self._ending

    def snapshot(self, status: Status) -> Snapshot:
        return Snapshot(status, self._announced, self._announced_digest, self.hardware.node)

    def reload(self) -> None:
        self._reloader.request()

    def stop(self) -> None:
        self._end(Phase.STOPPING, "stopping")

    def detach(self) -> None:
        self._end(Phase.DETACHED, "mpsd has detached; its daemons serve on until it starts again")

    # For services: mpsd.service.Feedback.

    def hold_probes(self, seconds: float) -> None:
        self.probes_held_until = anyio.current_time() + seconds

    def note(self, topic: str, text: str | None) -> None:
        self._publisher.note(topic, text)

    # For tasks: mpsd.supervisor.daemon_task.Owner.

    def changed(self, *, urgent: bool = False) -> None:
        if urgent:
            self._publish()
        else:
            self._news.ring()

    def _released(self) -> None:
        self._hardware_bell.ring()
        for task in self._daemons:
            if task.state is State.WAITING:
                task.look_again()

    # For the reloader: mpsd.supervisor.reloader.Target.

    async def plan_for(self, config: Config) -> Plan:
        gpus = await self._gpus_for(config)
        try:
            return self._source.plan(config, gpus, self.hardware.owners)
        except MissingGpuError as error:
            if self.hardware.node is None:
                raise HostError(f"the driver is yet to answer; as last seen, {error}") from None
            raise error.given(self.hardware.unseen_fault) from None

    async def _gpus_for(self, config: Config) -> tuple[Gpu, ...]:
        await self._daemons.learn_its_gpus()
        if not config.wants_mps:
            return ()
        if self._reloader.last is None and self.hardware.gpus and self._daemons.adopted():
            return self.hardware.gpus  # daemons that are serving need not wait for the driver
        try:
            node = await self.hardware.survey()
        except HostError:
            if self._daemons and self.hardware.gpus:
                return self.hardware.gpus
            raise
        if not self.hardware.gpus:
            cause = node.faults[0] if node.faults else "check `nvidia-smi -L` and `dmesg`"
            raise HostError(f"MPS is configured, but the driver offers no GPU; {cause}")
        return self.hardware.gpus

    def would_drain(self, plan: Plan) -> bool:
        return self._daemons.would_drain(plan)

    def take(self, config: Config, plan: Plan, digest: str) -> bool:
        differs = self._plan is None or plan.daemons != self._plan.daemons
        for warning in plan.warnings:
            if self._plan is None or warning not in self._plan.warnings:
                log.warning("%s", warning)
        self._taken = config
        self._follow(plan, digest)
        return differs

    def keep_last_plan(self, error: ConfigError | HostError) -> bool:
        refused = isinstance(error, ConfigError)
        was_draining = refused and self._saved.config_digest and self._daemons  # its plan is "off"
        has_saved_plan = self._saved.plan or was_draining
        if self._plan is None and has_saved_plan and self._daemons.knows_its_gpus():
            self._follow(Plan(daemons=self._saved.plan, warnings=()), self._saved.config_digest)
        elif self._plan is None and isinstance(error, ConfigError):
            if not self._daemons and self._reloader.last is None:
                self._refusal = error
                self._end(Phase.STOPPING, str(error))
        elif self._plan and not self._plan.daemons and not refused:
            self._plan = None  # MPS is wanted now, so the readiness of "off" would be a lie
        return self._plan is not None

    def _follow(self, plan: Plan, digest: str) -> None:
        assert self._tasks
        if self._plan is None or plan.daemons != self._plan.daemons:
            self._digest_in_force = ""  # some daemons will have left the last config before others
        self._plan, self._planned_digest, self._saved = plan, digest, SavedState()
        self._daemons.follow(plan, self._tasks)
        self._hardware_bell.ring()
        self.changed()

    async def _tend_hardware(self) -> None:
        """Notice GPUs that go, come or lose their mode, and finish restoring modes."""
        hardware, backoff = self.hardware, Backoff()
        interval_s = self.settings.probe_interval_s
        fault = ""
        while True:
            await self._hardware_bell.wait(
                backoff.next() if fault else _SURVEY_WHEN_FAULTY * interval_s
            )
            if self._plan is None:
                continue
            faulty = hardware.lost or (hardware.node and hardware.node.faults)
            max_age_s = interval_s * (1 if faulty else _SURVEY_WHEN_WELL)
            try:
                if self._plan.daemons or self.settings.always_survey:
                    await hardware.survey(max_age_s=max_age_s)
                    self._plan_for_new_gpus()
                if not any(task.state is State.STARTING for task in self._daemons):
                    await hardware.settle()
                fault = ""
                backoff.reset()
            except HostError as error:
                fault = str(error)
            self.note("driver", fault)
            running = (run.record for run in self._daemons.runs() if run.live)
            await self._hazards.look({r.identity.pid: r.spec for r in running}, hardware.gpus)
            self.changed()

    def _plan_for_new_gpus(self) -> None:
        """A GPU that was unreachable at start is taken in. One that fails is never planned away."""
        if self._taken and self._plan and self._plan.daemons:
            with suppress(ConfigError):
                plan = self._source.plan(self._taken, self.hardware.gpus, self.hardware.owners)
                if plan.daemons != self._plan.daemons and not self.would_drain(plan):
                    self._follow(plan, self._planned_digest)

    def _end(self, phase: Phase, reason: str) -> None:
        if self._ending is None:
            self._ending, self._end_reason = phase, reason
            self._ended.set()

    async def _stop_everything(self) -> str:
        """Returns what had to be left behind."""
        timeout_s = self.settings.stop_timeout_s
        deadline = anyio.current_time() + timeout_s
        self._plan, self._saved = None, SavedState()
        self._publish()
        leftovers = await self._daemons.stop(stop_budget.DAEMONS.of(timeout_s))
        try:
            with anyio.fail_after(stop_budget.COMPUTE_MODES.of(deadline - anyio.current_time())):
                await self.hardware.settle()
        except (HostError, TimeoutError) as error:
            cause = str(error) or "the driver did not answer within --stop-timeout"
            leftovers.append(f"cannot restore the compute modes: {cause}")
        leftover = f"{leftovers[0]}; then run `mpsd stop` to finish" if leftovers else ""
        self._ending = Phase.STOPPED
        self._end_reason = leftover or str(self._refusal or "mpsd has stopped")
        return leftover

    async def _publish_for_ever(self) -> None:
        """The loop that feeds systemd's watchdog, through its service."""
        while True:
            self._publish()
            if self._is_idle() and self.settings.exit_when_idle and not self._reloader.has_work():
                self._end(Phase.IDLE, IDLE_REASON)
            await anyio.sleep(_PAUSE_PER_DAEMON_S * max(len(self._daemons) - 1, 0))
            soon = self._publisher.failing or anyio.current_time() < self._quiet_until
            await self._news.wait(min(self.settings.tick_s, RETRY_S if soon else 1e9))

    def _publish(self) -> None:
        if self._is_idle() and not self._reloader.loading:
            self.hardware.forget()
        if self._plan and not self._is_turning_off():
            self._announced, self._announced_digest = self._taken, self._planned_digest
            if all(task.settled for task in self._daemons if task.wanted):
                self._digest_in_force = self._planned_digest
        self._publisher.attempt("saved state", self._save)
        status = self._status()
        if anyio.current_time() < self._quiet_until:
            unverified = {daemon.state for daemon in status.daemons} - {State.READY}
            all_adopted = len(self._daemons.adopted()) == len(self._daemons)
            if all_adopted and unverified == {State.STARTING} and self._ending is None:
                return
            self._quiet_until = 0.0
        self._publisher.publish(self.snapshot(status))

    def _is_turning_off(self) -> bool:
        """Until that is over, a job that were given a whole GPU would find it exclusive."""
        off = self._plan is not None and not self._plan.daemons
        return off and bool(self._daemons or not self.hardware.settled)

    def _is_idle(self) -> bool:
        off = self._plan is not None and not self._plan.daemons and not self._daemons
        surveyed = self.hardware.node is not None or not self.settings.always_survey
        return off and self.hardware.settled and surveyed

    def _status(self) -> Status:
        daemons = self._hazards.add_to([task.status() for task in self._daemons])
        last = self._reloader.last
        ready = self._plan is not None and all(d.state is State.READY for d in daemons if d.planned)
        if self._ending:
            phase, reason = self._ending, self._end_reason
        elif self._plan is None:
            failed = last and last.result in (ReloadResult.FAILED, ReloadResult.REFUSED)
            phase, reason = Phase.STARTING, last.message if last and failed else "starting"
        elif self._is_idle():
            phase, reason = Phase.IDLE, IDLE_REASON
        elif self._is_turning_off():
            waits_for = headline(daemons) if daemons else "the compute modes are being restored"
            ready, phase, reason = False, Phase.RUNNING, f"MPS is being turned off: {waits_for}"
        else:
            phase, reason = Phase.RUNNING, headline(daemons) if daemons else IDLE_REASON
        return Status(
            ready=ready,
            daemons=daemons,
            phase=phase,
            reason=reason,
            pid=os.getpid(),
            config_file=self._source.name,
            config_digest=self._digest_in_force,
            last_reload=last,
            reloads=self._reloader.counts,
            warnings=self._plan.warnings if self._plan else (),
            notes=self._publisher.notes,
            driver_version=self.hardware.driver_version,
            config_name=self.settings.config_name,
        )

    def _save(self) -> None:
        self._store.save(
            SavedState(
                plan=self._plan.daemons if self._plan else self._saved.plan,
                config_digest=self._planned_digest if self._plan else self._saved.config_digest,
                daemons=tuple(run.saved for run in self._daemons.runs()),
                original_modes=dict(self.hardware.original_modes),
                driver_version=self.hardware.driver_version,
                gpus=self.hardware.gpus,
                modes_unknown=self.hardware.modes_unknown,
                last_served=self.hardware.last_served,
                lost_gpus=tuple(sorted(self.hardware.lost)),
            )
        )
