"""What a run with no supervisor leaves behind: MPS is off, or the start has failed.

It goes through the supervisor's own services, once each.
"""

import logging
import os
from contextlib import suppress

from mpsd.agent import services
from mpsd.agent.options import Options
from mpsd.control.leftovers import has_leftovers
from mpsd.errors import HostError
from mpsd.root.instance import InstanceLock
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.service import Snapshot
from mpsd.startup import metrics_exporter
from mpsd.status import IDLE_REASON, Phase, Reload, ReloadResult, Status

log = logging.getLogger(__name__)


def announce_off(
    layout: Layout,
    name: str,
    reload: Reload,
    warnings: tuple[str, ...],
    options: Options = Options(),  # noqa: B008 (immutable)
) -> None:
    """What the supervisor would announce, without the cost of starting one."""
    status = options.as_status()._replace(
        ready=True,
        phase=Phase.IDLE,
        reason=IDLE_REASON,
        pid=os.getpid(),
        config_file=name,
        config_digest=reload.digest,
        announced_digest=reload.digest,
        last_reload=reload,
        reloads={reload.result: 1},
        warnings=warnings,
    )
    _publish(layout, status)
    for warning in warnings:
        log.warning("%s", warning)
    log.info("%s: %s shares nothing through it", IDLE_REASON, name)


def announce_failure(
    options: Options, layout: Layout, name: str, before: Status, reload: Reload
) -> None:
    """`before` is the status that this run found. If MPS was off, that is the last good plan."""
    status, refused = read_status(layout), reload.result is ReloadResult.REFUSED
    if status.pid is not None or (status != before and not refused):
        return  # a supervisor speaks for the node, or has done so to its end
    was_off = (before.phase, before.pid, before.config_file) == (Phase.IDLE, None, name)
    stays_off = was_off and reload.result.keeps_off and not has_leftovers(layout)
    if stays_off:
        status = before._replace(ready=True, reason=IDLE_REASON)
    else:
        status = status._replace(ready=False, phase=Phase.STOPPED, reason=reload.message)
    counts = {**before.reloads, reload.result: before.reloads.get(reload.result, 0) + 1}
    status = status._replace(last_reload=reload, reloads=counts)
    try:
        if stays_off:  # `.ready` was withdrawn, if the refusal took a slow driver
            _publish(layout, status, but=services.SYSTEMD)
        elif was_off and not before.ready:
            with suppress(HostError):  # as a rule, the very fault that ended this start
                _publish(layout, status, but=services.SYSTEMD)
        if options.metrics_file:  # it may be from the last boot, and say ready
            metrics_exporter.MetricsExporter(options.metrics_file, None).update(Snapshot(status))
    except HostError as error:
        log.warning("%s", error)


def _publish(layout: Layout, status: Status, but: str = "") -> None:
    """systemd hears of a failed start from its exit status."""
    with InstanceLock(layout):
        for topic, service in services.standard(layout).items():
            if topic != but:
                service.update(Snapshot(status))
