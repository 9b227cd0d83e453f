"""Measure copies of your own command, time-sliced and under MPS, and print the config that won.

It uses the first GPU that the caller can see, needs no root, and changes no GPU setting. A command
that prints a line such as `mpsd-ms 1.76` for each request also gets its median and 99th
percentile. Exits 1 if a copy failed.
"""

import argparse
import json
import shlex
from collections.abc import Callable
from pathlib import Path

from mpsd import codec
from mpsd.cli import command_flags, compare_view, options
from mpsd.cli.command_flags import percentage, positive
from mpsd.cli.parser import add_control_binary, duration, positive_duration
from mpsd.compare.advice import Objective
from mpsd.compare.copies import Trial
from mpsd.compare.run import CompareOptions, Comparison, ComparisonReport
from mpsd.errors import ConfigError
from mpsd.host.output import can_write_output, write_output
from mpsd.text import print_warnings, printable, say

EXAMPLES = """
mpsd compare -- python infer.py
mpsd compare --copies 1,4,8 --threads 12,25,100 --plot sharing.svg -- python infer.py
mpsd compare --copies 1 --neighbour 'python train.py' --json -- python infer.py
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--copies",
        type=_list_of(positive),
        default=(1, 4),
        metavar="N,...",
        help="how many to run at once (default: 1,4)",
    )
    parser.add_argument(
        "--threads",
        type=_list_of(percentage),
        default=(),
        metavar="N,...",
        help="the thread percentages to try (default: an equal share, twice that, and 100)",
    )
    parser.add_argument(
        "--rounds", type=positive, default=5, metavar="N", help="runs of each (default: 5)"
    )
    parser.add_argument(
        "--neighbour",
        type=_words,
        default=(),
        metavar="COMMAND",
        help="keep this running beside the copies, with the same share as each of them",
    )
    parser.add_argument(
        "--neighbour-lead",
        type=duration,
        default=5.0,
        metavar="TIME",
        help="how long it gets to start before they do (default: 5s)",
    )
    parser.add_argument(
        "--goal",
        choices=[goal.value for goal in Objective],
        help="what decides (default: throughput, or with a neighbour, latency)",
    )
    parser.add_argument(
        "--timeout",
        type=positive_duration,
        default=3600.0,
        metavar="TIME",
        help="how long one run may take (default: 1h)",
    )
    parser.add_argument(
        "--allow-busy", action="store_true", help="go on although others are using the GPU"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw the results, as SVG")
    options.add_json(parser)
    add_control_binary(parser)
    command_flags.add_command(parser)


def execute(args: argparse.Namespace) -> int:
    command = command_flags.command_of(args, "mpsd compare")
    if args.plot and not _can_hold_plot(args.plot):
        raise ConfigError(
            f"--plot: cannot write {args.plot}; name a .svg file in a directory of yours"
        )
    chosen = CompareOptions(
        Trial(command, args.neighbour, args.neighbour_lead, args.timeout),
        args.copies,
        args.threads,
        args.rounds,
        Objective(args.goal or (Objective.LATENCY if args.neighbour else Objective.THROUGHPUT)),
        args.allow_busy,
        args.control_binary,
    )
    comparison = Comparison(chosen, say)
    report = comparison.run()
    print_warnings(report.warnings)
    print(json.dumps(codec.encode(report), indent=2) if args.json else _as_text(report))
    if args.plot:
        write_output(
            args.plot, compare_view.as_svg(report.results, _caption(report)), flag="--plot"
        )
    return 130 if comparison.interrupted else int(any(result.failure for result in report.results))


def _can_hold_plot(path: Path) -> bool:
    """Asked before the rounds, which take minutes."""
    return path.suffix.lower() == ".svg" and can_write_output(path)


def _as_text(report: ComparisonReport) -> str:
    failures = [printable(f"{r.setup} failed: {r.failure}") for r in report.results if r.failure]
    parts = (_caption(report), compare_view.as_table(report.results), *failures, report.advice.text)
    return "\n\n".join((*parts, report.advice.config)).rstrip()


def _caption(report: ComparisonReport) -> str:
    return f"{printable(report.gpu)}, driver {report.driver_version}: median (least-most)"


def _list_of(parse: Callable[[str], int]) -> Callable[[str], tuple[int, ...]]:
    return lambda text: tuple(parse(word.strip()) for word in text.split(","))


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a command: {error}") from None
