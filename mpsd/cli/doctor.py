"""Find what is wrong with this node, with a command that fixes it. Exits 1 if a check fails.

It changes nothing. Run it as root, with the flags that `mpsd run` has; with none, it takes the
running supervisor's config.
"""

import json
import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from mpsd import codec
from mpsd.announce.plugin_process import Plugin
from mpsd.announce.status_file import read_status
from mpsd.cli import offline, options, run
from mpsd.cli.colour import DIM, GREEN, RED, YELLOW, paint
from mpsd.doctor.checks import CHECKS, examine
from mpsd.doctor.finding import Finding, Verdict, fail
from mpsd.doctor.scene import Scene, Settings
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host import linux
from mpsd.host.config_file import DEFAULT_CONFIG_FILE
from mpsd.text import count, printable

EXAMPLES = """
mpsd doctor
mpsd doctor --client
mpsd doctor --json | jq '.checks[] | select(.verdict == "fail")'
"""

_COLOURS = {Verdict.OK: GREEN, Verdict.SKIP: DIM, Verdict.WARN: YELLOW, Verdict.FAIL: RED}
_NAME_WIDTH = max(map(len, CHECKS))


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_json(parser)
    parser.add_argument(
        "--client",
        action="store_true",
        help="also run a real cuInit through each daemon, which starts a server if there is none",
    )
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    run.add_driver_flags(parser)
    run.add_selinux_label(parser)
    options.add_plugin(parser)


def execute(args: Namespace) -> int:
    scene = _observe(args)
    tally: Counter[Verdict] = Counter()
    checks = []
    for name, finding in _findings(scene):
        tally[finding.verdict] += 1
        checks.append({"check": name, **codec.encode(finding)})
        if not args.json:
            print(_as_text(name, finding), flush=True)
    if args.json:
        document = {"ok": not tally[Verdict.FAIL], "root": str(scene.layout.root), "checks": checks}
        print(json.dumps(document, indent=2))
    else:
        print(f"\n{count(tally[Verdict.FAIL], 'failure')}, {count(tally[Verdict.WARN], 'warning')}")
    return 1 if tally[Verdict.FAIL] else 0


def _findings(scene: Scene) -> Iterable[tuple[str, Finding]]:
    try:
        linux.require_pidfds()
    except HostError as error:  # each check runs in a child, so none of them can
        return [("kernel", fail(str(error), "uname -r; grep Seccomp /proc/self/status"))]
    return examine(scene)


def _as_text(name: str, finding: Finding) -> str:
    verdict = paint(f"{finding.verdict:<4}", _COLOURS[finding.verdict])
    line = f"{verdict}  {name:<{_NAME_WIDTH}}  {printable(finding.message)}"
    return f"{line}\n{'fix:':>{_NAME_WIDTH + 6}}  {finding.fix}" if finding.fix else line


def _observe(args: Namespace) -> Scene:
    config = node = plan = None
    config_error = driver_error = ""
    if args.config_file is None:
        status = read_status(layout := options.find_layout(args))
        if os.path.isfile(status.config_file):
            args.root, args.config_file = layout.root, Path(status.config_file)
    try:
        config = options.load_config(args)
    except ConfigError as error:
        config_error = str(error)
    layout = options.layout_for(args, config)
    status = read_status(layout)
    try:
        node = call_driver(NvmlDriver().survey, args.driver_timeout).result()
    except HostError as error:
        driver_error = str(error)
    if config and node:
        try:
            plan = offline.plan_on(node, args, config)
        except HostError:
            pass  # the check of the driver names the GPU
        except ConfigError as error:
            if status.pid is None:  # else its own verdict counts: it may have other flags
                config_error = str(error)
    return Scene(_settings(args), layout, status, config, node, plan, config_error, driver_error)


def _settings(args: Namespace) -> Settings:
    config_file = args.config_file or DEFAULT_CONFIG_FILE
    return Settings(
        config_file=config_file,
        standalone=args.standalone,
        control_binary=args.control_binary,
        selinux_label=None if args.selinux_label == "off" else args.selinux_label,
        plugin=options.plugin_for(args) or Plugin(None, "nvidia-device-plugin", config_file),
        client=args.client,
        timeout_s=args.driver_timeout,
    )
