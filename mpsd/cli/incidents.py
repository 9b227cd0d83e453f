"""Show what has happened, and to whom: lost daemons and servers, faults, overruns and evictions.

The record is under the root. It outlives mpsd, and keeps the newest of each kind. Under /run, a
reboot clears it.
"""

import json
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from datetime import datetime

from mpsd import codec
from mpsd.cli import options
from mpsd.text import parse_duration, printable
from mpsd.workloads.incidents import Incident, incidents_since

EXAMPLES = """
mpsd incidents
mpsd incidents --since 2h
mpsd incidents --since '2026-03-01 03:00' --json
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    options.add_json(parser)
    parser.add_argument(
        "--since",
        type=_moment,
        default=0.0,
        metavar="TIME",
        help="only from then on: a duration such as 2h, or a date with an optional time",
    )


def execute(args: Namespace) -> int:
    incidents = incidents_since(options.find_layout(args), args.since)
    if args.json:
        print(json.dumps(codec.encode(incidents), indent=2))
    else:
        print("\n".join(map(_as_text, incidents)) or "no incidents")
    return 0


def _as_text(incident: Incident) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(incident.at))
    gpus = incident.gpus and f"GPU {','.join(map(str, incident.gpus))}"
    where = " on ".join(filter(None, (incident.resource, gpus or incident.gpu)))
    lines = [f"{when}  {incident.kind}  {where}: {incident.detail}"]
    for each in incident.workloads:
        memory = "" if each.memory_mib is None else f", {each.memory_mib} MiB"
        lines.append(f"    {each.title}{memory}")
    return "\n".join(map(printable, lines))


def _moment(text: str) -> float:
    with suppress(ValueError, OverflowError):  # first, as 20260301 is also a number of seconds
        return datetime.fromisoformat(text.strip()).timestamp()
    if (seconds := parse_duration(text)) is None:
        raise ArgumentTypeError(
            f"{text!r} is neither a duration, such as 2h, nor a time, such as '2026-03-01 03:00'"
        )
    return time.time() - seconds
