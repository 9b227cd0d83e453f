"""The published status, with what can be found out about its clients."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from mpsd.errors import HostError
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned
from mpsd.root.status_file import counts_our_pids, read_status
from mpsd.status import DaemonStatus, Status
from mpsd.workloads.clients import ClientDetails, describe_clients
from mpsd.workloads.driver import CautiousDriver
from mpsd.workloads.usage import GpuLoad, Usage, Workload, read_usage

_FRESH_S = 15.0  # for the supervisor's figures
_POLL_S, _SURVEY_S = 0.25, 5.0


class Report(NamedTuple):
    layout: Layout
    status: Status
    clients: dict[str, tuple[ClientDetails, ...]]  # by daemon
    clients_note: str = ""  # why some of their details are missing
    workloads: tuple[Workload, ...] = ()
    gpus: tuple[GpuLoad, ...] = ()


def is_unwatched(daemon: DaemonStatus, status: Status) -> bool:
    """Whether it runs with no supervisor to count its clients."""
    return status.pid is None and daemon.pid is not None


def gather_report(layout: Layout, status: Status, driver: CautiousDriver) -> Report:
    node, gap, same_pids, usage = None, "", True, read_usage(layout)
    clients = None
    if any(is_unwatched(daemon, status) for daemon in status.daemons):
        gap = "unknown until mpsd is started again, so jobs may be running"
    elif any(client.pid for daemon in status.daemons for client in daemon.clients):
        same_pids = counts_our_pids(status)
        if not same_pids:
            gap = "mpsd runs in another PID namespace; run `mpsd status` there to see who they are"
        elif being_partitioned(layout):
            gap = "their GPUs and memory are not asked for while `mpsd mig apply` works"
        elif not (clients := _as_published(status, usage)):
            try:
                node = driver.survey()
            except HostError as error:
                gap = f"their GPUs and memory are unknown: {error}"
    if not clients:
        clients = {
            d.key: describe_clients(d, node, same_pids=same_pids, published=usage.clients)
            for d in status.daemons
        }
    return Report(layout, status, clients, gap, usage.workloads, usage.gpus)


def follow_reports(layout: Layout) -> Iterator[Report]:
    """For ever, several a second. It is a new one if the status has changed, or the last is old."""
    report, surveyed_at, driver = None, 0.0, CautiousDriver()
    while True:
        status = read_status(layout)
        if not report or status != report.status or time.monotonic() > surveyed_at + _SURVEY_S:
            report, surveyed_at = gather_report(layout, status, driver), time.monotonic()
        yield report
        time.sleep(_POLL_S)


def _as_published(status: Status, usage: Usage) -> dict[str, tuple[ClientDetails, ...]] | None:
    """Spares asking /proc and the driver, if the supervisor has a fresh figure for every client."""
    measured = (c for c in usage.clients if c.gpus and c.gpus[0].memory_mib is not None)
    known: dict[tuple[object, ...], ClientDetails] = {client[:3]: client for client in measured}
    complete = all(client in known for daemon in status.daemons for client in daemon.clients)
    if not complete or procfs.uptime() > usage.measured_at + _FRESH_S:
        return None
    return {d.key: tuple(known[client] for client in d.clients) for d in status.daemons}
