"""Gathering the facts that the checks start from."""

from pathlib import Path

from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node
from mpsd.doctor.facts import DoctorOptions, NodeFacts
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
from mpsd.root.layout import Layout
from mpsd.stock_plugin.process import Plugin
from mpsd.supervisor.state import peek_state


def observe(options: Options, *, client: bool) -> NodeFacts:
    config = node = plan = None
    config_error = driver_error = ""
    given_root = options.root
    options, status = options.on_running_node()
    layout = options.find_layout()
    try:
        config = options.load_config()
    except ConfigError as error:
        config_error = str(error)
    try:
        node = call_driver(NvmlDriver().survey, options.driver_timeout).result()
    except HostError as error:
        driver_error = str(error)
    known = peek_state(layout).gpus
    if node and not node.faults and status.pid is None:  # a live one reports what it has lost
        lost = (gpu for gpu in known if node.has_lost([gpu]))
        faults = (f"the driver no longer lists GPU {gpu.index} ({gpu.uuid})" for gpu in lost)
        node = node._replace(faults=tuple(faults))
    if config and node:
        try:
            plan = plan_node(options, config, node.with_known(known), status.held)
        except HostError:
            pass  # the check of the driver names the GPU
        except ConfigError as error:
            if status.pid is None:  # else its own verdict counts: it may have other flags
                config_error = str(error)
    saved_as = None if options.can_read_again else Path("FILE")
    settings = DoctorOptions(
        config_file=options.config_path,
        standalone=options.standalone,
        control_binary=options.control_binary,
        selinux_label=options.label,
        plugin=options.plugin() or Plugin(None, "nvidia-device-plugin", options.config_path),
        client=client,
        timeout_s=options.driver_timeout,
        plan_flags=_plan_flags(options._replace(root=given_root), layout, saved_as),
        saved_as=saved_as,
    )
    return NodeFacts(settings, layout, status, config, node, plan, config_error, driver_error)


def _plan_flags(options: Options, layout: Layout, saved_as: Path | None) -> tuple[object, ...]:
    """A needless --root would hide a wrong `mpsRoot`, and keep mpsd from refusing a moved one."""
    is_needed = options.root or options.find_layout() != layout
    flags = options._replace(config_file=saved_as or options.config_file).plan_flags()
    return (*flags, *(("--root", layout.root) if is_needed else ()))
