"""The plan for this node: a config, its GPUs, and the flags that bear on both."""

from collections.abc import Mapping

from mpsd.agent.options import Options
from mpsd.config.model import Config
from mpsd.gpu.model import Node
from mpsd.plan import MissingGpuError, Plan, make_plan


def plan_node(
    options: Options, config: Config, node: Node, held: Mapping[str, str] | None = None
) -> Plan:
    """Raises ConfigError, or HostError if the config may mean a GPU that cannot be reached."""
    try:
        plan = make_plan(
            config,
            node.gpus,
            mig_strategy=options.mig_strategy,
            standalone=options.standalone,
            held=held,
            driver_version=node.driver_version,
        )
    except MissingGpuError as error:
        raise error.given(next(iter(node.faults), "")) from None
    for daemon in plan.daemons:
        options.layout_for(config).check_fits(daemon.name)
    return plan
