"""The supervisor on the real host: its parts wired together, its signals and its event loop."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskStatus

from mpsd import startup
from mpsd.agent import services
from mpsd.agent.neighbours import HostNeighbours
from mpsd.agent.options import Options
from mpsd.agent.source import FileSource
from mpsd.control.daemon import WarmServer
from mpsd.control.daemon_host import DaemonOptions, LinuxDaemonHost
from mpsd.control.identity import unreachable_daemons
from mpsd.errors import HostError, MpsdError
from mpsd.gpu.calls import ChildDriver
from mpsd.host import descriptors, logs, signals
from mpsd.host.process import reap_strays
from mpsd.host.shortage import outlast
from mpsd.host.timing import until_beat
from mpsd.root.instance import AlreadyRunningError, InstanceLock
from mpsd.root.layout import Layout
from mpsd.service import Snapshot
from mpsd.startup import held_daemon_host, holder_client, xid_watch
from mpsd.status import Phase, State, Status
from mpsd.supervisor.loop import Supervisor
from mpsd.supervisor.ports import DaemonHost, Settings, Source
from mpsd.supervisor.state import StateFile
from mpsd.systemd.notify import watchdog_interval_s
from mpsd.workloads.watch import WorkloadWatch

log = logging.getLogger(__name__)


class _NodeSupervisor(Supervisor):
    """With the parts of the status that services know."""

    holder: "holder_client.HolderClient | None" = None
    xids: "xid_watch.XidWatch | None" = None

    def snapshot(self, status: Status) -> Snapshot:
        is_leaving = status.phase is Phase.IDLE and self.settings.exit_when_idle
        if isinstance(self._source, FileSource) and not is_leaving:  # the next has seen nothing
            status = status._replace(config_must_exist=not self._source.may_be_absent)
        if self.xids:
            status = self.xids.add_to(status)
        if self.holder:
            status = status._replace(holder=self.holder.status(status.daemons))
        return super().snapshot(status)

    def holder_changed(self) -> None:
        assert self.holder
        self.note("holder", self.holder.fault)
        if not self.holder.fault:
            self._daemons.look_again(State.BACKING_OFF)
        self.changed()


def serve(
    options: Options, layout: Layout, source: Source, driver: ChildDriver, *, stop: bool = False
) -> Phase:
    """Supervise until the end. With `stop`, only tear down what an earlier supervisor left."""
    patience_s = options.stop_timeout if options.holder else 0.0
    with descriptors.shortage_as_error(), _take_root(layout, patience_s) as lock:
        outcome = anyio.run(_serve, options, layout, source, driver, lock, stop)
    if isinstance(outcome, MpsdError):
        raise outcome
    return outcome


async def _serve(
    options: Options,
    layout: Layout,
    source: Source,
    driver: ChildDriver,
    lock: InstanceLock,
    stop: bool,
) -> Phase | MpsdError:
    unreachable, uid = unreachable_daemons(layout), options.warm_server
    daemon_options = DaemonOptions(
        options.control_binary,
        options.label,
        options.probe_timeout,
        options.driver_timeout,
        unreachable,
        None if uid is None else WarmServer(uid, options.driver_timeout),
    )
    host_for: Callable[[str], DaemonHost] = partial(LinuxDaemonHost, layout, daemon_options)
    holder = None
    if options.holder:
        holder = holder_client.HolderClient(
            layout, timeout_s=options.probe_timeout, interval_s=options.probe_interval
        )
        host_for = partial(held_daemon_host.HeldDaemonHost, holder, layout, daemon_options)
    supervisor = _NodeSupervisor(
        _settings(options),
        source,
        driver,
        StateFile(layout),
        host_for,
        [*layout.resources_on_disk(), *unreachable],
        HostNeighbours(layout),
    )
    if isinstance(source, FileSource):
        source.driver_version = lambda: supervisor.hardware.driver_version
    workloads = WorkloadWatch(layout, supervisor, driver.survey, options.probe_interval)
    optional = services.optional(options, layout, supervisor, driver, workloads)
    if holder:
        supervisor.holder, holder.on_change = holder, supervisor.holder_changed
        optional["holder"] = holder
    if options.watch_xids:
        optional["xid watch"] = supervisor.xids = xid_watch.XidWatch(
            layout,
            supervisor,
            supervisor.changed,
            interval_s=options.tick_s,
            timeout_s=options.driver_timeout,
        )
    everyone = services.first(options, layout) | services.standard(layout)
    everyone |= {"workloads": workloads} | optional

    def stop_now() -> None:
        descriptors.lift_limit()
        supervisor.stop()

    actions = {signal.SIGHUP: supervisor.reload, **dict.fromkeys(signals.ENDING, stop_now)}
    if options.on_term == "detach":
        actions[signal.SIGTERM] = supervisor.detach
    startup.collect_often()
    if stop:
        stop_now()
    outcome: Phase | MpsdError
    async with anyio.create_task_group() as tasks:
        await tasks.start(_obey_signals, actions)
        tasks.start_soon(outlast, partial(_do_chores, lock, supervisor, driver))
        for service in everyone.values():
            tasks.start_soon(service.run)
        try:
            outcome = await supervisor.serve(everyone)
        except MpsdError as error:  # raised here, it would leave in an exception group
            outcome = error
        for service in everyone.values():
            await service.finish()
        if outcome is Phase.IDLE and optional:
            supervisor.changed(urgent=True)  # their last notes stay in the idle status
        signal.pthread_sigmask(signal.SIG_BLOCK, signals.ALL)  # a late one must not change the exit
        tasks.cancel_scope.cancel()
    return outcome


def _take_root(layout: Layout, patience_s: float) -> InstanceLock:
    """Wait for a supervisor that is still leaving: an exit would cost a pod the kubelet's back-off.

    A signal to end, though blocked, ends the wait.
    """
    deadline, said = time.monotonic() + patience_s, False
    while time.monotonic() < deadline and signal.sigpending().isdisjoint(signals.ENDING):
        with suppress(AlreadyRunningError):
            return InstanceLock(layout)
        if not said:
            log.info("another mpsd has %s; waiting up to %g s for it", layout.root, patience_s)
        said = True
        time.sleep(0.05)
    return InstanceLock(layout)


def _settings(options: Options) -> Settings:
    watchdog_s = watchdog_interval_s()
    settings = Settings(
        probe_interval_s=options.probe_interval,
        tick_s=min(options.tick_s, watchdog_s / 4) if watchdog_s else options.tick_s,
        server_start_s=options.driver_timeout,
        drain_timeout_s=options.drain_timeout,
        stop_timeout_s=options.stop_timeout,
        exclusive=options.sets_compute_modes,
        exit_when_idle=options.when_idle == "exit",
        watch=not options.no_watch,
        standalone=options.standalone,
        flags=options.as_status(),
    )
    return settings._replace(always_survey=services.need_gpus(options) or settings.stays_for_offers)


async def _obey_signals(
    actions: dict[signal.Signals, Callable[[], None]], *, task_status: TaskStatus[None]
) -> None:
    with anyio.open_signal_receiver(*signals.ALL) as received:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # children inherit the mask
        task_status.started()
        async for signum in received:
            log.info("received %s", signum.name)
            actions[signum]()


async def _do_chores(lock: InstanceLock, supervisor: Supervisor, driver: ChildDriver) -> None:
    while True:
        await anyio.sleep(until_beat(supervisor.settings.tick_s))
        driver.expect_nothing()
        reap_strays()
        logs.flush()
        try:
            lock.renew()
        except AlreadyRunningError as error:
            log.error("the instance lock was deleted, and %s", error)
            supervisor.detach()
        except HostError as error:
            supervisor.note("instance", f"{error}; mpsd keeps trying")
        else:
            supervisor.note("instance", None)
