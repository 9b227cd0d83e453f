"""What each `mpsd mig` command does on this node."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from mpsd.agent import mig_follow
from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node, survey_node
from mpsd.config.model import NO_LAYOUT_TAKEN, Config
from mpsd.config.reader import read_config
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.model import Gpu, Node
from mpsd.gpu.partitions import MigNode
from mpsd.host import config_file
from mpsd.mig.apply import apply as apply_plan
from mpsd.mig.node import Host
from mpsd.mig.plan import GpuPlan, Planner, Step
from mpsd.mig.reboot import reboot_if_required
from mpsd.mig.record import DEFAULT_STATE_DIR, StateDir
from mpsd.mig.warnings import warnings_of
from mpsd.mig.words import title
from mpsd.root.status_file import read_status
from mpsd.startup import simulated_gpus
from mpsd.systemd import manager
from mpsd.text import print_warnings

_Say = Callable[[str], None]


class MigOptions(NamedTuple):
    shared: Options  # `with_pipe_read`
    state_dir: Path = DEFAULT_STATE_DIR
    layout_file: Path | None = None
    layout_name: str | None = None
    disable: bool = False
    simulate: str | None = None


def plan(options: MigOptions) -> tuple[list[GpuPlan], list[str]]:
    """Each GPU's steps, and the warnings."""
    config = _load_config(options)
    node, planner = _look(options, _planner(options, config))
    plans = [planner.plan(seen) for seen in node.gpus]
    return plans, [*_warnings(options, config, plans, node), *node.faults]


def status(options: MigOptions) -> tuple[list[GpuPlan], Planner, list[str]]:
    """Under settings that are refused, what the GPUs have is worth seeing all the more."""
    try:
        config, warnings = _load_config(options), []
    except ConfigError as error:
        config, warnings = Config(), [str(error)]
    node, planner = _look(options, Planner(config.mig))
    warnings += node.faults
    try:
        plans = list(map(planner.plan, node.gpus))
    except ConfigError as error:
        plans = list(map(Planner(None).plan, node.gpus))
        warnings.append(str(error))
    return plans, planner, warnings


def apply(options: MigOptions, say: _Say) -> list[MpsdError]:
    """Take the steps, and tell the labels and the plugin. Returns what is left undone."""
    config = _load_config(options)
    planner, host = _planner(options, config), _host(options)
    follower = mig_follow.Follower(options.shared, host.layout, config, say)
    if config.mig is None and not options.disable:
        say('Nothing to do: the partitioning strategy is not "mig", and there is no layout.')
        print_warnings(config.warnings)
        return []
    changed: list[Gpu] = []

    def report(gpu: Gpu, step: Step) -> None:
        changed.append(gpu)
        say(f"{title(gpu)}: {step.text}")

    applied = apply_plan(host, planner, report)
    plans, problems = applied.review()
    print_warnings(_warnings(options, config, plans, applied.node, changed))
    gpus = tuple(seen.gpu for seen in applied.node.gpus)
    node = Node(applied.node.driver_version, gpus, applied.node.faults)
    for failure in follower.follow(node, force=applied.changed):
        if isinstance(failure, HostError):
            problems.append(failure)
        else:  # a layout or a file that the plugin refuses: applying again would not help
            print_warnings([str(failure)])
    if waiting := [str(plan.seen.gpu.index) for plan in plans if plan.awaits_reset]:
        say(
            f"The MIG mode of GPU {', '.join(waiting)} waits for a reset: run "
            "`mpsd mig reboot-if-required` or `nvidia-smi --gpu-reset`, then apply again."
        )
    elif not problems:
        say("Applied." if applied.changed else "Nothing to change.")
    return problems


def watch(options: MigOptions, interval_s: float, say: _Say) -> None:
    config = options.shared.load_config()
    host = _host(options)
    follower = mig_follow.Follower(options.shared, host.layout, config, say)
    mig_follow.watch(host, follower, interval_s)


def reboot(options: MigOptions, say: _Say) -> bool:
    """False if no reboot is required."""

    def now(reason: str) -> None:
        say(f"rebooting: {reason}")
        manager.systemctl("reboot")

    return reboot_if_required(_host(options), now)


def _load_config(options: MigOptions) -> Config:
    """The root, the labels and the plugin go by the sharing settings, wherever the layout is."""
    config = options.shared.load_config()
    if options.layout_file:
        layout = _load_layout(options.layout_file, options.layout_name)
        warnings = tuple(dict.fromkeys(config.warnings + layout.warnings))
        return config._replace(mig=layout.mig, warnings=warnings)
    if options.layout_name:
        raise ConfigError(
            "--layout-name needs --layout-file; a layout in --config-file is named by "
            "--config-name, after any sharing config, as in shared,all-balanced"
        )
    return _with_its_layout(config)


def _load_layout(path: Path, name: str | None) -> Config:
    data, source = (
        config_file.read_bytes(path, fix="check --layout-file"),
        config_file.name_of(path),
    )
    config = _with_its_layout(
        read_config(data, source, name=f",{name or ''}", flag="--layout-name")
    )
    if not (config.mig and config.mig.rules):
        raise ConfigError(f"{path} holds no mig-parted layout; point --layout-file at one")
    return config


def _with_its_layout(config: Config) -> Config:
    """Beside sharing settings the reader only warns of a bad layout. Here that is the error."""
    for warning in config.warnings:
        if warning.endswith(NO_LAYOUT_TAKEN):
            raise ConfigError(warning.removesuffix(NO_LAYOUT_TAKEN))
    return config


def _host(options: MigOptions) -> Host:
    """It works even if the config is broken."""
    shared = options.shared
    return Host(shared.find_layout(), StateDir(options.state_dir), shared.driver_timeout)


def _planner(options: MigOptions, config: Config) -> Planner:
    if options.disable and config.mig is not None:
        fix = (
            "choose a layout with `mig-enabled: false` instead"
            if config.mig.rules
            else 'set device-partitioning-strategy = "none" first'
        )
        raise ConfigError(
            f"--disable contradicts the settings; {fix}, or the next apply would turn MIG on again"
        )
    return Planner(config.mig, options.disable)


def _look(options: MigOptions, planner: Planner) -> tuple[MigNode, Planner]:
    if options.simulate is not None:
        simulated = survey_node(options.simulate)
        gpus = tuple(map(simulated_gpus.partitions_of, simulated.gpus))
        return MigNode(gpus, driver_version=simulated.driver_version), planner
    host = _host(options)
    node = host.survey()
    return node, host.inform(planner, node.gpus)


def _warnings(
    options: MigOptions,
    config: Config,
    plans: Sequence[GpuPlan],
    node: MigNode,
    changed: Sequence[Gpu] = (),
) -> list[str]:
    held = None if options.simulate else read_status(options.shared.find_layout()).held
    of_layout = warnings_of(
        config,
        plans,
        lambda gpus: plan_node(options.shared, config, Node(node.driver_version, gpus), held),
        options.shared.mig_strategy,
        standalone=options.shared.standalone,
        changed=changed,
    )
    return [*config.warnings, *of_layout]
