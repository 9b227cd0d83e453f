"""The plan for this node: a config, its GPUs, and the flags that bear on both."""

import os
from collections.abc import Mapping

from mpsd.agent.options import Options
from mpsd.agent.variables import ignored_variables
from mpsd.config.model import Config
from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.plan import MissingGpuError, Plan, make_plan
from mpsd.root.layout import Layout
from mpsd.startup import driver_calls, nvml, simulated_gpus


def survey_node(simulate: str | None) -> Node:
    """The GPUs that --simulate describes, or else the driver's."""
    if simulate is not None:  # which says nothing of the driver
        return simulated_gpus.parse_node(simulate)._replace(driver_version="")
    try:
        return driver_calls.call_driver(nvml.NvmlDriver().survey).result()
    except HostError as error:
        raise HostError(f"{error}; or describe the GPUs, as in --simulate 8xa100.40gb") from None


def plan_node(
    options: Options, config: Config, node: Node, held: Mapping[str, str] | None = None
) -> Plan:
    """Raises ConfigError, or HostError if the config may mean a GPU that cannot be reached."""
    try:
        plan = unchecked_plan(options, config, node, held)
    except MissingGpuError as error:
        raise error.given(next(iter(node.faults), "")) from None
    layout = options.layout_for(config)
    for daemon in plan.daemons:
        layout.check_fits(daemon.name)
    ignored = ignored_variables(os.environ, options.standalone, plan.daemons, str(layout.root))
    return plan._replace(warnings=(*plan.warnings, *ignored))


def unchecked_plan(
    options: Options, config: Config, node: Node, held: Mapping[str, str] | None = None
) -> Plan:
    """Whatever the root and the environment are: enough to describe the node, not to run it."""
    return make_plan(
        config,
        node.gpus,
        mig_strategy=options.mig_strategy,
        standalone=options.standalone,
        held=held,
        driver_version=node.driver_version,
    )


def why_root_moves(options: Options, config: Config, plan: Plan, running: Layout) -> str:
    """Empty unless its daemons would lie under another root than the one that pods have mounted."""
    if not plan.daemons or (layout := options.layout_for(config)) == running:
        return ""
    return (
        f"flags.mpsRoot would move the root to {layout.root}, away from the pods that have it "
        "mounted; put it back, or stop mpsd and start it again"
    )
