"""Show each resource's state and limits, and who uses it. Exits 0 only when the node is ready.

It reads what the supervisor has published and never calls a control daemon, so any user may run
it as often as they like.
"""

import json
import time
from argparse import ArgumentParser, Namespace

from mpsd import keep_released_names
from mpsd.agent.report import follow_reports, gather_report
from mpsd.cli import colour, options
from mpsd.cli.status_view import as_json, as_text
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.workloads.driver import CautiousDriver

keep_released_names(__name__)

EXAMPLES = """
mpsd status
mpsd status --watch
mpsd status --json | jq '.workloads[] | select(.over_limit)'
"""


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
    report = gather_report(layout, read_status(layout), CautiousDriver())
    now = time.time()
    print(json.dumps(as_json(report, now), indent=2) if args.json else as_text(report, now))
    return 0 if report.status.ready else 1


def _watch(layout: Layout, in_json: bool) -> None:
    redraw = colour.on_terminal() and not in_json
    shown, before = "", None
    for report in follow_reports(layout):
        now = time.time()
        if redraw:
            if (text := as_text(report, now)) != shown:
                print(f"\x1b[H\x1b[2J{(shown := text)}", flush=True)
        elif report != before:
            heading = time.strftime("--- %Y-%m-%d %H:%M:%S\n", time.localtime(now))
            text = json.dumps(as_json(report, now)) if in_json else heading + as_text(report, now)
            print(text, flush=True)
        before = report
