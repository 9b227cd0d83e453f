"""What `plan`, `labels` and `render` share: a real or simulated node, warnings, and output."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from mpsd.cli import options
from mpsd.config.model import Config
from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.host.output import write_output
from mpsd.plan import MissingGpuError, Plan, make_plan
from mpsd.text import printable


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
    if args.simulate is not None:
        from mpsd.sim.gpus import parse_node

        return parse_node(args.simulate)
    from mpsd.gpu.calls import call_driver
    from mpsd.gpu.nvml import NvmlDriver

    try:
        return call_driver(NvmlDriver().survey).result()
    except HostError as error:
        raise HostError(f"{error}; or describe the GPUs, as in --simulate 8xa100.40gb") from None


def plan_on(node: Node, args: Namespace, config: Config) -> Plan:
    """A GPU that the config names and the driver cannot reach is the host's fault."""
    try:
        return make_plan(
            config,
            node.gpus,
            mig_strategy=args.mig_strategy,
            standalone=args.standalone,
            driver_version=node.driver_version,
        )
    except MissingGpuError as error:
        if node.faults:
            raise HostError(f"{node.faults[0]}; without it, {error}") from None
        raise


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"mpsd: warning: {printable(warning)}", file=sys.stderr)


def emit(args: Namespace, text: str) -> None:
    if args.output in (None, Path("-")):
        sys.stdout.write(text)
    else:
        wrote = write_output(options.output_path(args, "output"), text, durable=True)
        outcome = "written" if wrote else "unchanged"
        print(f"mpsd: {printable(str(args.output))}: {outcome}", file=sys.stderr)
