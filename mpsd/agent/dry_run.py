"""What `mpsd plan` finds out. It asks the driver only where the answer matters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node
from mpsd.config.model import Config
from mpsd.errors import HostError
from mpsd.gpu.model import Gpu, Node
from mpsd.mig.plan import Planner
from mpsd.mig.warnings import warnings_of
from mpsd.plan import Plan
from mpsd.root.layout import Layout
from mpsd.startup import preview, simulated_gpus


class DryRun(NamedTuple):
    config: Config
    standalone: bool  # as given, or as the supervisor has it
    mig_strategy: str | None  # likewise
    layout: Layout
    gpus: tuple[Gpu, ...]
    plan: Plan
    changes: "list[preview.Change] | None"  # to the running node, if asked for
    warnings: list[str]


def dry_run(
    options: Options, survey: Callable[[], Node], *, live: bool, simulated: bool, all_offers: bool
) -> DryRun:
    """With `all_offers`, it tries the driver even for a config without MPS."""
    status = None
    if live:
        options, status = options.on_running_node()
    config = options.load_config()
    node = survey() if config.wants_mps or simulated else Node("", ())
    minds_mig = config.effective_mig_strategy(options.mig_strategy) != "none"
    matters = minds_mig or options.standalone or status
    if not node.driver_version and (matters or all_offers):
        with suppress(HostError):  # only for the offers, and to warn of what MIG gets wrong
            node = survey()
    if status is None:
        plan, changes, gpus = plan_node(options, config, node), None, node.gpus
    else:
        running = preview.LiveNode(options, status, node)
        plan = running.plan(config)
        changes, gpus = running.changes(plan), running.node.gpus
    layout = options.layout_for(config)
    warnings = [*plan.warnings]
    if config.wants_mps or matters:
        warnings += node.faults
    else:  # so that --json changes no verdict
        plan = plan._replace(notes=(*plan.notes, *node.faults))
    if config.mig and simulated:
        warnings += _check_partitions(config, node, options)
    warnings = [*dict.fromkeys(warnings)]
    return DryRun(
        config, options.standalone, options.mig_strategy, layout, gpus, plan, changes, warnings
    )


def _check_partitions(config: Config, node: Node, options: Options) -> Iterator[str]:
    """What `mig plan` would refuse or warn of, so that --strict covers the whole config."""
    plans = [Planner(config.mig).plan(simulated_gpus.partitions_of(gpu)) for gpu in node.gpus]
    return warnings_of(
        config,
        plans,
        lambda gpus: plan_node(options, config, Node(node.driver_version, gpus)),
        options.mig_strategy,
        standalone=options.standalone,
    )
