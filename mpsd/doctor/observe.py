"""Gathering the facts that the checks start from."""

from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node
from mpsd.doctor.facts import DoctorOptions, NodeFacts
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
from mpsd.root.status_file import read_status
from mpsd.stock_plugin.process import Plugin


def observe(options: Options, *, client: bool) -> NodeFacts:
    config = node = plan = None
    config_error = driver_error = ""
    is_root_given = options.root is not None
    options, _ = options.on_running_node()
    try:
        config = options.load_config()
    except ConfigError as error:
        config_error = str(error)
    layout = options.layout_for(config) if config else options.sparing_input().find_layout()
    status = read_status(layout)
    try:
        node = call_driver(NvmlDriver().survey, options.driver_timeout).result()
    except HostError as error:
        driver_error = str(error)
    if config and node:
        try:
            plan = plan_node(options, config, node)
        except HostError:
            pass  # the check of the driver names the GPU
        except ConfigError as error:
            if status.pid is None:  # else its own verdict counts: it may have other flags
                config_error = str(error)
    settings = DoctorOptions(
        config_file=options.config_path,
        standalone=options.standalone,
        control_binary=options.control_binary,
        selinux_label=options.label,
        plugin=options.plugin() or Plugin(None, "nvidia-device-plugin", options.config_path),
        client=client,
        timeout_s=options.driver_timeout,
        plan_flags=options.sparing_input().as_supervisor_has_them(status).plan_flags(),
        is_root_given=is_root_given,
    )
    return NodeFacts(settings, layout, status, config, node, plan, config_error, driver_error)
