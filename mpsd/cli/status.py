"""Show each resource's state and limits, and who uses it. Exits 0 only when the node is ready.

It reads what the supervisor has published and never calls a control daemon, so any user may run
it as often as they like.
"""

import json
import time
from argparse import ArgumentParser, Namespace
from typing import NoReturn

from mpsd import keep_released_names
from mpsd.cli import colour, options
from mpsd.cli.status_view import Report, as_json, as_text, is_unwatched
from mpsd.errors import HostError
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.status import Status
from mpsd.workloads.clients import ClientDetails, describe_clients
from mpsd.workloads.driver import CautiousDriver
from mpsd.workloads.usage import Usage, read_usage

keep_released_names(__name__)

EXAMPLES = """
mpsd status
mpsd status --watch
mpsd status --json | jq '.workloads[] | select(.over_limit)'
"""

_FRESH_S = 15.0  # for the supervisor's figures
_WATCH_POLL_S = 0.25
_WATCH_SURVEY_S = 5.0


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    options.add_json(parser)
    parser.add_argument(
        "--watch",
        action="store_true",
        help="keep showing changes until interrupted; with --json, one object a line",
    )


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    if args.watch:
        _watch(layout, args.json)
    report = _report(layout, read_status(layout), CautiousDriver())
    now = time.time()
    print(json.dumps(as_json(report, now), indent=2) if args.json else as_text(report, now))
    return 0 if report.status.ready else 1


def _watch(layout: Layout, in_json: bool) -> NoReturn:
    redraw = colour.on_terminal() and not in_json
    report: Report | None = None
    shown, surveyed_at, driver = "", 0.0, CautiousDriver()
    while True:
        status, before = read_status(layout), report
        if (
            not report
            or status != report.status
            or time.monotonic() > surveyed_at + _WATCH_SURVEY_S
        ):
            report, surveyed_at = _report(layout, status, driver), time.monotonic()
        now = time.time()
        if redraw:
            if (text := as_text(report, now)) != shown:
                print(f"\x1b[H\x1b[2J{(shown := text)}", flush=True)
        elif report != before:
            heading = time.strftime("--- %Y-%m-%d %H:%M:%S\n", time.localtime(now))
            text = json.dumps(as_json(report, now)) if in_json else heading + as_text(report, now)
            print(text, flush=True)
        time.sleep(_WATCH_POLL_S)


def _report(layout: Layout, status: Status, driver: CautiousDriver) -> Report:
    node, gap, same_pids, usage = None, "", True, read_usage(layout)
    clients = None
    if any(is_unwatched(daemon, status) for daemon in status.daemons):
        gap = "unknown until mpsd is started again, so jobs may be running"
    elif any(client.pid for daemon in status.daemons for client in daemon.clients):
        same_pids = procfs.counts_pids_as_we_do(status.pid or 0)
        if not same_pids:
            gap = "mpsd runs in another PID namespace; run `mpsd status` there to see who they are"
        elif not (clients := _as_published(status, usage)):
            try:
                node = driver.survey()
            except HostError as error:
                gap = f"their GPUs and memory are unknown: {error}"
    if not clients:
        clients = {d.key: describe_clients(d, node, same_pids=same_pids) for d in status.daemons}
    return Report(layout, status, clients, gap, usage.workloads, usage.gpus)


def _as_published(status: Status, usage: Usage) -> dict[str, tuple[ClientDetails, ...]] | None:
    """Spares asking /proc and the driver, if the supervisor has a fresh figure for every client."""
    measured = (c for c in usage.clients if c.gpus and c.gpus[0].memory_mib is not None)
    known: dict[tuple[object, ...], ClientDetails] = {client[:3]: client for client in measured}
    complete = all(client in known for daemon in status.daemons for client in daemon.clients)
    if not complete or procfs.uptime() > usage.measured_at + _FRESH_S:
        return None
    return {d.key: tuple(known[client] for client in d.clients) for d in status.daemons}
