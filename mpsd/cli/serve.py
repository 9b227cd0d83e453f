"""The supervisor on the real host: its parts wired together, its signals and its event loop."""

import gc
import logging
import signal
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskStatus

from mpsd.announce.systemd import watchdog_interval_s
from mpsd.cli import announcers, logs
from mpsd.cli.source import FileSource
from mpsd.control.identity import unreachable_daemons
from mpsd.control.instance import AlreadyRunningError, InstanceLock
from mpsd.control.layout import Layout
from mpsd.control.neighbours import HostNeighbours
from mpsd.control.site import HostSite, SiteOptions
from mpsd.errors import MpsdError
from mpsd.gpu.calls import ChildDriver
from mpsd.host import descriptors
from mpsd.host.process import reap_strays
from mpsd.status import Phase, Status
from mpsd.supervisor.core import Supervisor
from mpsd.supervisor.ports import Settings, Source
from mpsd.supervisor.state import StateFile

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_MAX_TICK_S = 5.0  # /healthz and the heartbeat in the metrics count on ticks

log = logging.getLogger(__name__)


def load_event_loop() -> None:
    """anyio imports its backend at first use, which is a third of mpsd's start."""
    anyio.run(anyio.sleep, 0)


def serve(
    args: Namespace, layout: Layout, source: Source, driver: ChildDriver, *, stop: bool = False
) -> Phase:
    """Supervise until the end. With `stop`, only tear down what an earlier supervisor left."""
    with descriptors.shortage_as_error(), InstanceLock(layout) as lock:
        outcome = anyio.run(_serve, args, layout, source, driver, lock, stop)
    if isinstance(outcome, MpsdError):
        raise outcome
    return outcome


async def _serve(
    args: Namespace,
    layout: Layout,
    source: Source,
    driver: ChildDriver,
    lock: InstanceLock,
    stop: bool,
) -> Phase | MpsdError:
    unreachable = unreachable_daemons(layout)
    site_options = SiteOptions(
        args.control_binary,
        None if args.selinux_label == "off" else args.selinux_label,
        args.probe_timeout,
        args.driver_timeout,
        unreachable,
    )
    supervisor = Supervisor(
        _settings(args),
        source,
        driver,
        StateFile(layout),
        partial(HostSite, layout, site_options),
        [*layout.resources_on_disk(), *unreachable],
        HostNeighbours(layout),
    )
    if isinstance(source, FileSource):
        source.driver_version = lambda: supervisor.hardware.driver_version
    optional = announcers.optional(args, layout, supervisor, driver)
    everyone = {
        "instance": _Chores(lock, supervisor),
        **announcers.first(args, layout, supervisor),
        **announcers.standard(layout),
        **optional,
    }

    def stop_now() -> None:
        descriptors.lift_limit()
        supervisor.stop()

    actions = {
        signal.SIGHUP: supervisor.reload,
        signal.SIGINT: stop_now,
        signal.SIGQUIT: stop_now,  # as for NVIDIA's daemon
        signal.SIGTERM: supervisor.detach if args.on_term == "detach" else stop_now,
    }
    # Errors and cancelled tasks leave cycles, which at the usual thresholds add up to a mebibyte.
    # With the modules set aside, a full collection is cheap enough to be frequent.
    gc.freeze()
    gc.collect()
    gc.set_threshold(700, 1, 1)
    gc.enable()
    if stop:
        stop_now()
    outcome: Phase | MpsdError
    async with anyio.create_task_group() as tasks:
        await tasks.start(_obey_signals, actions)
        for announcer in optional.values():
            if hasattr(announcer, "run"):
                tasks.start_soon(announcer.run)
        try:
            outcome = await supervisor.run(everyone)
        except MpsdError as error:  # raised here, it would leave in an exception group
            outcome = error
        for announcer in optional.values():
            if hasattr(announcer, "finish"):
                await announcer.finish()
                if outcome is Phase.IDLE:
                    supervisor.changed(urgent=True)  # its last note stays in the idle status
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # a late one must not change the exit
        tasks.cancel_scope.cancel()
    return outcome


def _settings(args: Namespace) -> Settings:
    watchdog_s = watchdog_interval_s()
    # A little late, so that a probe's own publication makes the tick needless.
    tick_s = min(args.probe_interval, _MAX_TICK_S) * 1.05
    return Settings(
        probe_interval_s=args.probe_interval,
        tick_s=min(tick_s, watchdog_s / 4) if watchdog_s else tick_s,
        server_start_s=args.driver_timeout,
        drain_timeout_s=args.drain_timeout,
        stop_timeout_s=args.stop_timeout,
        exclusive=args.compute_mode == "exclusive",
        exit_when_idle=args.when_idle == "exit",
        watch=not args.no_watch,
        always_survey=announcers.need_gpus(args),
        config_name=args.config_name,
    )


async def _obey_signals(
    actions: dict[signal.Signals, Callable[[], None]], *, task_status: TaskStatus[None]
) -> None:
    with anyio.open_signal_receiver(*_SIGNALS) as received:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # children inherit the mask
        task_status.started()
        async for signum in received:
            log.info("received %s", signum.name)
            actions[signum]()


class _Chores:
    """Rides on the announcers' tick."""

    def __init__(self, lock: InstanceLock, supervisor: Supervisor) -> None:
        self._lock = lock
        self._supervisor = supervisor

    def announce(self, status: Status) -> None:
        reap_strays()
        logs.flush()
        try:
            self._lock.renew()
        except AlreadyRunningError as error:
            log.error("the instance lock was deleted, and %s", error)
            self._supervisor.detach()
