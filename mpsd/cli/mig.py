"""Cut GPUs into MIG slices as the settings ask, GPU by GPU, changing only what differs."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from mpsd.agent import mig_follow
from mpsd.agent.options import Options
from mpsd.cli import mig_view, offline, options
from mpsd.cli.mig_view import say
from mpsd.cli.parser import examples_section, positive_duration
from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.driver import DRIVER_TIMEOUT_S
from mpsd.gpu.model import Node
from mpsd.gpu.partitions import MigNode
from mpsd.mig.apply import Outcome, apply
from mpsd.mig.node import Host
from mpsd.mig.plan import GpuPlan, Planner, layout_warnings
from mpsd.mig.reboot import reboot_if_required
from mpsd.mig.record import DEFAULT_STATE_DIR, StateDir
from mpsd.mig.words import title
from mpsd.systemd import manager
from mpsd.text import printable

EXAMPLES = """
mpsd mig plan --config-file settings.toml --simulate 8xa100.40gb
mpsd mig plan --config-file layouts.yaml --config-name all-balanced --simulate h200
mpsd mig apply --layout-file layouts.yaml --layout-name all-balanced
mpsd mig apply --config-file settings.toml && mpsd mig reboot-if-required
mpsd mig status
mpsd mig watch --plugin-unit nvidia-k8s-device-plugin.service
mpsd mig apply --disable
"""

_NOT_TAKEN = " (no MIG layout is taken)"
_Flags = Callable[[ArgumentParser], None]


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def add(name: str, action: Callable[[Namespace], int], summary: str, *extra: _Flags) -> None:
        examples = "\n".join(line for line in EXAMPLES.splitlines() if f"mig {name}" in line)
        child = actions.add_parser(
            name, help=summary, description=summary, epilog=examples_section(examples)
        )
        child.set_defaults(action=action)
        for add_flags in (options.add_config, options.add_root, _add_host, *extra):
            add_flags(child)

    showing = (_add_layout, offline.add_simulate, options.add_json)
    following = (options.add_mig_strategy, options.add_mig_followers)
    summary = "show the steps that apply would take, and why"
    add("plan", _plan, summary, options.add_mig_strategy, _add_disable, *showing)
    add("apply", _apply, "take those steps", _add_layout, _add_disable, *following)
    add("status", _status, "show each GPU's slices; exit 0 only if none differs", *showing)
    add("watch", _watch, "follow the slices that others make", _add_interval, *following)
    add("reboot-if-required", _reboot, "reboot, once, if apply left a mode waiting for a reset")


def execute(args: Namespace) -> int:
    return int(args.action(args))


def _add_host(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        default=DEFAULT_STATE_DIR,
        metavar="DIR",
        help="where resets and reboots are recorded; it must survive one (default: %(default)s)",
    )
    parser.add_argument(
        "--driver-timeout",
        type=positive_duration,
        default=4 * DRIVER_TIMEOUT_S,  # a change of mode resets the GPU
        metavar="TIME",
        help="how long the driver may take over one GPU (default: %(default)g s)",
    )


def _add_layout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--layout-file",
        type=Path,
        metavar="FILE",
        help="a mig-parted config, for a node whose --config-file holds its sharing settings",
    )
    parser.add_argument(
        "--layout-name", metavar="NAME", help="which of its layouts to take, such as all-balanced"
    )


def _add_disable(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--disable", action="store_true", help="remove all slices and turn MIG mode off"
    )


def _add_interval(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--interval",
        type=positive_duration,
        default=5.0,
        metavar="TIME",
        help="how often to look; SIGHUP makes it look at once (default: %(default)g s)",
    )


def _plan(args: Namespace) -> int:
    config = _load_config(args)
    node, planner = _look(args, config, _planner(args, config))
    plans = [planner.plan(seen) for seen in node.gpus]
    warnings = [*_warnings(args, config, plans), *node.faults]
    mig_view.show_plan(plans, warnings, as_json=args.json)
    offline.warn(() if args.json else warnings)
    return 0


def _status(args: Namespace) -> int:
    """Under settings that are refused, what the GPUs have is worth seeing all the more."""
    try:
        config, warnings = _load_config(args), []
    except ConfigError as error:
        config, warnings = Config(), [str(error)]
    node, planner = _look(args, config, Planner(config.mig))
    warnings += node.faults
    try:
        plans = list(map(planner.plan, node.gpus))
    except ConfigError as error:
        plans = list(map(Planner(None).plan, node.gpus))
        warnings.append(str(error))
    mig_view.show_status(plans, planner, warnings, as_json=args.json)
    offline.warn(() if args.json else warnings)
    return int(bool(warnings) or any(plan.steps for plan in plans))


def _apply(args: Namespace) -> int:
    config = _load_config(args)
    planner, host = _planner(args, config), _host(args, config)
    follower = mig_follow.Follower(options.of(args), host.layout, config, say)
    if config.mig is None and not args.disable:
        say('Nothing to do: the partitioning strategy is not "mig", and there is no layout.')
        offline.warn(config.warnings)
        return 0
    outcome = apply(host, planner, lambda gpu, step: say(f"{title(gpu)}: {step.text}"))
    plans, problems = _review(outcome)
    offline.warn(_warnings(args, config, plans))
    node = Node("", tuple(seen.gpu for seen in outcome.node.gpus), outcome.node.faults)
    for failure in follower.follow(node, force=outcome.changed):
        if isinstance(failure, HostError):
            problems.append(failure)
        else:  # a layout or a file that the plugin refuses: applying again would not help
            offline.warn([str(failure)])
    if waiting := [str(plan.seen.gpu.index) for plan in plans if plan.awaits_reset]:
        say(
            f"The MIG mode of GPU {', '.join(waiting)} waits for a reset: run "
            "`mpsd mig reboot-if-required` or `nvidia-smi --gpu-reset`, then apply again."
        )
    elif not problems:
        say("Applied." if outcome.changed else "Nothing to change.")
    for problem in problems:
        print(f"mpsd: {printable(str(problem))}", file=sys.stderr)
    return max((problem.exit_code for problem in problems), default=0)


def _review(outcome: Outcome) -> tuple[list[GpuPlan], list[MpsdError]]:
    """Plan again on what was read back: a GPU is done only if it has no step left."""
    plans: list[GpuPlan] = []
    problems: list[MpsdError] = [HostError(fault) for fault in outcome.node.faults]
    for seen in outcome.node.gpus:
        try:
            plans.append(plan := outcome.planner.plan(seen))
        except ConfigError as error:
            problems.append(error)
            continue
        if plan.steps and not plan.awaits_reset:
            cause = outcome.problems.get(seen.gpu.uuid) or plan.obstacle
            undone = f"a step is left ({plan.steps[0].text}); stop whatever else manages MIG"
            problems.append(HostError(f"{title(seen.gpu)}: {cause or undone}"))
    return plans, problems


def _watch(args: Namespace) -> int:
    config = options.load_config(args)
    host = _host(args, config)
    follower = mig_follow.Follower(options.of(args), host.layout, config, say)
    with suppress(KeyboardInterrupt):
        mig_follow.watch(host, follower, args.interval)
    return 0


def _reboot(args: Namespace) -> int:
    def reboot(reason: str) -> None:
        say(f"rebooting: {reason}")
        manager.systemctl("reboot")

    if not reboot_if_required(_host(args), reboot):
        say("No reboot is required.")
    return 0


def _load_config(args: Namespace) -> Config:
    """The root, the labels and the plugin go by the sharing settings, wherever the layout is."""
    config = options.load_config(args)
    if args.layout_file:
        layout = _load_layout(args.layout_file, args.layout_name)
        warnings = tuple(dict.fromkeys(config.warnings + layout.warnings))
        return config._replace(mig=layout.mig, warnings=warnings)
    if args.layout_name:
        raise ConfigError(
            "--layout-name needs --layout-file; a layout in --config-file is named by "
            "--config-name, after any sharing config, as in shared,all-balanced"
        )
    return _with_its_layout(config)


def _load_layout(path: Path, name: str | None) -> Config:
    try:
        config = _with_its_layout(Options(config_file=path, config_name=name).load_config())
    except ConfigError as error:
        raise ConfigError(str(error).replace("--config-name", "--layout-name")) from None
    if not (config.mig and config.mig.rules):
        raise ConfigError(f"{path} holds no mig-parted layout; point --layout-file at one")
    return config


def _with_its_layout(config: Config) -> Config:
    """Beside sharing settings the reader only warns of a bad layout. Here that is the error."""
    for warning in config.warnings:
        if warning.endswith(_NOT_TAKEN):
            raise ConfigError(warning.removesuffix(_NOT_TAKEN))
    return config


def _host(args: Namespace, config: Config | None = None) -> Host:
    """Without `config`, it works even if the config is broken."""
    layout = options.layout_for(args, config) if config else options.find_layout(args)
    return Host(layout, StateDir(args.state_dir), args.driver_timeout)


def _planner(args: Namespace, config: Config) -> Planner:
    if args.disable and config.mig is not None:
        fix = (
            "choose a layout with `mig-enabled: false` instead"
            if config.mig.rules
            else 'set device-partitioning-strategy = "none" first'
        )
        raise ConfigError(
            f"--disable contradicts the settings; {fix}, or the next apply would turn MIG on again"
        )
    return Planner(config.mig, args.disable)


def _look(args: Namespace, config: Config, planner: Planner) -> tuple[MigNode, Planner]:
    if args.simulate is not None:
        from mpsd.sim.gpus import parse_node, partitions_of

        return MigNode(tuple(map(partitions_of, parse_node(args.simulate).gpus))), planner
    host = _host(args, config)
    node = host.survey()
    return node, host.inform(planner, node.gpus)


def _warnings(args: Namespace, config: Config, plans: Sequence[GpuPlan]) -> list[str]:
    strategy = args.mig_strategy or config.mig_strategy
    of_layout = layout_warnings(plans, strategy, config.mig.rules) if config.mig else ()
    return [*config.warnings, *of_layout]
