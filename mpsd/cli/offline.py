"""What `plan`, `labels` and `render` share: a real or simulated node, warnings, and output."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from mpsd.agent.planning import plan_node, survey_node
from mpsd.cli import options
from mpsd.config.model import Config
from mpsd.gpu.model import Node
from mpsd.host.output import write_output
from mpsd.plan import Plan
from mpsd.text import print_warnings, say


def add_simulate(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--simulate",
        metavar="GPUS",
        help="describe the GPUs instead of asking the driver: 8xa100.40gb, h100:7x1g.10gb,t4",
    )


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="write this file, atomically and only if it differs (default: standard output)",
    )


def survey(args: Namespace) -> Node:
    return survey_node(args.simulate)


def plan_on(node: Node, args: Namespace, config: Config) -> Plan:
    return plan_node(options.of(args), config, node)


def warn(warnings: Iterable[str]) -> None:
    print_warnings(warnings)


def emit(args: Namespace, text: str) -> None:
    if args.output in (None, Path("-")):
        sys.stdout.write(text)
    else:
        wrote = write_output(
            options.of(args).spare_config(args.output, "output"), text, durable=True
        )
        outcome = "written" if wrote else "unchanged"
        say(f"{args.output}: {outcome}")
