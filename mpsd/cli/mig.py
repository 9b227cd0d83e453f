"""Cut GPUs into MIG slices as the settings ask, GPU by GPU, changing only what differs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mpsd import text
from mpsd.agent import mig
from mpsd.agent.mig import MigOptions
from mpsd.cli import mig_view, offline, options
from mpsd.cli.mig_view import say
from mpsd.cli.parser import examples_section, positive_duration
from mpsd.gpu.driver import DRIVER_TIMEOUT_S
from mpsd.mig.record import DEFAULT_STATE_DIR

EXAMPLES = """
mpsd mig plan --config-file settings.toml --simulate 8xa100.40gb
mpsd mig plan --config-file layouts.yaml --config-name all-balanced --simulate h200
mpsd mig apply --layout-file layouts.yaml --layout-name all-balanced
mpsd mig apply --config-file settings.toml && mpsd mig reboot-if-required
mpsd mig status
mpsd mig watch --plugin-unit nvidia-k8s-device-plugin.service
mpsd mig apply --disable
"""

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
    add(
        "plan",
        _plan,
        summary,
        options.add_mig_strategy,
        options.add_standalone,
        _add_disable,
        *showing,
    )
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


def _options(args: Namespace) -> MigOptions:
    own = {name: value for name, value in vars(args).items() if name in MigOptions._fields}
    return MigOptions(options.of(args).with_pipe_read(), **own)


def _plan(args: Namespace) -> int:
    plans, warnings = mig.plan(_options(args))
    mig_view.show_plan(plans, warnings, as_json=args.json)
    text.print_warnings(() if args.json else warnings)
    return 0


def _status(args: Namespace) -> int:
    plans, planner, warnings = mig.status(_options(args))
    mig_view.show_status(plans, planner, warnings, as_json=args.json)
    text.print_warnings(() if args.json else warnings)
    return int(bool(warnings) or any(plan.steps for plan in plans))


def _apply(args: Namespace) -> int:
    problems = mig.apply(_options(args), say)
    for problem in problems:
        text.say(str(problem))
    return max((problem.exit_code for problem in problems), default=0)


def _watch(args: Namespace) -> int:
    with suppress(KeyboardInterrupt):
        mig.watch(_options(args), args.interval, say)
    return 0


def _reboot(args: Namespace) -> int:
    if not mig.reboot(_options(args), say):
        say("No reboot is required.")
    return 0
