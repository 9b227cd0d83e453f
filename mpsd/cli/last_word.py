"""What a run with no supervisor leaves behind: MPS is off, or the start has failed."""

import logging
import os
import time
from argparse import Namespace
from contextlib import suppress

from mpsd.announce.markers import Markers
from mpsd.announce.status_file import StatusFile, read_status
from mpsd.cli import announcers
from mpsd.control.instance import InstanceLock, has_leftovers
from mpsd.control.layout import Layout
from mpsd.errors import HostError
from mpsd.status import IDLE_REASON, Phase, Reload, ReloadResult, Status

log = logging.getLogger(__name__)


def announce_off(
    layout: Layout,
    name: str,
    reload: Reload,
    warnings: tuple[str, ...],
    config_name: str | None = None,
) -> None:
    """What the supervisor would announce, without the cost of starting one."""
    status = Status(
        ready=True,
        phase=Phase.IDLE,
        reason=IDLE_REASON,
        pid=os.getpid(),
        config_file=name,
        config_digest=reload.digest,
        last_reload=reload,
        reloads={reload.result: 1},
        warnings=warnings,
        config_name=config_name,
    )
    with InstanceLock(layout):
        for warning in warnings:
            log.warning("%s", warning)
        for announcer in announcers.standard(layout).values():
            announcer.announce(status)
    log.info("%s: %s shares nothing through it", IDLE_REASON, name)


def announce_failure(
    args: Namespace, layout: Layout, name: str, before: Status, reload: Reload
) -> None:
    """`before` is the status that this run found. If MPS was off, that is the last good plan."""
    status, refused = read_status(layout), reload.result is ReloadResult.REFUSED
    if status.pid is not None or (status != before and not refused):
        return  # a supervisor speaks for the node, or has done so to its end
    was_off = (before.phase, before.pid, before.config_file) == (Phase.IDLE, None, name)
    stays_off = was_off and refused and not has_leftovers(layout)
    if stays_off:
        status = before._replace(ready=True, reason=IDLE_REASON)
    else:
        status = status._replace(ready=False, phase=Phase.STOPPED, reason=reload.message)
    counts = {**before.reloads, reload.result: before.reloads.get(reload.result, 0) + 1}
    status = status._replace(last_reload=reload, reloads=counts)
    try:
        if stays_off:
            _leave(layout, status)  # `.ready` was withdrawn, if the refusal took a slow driver
        elif was_off and not before.ready:
            with suppress(HostError):  # as a rule, the very fault that ended this start
                _leave(layout, status)
        if args.metrics_file:  # it may be from the last boot, and say ready
            from mpsd.announce import metrics

            metrics.write(args.metrics_file, metrics.render(status, None, time.time()))
    except HostError as error:
        log.warning("%s", error)


def _leave(layout: Layout, status: Status) -> None:
    with InstanceLock(layout):
        StatusFile(layout).announce(status)
        Markers(layout).announce(status)
