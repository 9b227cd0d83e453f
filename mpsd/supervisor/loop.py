"""The supervisor: it gives the plan to the daemons' tasks, and their status to the services."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping

import anyio
from anyio.abc import TaskGroup

from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError
from mpsd.host.shortage import outlast
from mpsd.host.timing import Bell, until_beat
from mpsd.plan import Plan
from mpsd.service import RETRY_S, Mishap, Publisher, Service, Snapshot
from mpsd.spec import OfferKind
from mpsd.status import IDLE_REASON, Client, Phase, State, Status
from mpsd.supervisor import stop_budget
from mpsd.supervisor.daemon_tasks import DaemonTasks
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.headline import headline, why_no_daemon
from mpsd.supervisor.node_plan import NodePlan
from mpsd.supervisor.node_watch import NodeWatch
from mpsd.supervisor.offers import Offers
from mpsd.supervisor.ports import AsyncDriver, DaemonHost, Neighbours, Settings, Source, Store
from mpsd.supervisor.reloader import Reloader
from mpsd.supervisor.state import SavedState

_ADOPTION_S = 1.0  # how long the last supervisor's markers stand while its daemons are checked
_PAUSE_PER_DAEMON_S = 0.0002  # between publications, whose cost grows with the daemons
_AFTER_BEAT_S = 0.0005  # so that the news of a beat, if it brings any, is that beat's publication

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
        self._announced_digest = ""
        self.probes_held_until = 0.0
        self._source, self._store = source, store
        self._mishaps: list[Mishap] = []
        saved = store.load()
        self.hardware = GpuClaims(
            driver,
            saved,
            exclusive=settings.exclusive,
            save=self._save,
            on_release=self._released,
            neighbours=neighbours,
            on_mishap=self._mishaps.append,
        )
        self.offers = Offers(self.hardware, settings.drain_timeout_s, saved.old_holds)
        self._news = Bell()
        self._publisher = Publisher(self._news.ring, anyio.current_time)
        self._ending: Phase | None = None
        self._end_reason = ""
        self._refusal: ConfigError | None = None
        self._ended = anyio.Event()
        self._tasks: TaskGroup | None = None
        self._daemons = DaemonTasks(self, host_for)
        self._node = NodePlan(
            settings,
            source,
            saved,
            self.hardware,
            self._daemons,
            on_change=self._follow,
            on_refusal=self._refuse,
            changed=self.changed,
        )
        self._watch = NodeWatch(self, self._node, self._daemons)
        self._reloader = Reloader(source, self._node, watch=settings.watch, settings=settings)
        self._daemons.take_over(saved.daemons, resources_on_disk)
        self._quiet_until = anyio.current_time() + _ADOPTION_S

    async def serve(self, services: Mapping[str, Service]) -> Phase:
        """Supervise until idle, stopped or detached, and return which.

        Raises ConfigError if the first config is refused and there is nothing to look after,
        and HostError if a stop had to leave something behind.
        """
        self._publisher.services = services
        async with anyio.create_task_group() as publishing:
            publishing.start_soon(outlast, self._publish_for_ever)
            if self._ending is None:
                async with anyio.create_task_group() as self._tasks:
                    self._tasks.start_soon(outlast, self._reloader.run)
                    self._tasks.start_soon(outlast, self._watch.tend_hardware)
                    if self.settings.standalone:
                        self._tasks.start_soon(outlast, self._watch.follow_holds)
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
        known = (self._announced, self._announced_digest, self.hardware.node, self.offers.holds)
        return Snapshot(status, *known, tuple(self._mishaps), self.hardware.gpus)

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

    def gpu_error(self, uuid: str, text: str | None) -> None:
        self.offers.errors[uuid] = text or ""
        self.changed()

    # For evictions: mpsd.workloads.watch.Supervision.

    async def list_clients(self) -> None:
        """Publish who the clients are now, as far as the daemons answer."""
        await self._daemons.list_clients()
        self._publish()

    async def terminate_client(self, daemon: str, client: Client) -> None:
        """Returns once its server has confirmed that its GPU work has ended. Raises HostError."""
        await self._daemons.terminate_client(daemon, client)

    # For tasks: mpsd.supervisor.daemon_task.Owner.

    def changed(self, *, urgent: bool = False) -> None:
        if urgent:
            self._publish()
        else:
            self._news.ring()

    def _released(self) -> None:
        self._watch.look_again()
        self._daemons.look_again(State.WAITING)

    def _follow(self, plan: Plan) -> None:
        assert self._tasks
        self.offers.follow(plan.offers)
        changing = self.offers.partitioning
        wanted = (spec for spec in plan.daemons if not spec.is_slice_of(changing))
        self._daemons.follow(plan._replace(daemons=tuple(wanted)), self._tasks)
        self._watch.look_again()
        self.changed(urgent=self.settings.standalone)  # an offer goes before its holds are read

    def _refuse(self, error: ConfigError) -> None:
        self._refusal = error
        self._end(Phase.STOPPING, str(error))

    def _end(self, phase: Phase, reason: str) -> None:
        if self._ending is None:
            self._ending, self._end_reason = phase, reason
            self._ended.set()

    async def _stop_everything(self) -> str:
        """Returns what had to be left behind."""
        timeout_s = self.settings.stop_timeout_s
        deadline = anyio.current_time() + timeout_s
        self._node.give_up()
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
            if len(self._daemons) > 1:
                await anyio.sleep(_PAUSE_PER_DAEMON_S * (len(self._daemons) - 1))
            soon = self._publisher.failing or anyio.current_time() < self._quiet_until
            tick_s = until_beat(self.settings.tick_s) + _AFTER_BEAT_S
            await self._news.wait(min(tick_s, RETRY_S) if soon else tick_s)

    def _publish(self) -> None:
        node = self._node
        if self._is_idle() and not (self._reloader.loading or (node.plan and node.plan.offers)):
            self.hardware.forget()
        if node.plan and not self._is_turning_off():
            self._announced, self._announced_digest = node.config, node.digest
            if all(task.settled for task in self._daemons if task.wanted):
                node.digest_in_force = node.digest
        self._publisher.attempt("saved state", self._save)
        status = self._status()
        if anyio.current_time() < self._quiet_until:
            unverified = {daemon.state for daemon in status.daemons} - {State.READY}
            all_adopted = len(self._daemons.adopted()) == len(self._daemons)
            if all_adopted and unverified == {State.STARTING} and self._ending is None:
                return
            self._quiet_until = 0.0
        snapshot = self.snapshot(status)
        self._mishaps.clear()
        self._publisher.publish(snapshot)

    def _is_turning_off(self) -> bool:
        """Until that is over, a job that were given a whole GPU would find it exclusive."""
        return self._node.is_off and bool(self._daemons or not self.hardware.settled)

    def _is_idle(self) -> bool:
        off = self._node.is_off and not self._daemons
        surveyed = self.hardware.node is not None or not self.settings.always_survey
        return off and self.hardware.settled and surveyed

    def _status(self) -> Status:
        daemons = self._watch.hazards.add_to([task.status() for task in self._daemons])
        plan, last = self._node.plan, self._reloader.last
        ready = plan is not None and all(d.state is State.READY for d in daemons if d.planned)
        if self._ending:
            phase, reason = self._ending, self._end_reason
        elif plan is None:
            phase, reason = Phase.STARTING, last.message if last and not last.taken else "starting"
        elif self._is_idle():
            phase, reason = Phase.IDLE, IDLE_REASON
        elif self._is_turning_off():
            waits_for = headline(daemons) if daemons else "the compute modes are being restored"
            ready, phase, reason = False, Phase.RUNNING, f"MPS is being turned off: {waits_for}"
        elif daemons:
            shared = tuple(offer.resource for offer in plan.offers if offer.kind is OfferKind.MPS)
            phase, reason = Phase.RUNNING, headline(daemons, shared)
        else:
            phase, reason = Phase.RUNNING, why_no_daemon(plan, wants_mps=not self._node.is_off)
        return self.settings.flags._replace(
            ready=ready,
            daemons=daemons,
            phase=phase,
            reason=reason,
            pid=os.getpid(),
            config_file=self._source.name,
            config_digest=self._node.digest_in_force,
            last_reload=last,
            reloads=self._reloader.counts,
            warnings=plan.warnings if plan else (),
            notes=self._publisher.notes,
            driver_version=self.hardware.driver_version,
            offers=self.offers.with_health(daemons, "" if phase.serves else reason),
            partitioning=self.offers.partitioning,
            stays_for_offers=self.settings.stays_for_offers,
            held=self._node.held,
            expired_holds=self.offers.expired_holds,
            announced_digest=self._announced_digest,
            turning_off=phase is Phase.RUNNING and self._is_turning_off(),
        )

    def _save(self) -> None:
        hardware, planned = self.hardware, self._node.saved
        self._store.save(
            SavedState(
                plan=planned.plan,
                config_digest=planned.config_digest,
                offers=planned.offers,
                old_holds=self.offers.old_since,
                daemons=tuple(run.saved for run in self._daemons.runs()),
                original_modes=dict(hardware.original_modes),
                driver_version=hardware.driver_version,
                gpus=hardware.gpus,
                modes_unknown=hardware.modes_unknown,
                last_served=hardware.last_served,
                lost_gpus=tuple(sorted(hardware.lost)),
            )
        )
