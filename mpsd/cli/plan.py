"""Show the control daemons, limits and offers that `mpsd run` would set up. Changes nothing.

The driver is needed only for MPS, and is never asked with --simulate. With --live it also says what
the config would start, change or drain on the running node, and takes --config-file, --config-name,
--standalone and --mig-strategy from the supervisor unless they are given.
"""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress

from mpsd import codec
from mpsd.agent.planning import plan_node
from mpsd.cli import offline, options
from mpsd.cli.plan_view import PlanView, changes_text
from mpsd.config.model import Config, is_slice_name
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.model import Node
from mpsd.mig.plan import Planner, layout_warnings
from mpsd.plan import Plan
from mpsd.startup import preview, simulated_gpus
from mpsd.text import count, printable

EXAMPLES = """
mpsd plan
mpsd plan --live --config-file new.yaml
mpsd plan --config-file settings.yaml --simulate 8xa100.40gb
mpsd plan --config-file values.yaml --config-name mps-4 --simulate h100.80gb --strict
kubectl get configmap nvidia-device-plugin -o yaml | mpsd plan --config-file - --json
"""


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    offline.add_simulate(parser)
    parser.add_argument(
        "--live", action="store_true", help="compare with the running node, and name a drain's jobs"
    )
    options.add_json(parser)
    parser.add_argument("--strict", action="store_true", help="exit 2 if there is any warning")


def execute(args: Namespace) -> int:
    flags, status = options.of(args), None
    if vars(args).get("live"):
        if args.simulate is not None:
            raise ConfigError("--live and --simulate exclude each other; give one")
        flags, status = flags.on_running_node()
    config = flags.load_config()
    node = offline.survey(args) if config.wants_mps or args.simulate else Node("", ())
    mixed = config.effective_mig_strategy(flags.mig_strategy) == "mixed"
    if not node.driver_version and (mixed or flags.standalone or args.json or status):
        with suppress(HostError):  # only for the offers, and to warn of GPUs without slices
            node = offline.survey(args)
    if status is None:
        plan, changes, gpus = plan_node(flags, config, node), None, node.gpus
    else:
        live = preview.LiveNode(flags, status, node)
        plan = live.plan(config)
        changes, gpus = live.changes(plan), live.node.gpus
    layout = flags.layout_for(config)
    warnings = [*plan.warnings, *node.faults]
    if config.mig and args.simulate:
        warnings += _check_partitions(config, node, args.mig_strategy)
    view = PlanView(plan, gpus)
    if args.json:
        said: dict[str, object] = {"warnings": warnings, "notes": plan.notes}
        if changes is not None:
            said["changes"] = codec.encode(changes)
        print(json.dumps(view.as_json(layout) | said, indent=2))
    else:
        if plan.offers and _needs_offers_table(config, plan, flags.standalone):
            text = view.offers_table()
        else:
            text = view.daemons_table() if plan.daemons else f"No MPS daemon: {_why_none(config)}."
        print(text if changes is None else f"{text}\n\n{changes_text(changes)}", flush=True)
        offline.warn(warnings)
        for note in plan.notes:
            print(f"mpsd: note: {printable(note)}", file=sys.stderr)
    if args.strict and warnings:
        raise ConfigError(f"{count(len(warnings), 'warning')}, and --strict allows none")
    return 0


def _check_partitions(config: Config, node: Node, mig_strategy: str | None) -> Iterator[str]:
    """What `mig plan` would refuse or warn of, so that --strict covers the whole config."""
    plans = [Planner(config.mig).plan(simulated_gpus.partitions_of(gpu)) for gpu in node.gpus]
    rules = config.mig.rules if config.mig else ()
    return layout_warnings(plans, config.effective_mig_strategy(mig_strategy), rules)


def _why_none(config: Config) -> str:
    if config.mps and any(is_slice_name(entry.name) for entry in config.mps.entries):
        return "there is no such slice to share"
    if config.mps:
        return "there is no whole GPU to share"
    if sharing := config.time_slicing:
        shares = (
            f"{sharing.offered_as(name)} at {entry.replicas} replicas"
            for name, entry in sharing.by_name().items()
        )
        return f"the config uses time-slicing ({', '.join(shares)})"
    if config.mig:
        return "the config uses MIG (see `mpsd mig plan`)"
    return "the config shares no GPU"


def _needs_offers_table(config: Config, plan: Plan, standalone: bool) -> bool:
    """Whether the config says more than a daemon for each resource can show."""
    if any(entry.priority for entry in config.entries):
        return True
    slicing = config.time_slicing_in_effect
    picky = slicing and any(entry.devices or entry.rename for entry in slicing.entries)
    return standalone and bool(
        any(daemon.device_name for daemon in plan.daemons)
        or (config.mps and any(is_slice_name(entry.name) for entry in config.entries))
        or picky
    )
