"""Show the control daemons, limits and offers that `mpsd run` would set up. Changes nothing.

The driver is needed only for MPS, and is never asked with --simulate. With --live it also says what
the config would start, change or drain on the running node, and takes --config-file, --config-name,
--standalone and --mig-strategy from the supervisor unless they are given.
"""

import json
from argparse import ArgumentParser, Namespace

from mpsd import codec
from mpsd.agent.dry_run import dry_run
from mpsd.cli import offline, options
from mpsd.cli.plan_view import PlanView, changes_text
from mpsd.errors import ConfigError
from mpsd.text import count, say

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
    live = bool(vars(args).get("live"))
    if live and args.simulate is not None:
        raise ConfigError("--live and --simulate exclude each other; give one")
    found = dry_run(
        options.of(args),
        lambda: offline.survey(args),
        live=live,
        simulated=args.simulate is not None,
        all_offers=args.json,
    )
    plan, changes, warnings = found.plan, found.changes, found.warnings
    view = PlanView(plan, found.gpus)
    if args.json:
        said: dict[str, object] = {"warnings": warnings, "notes": plan.notes}
        if changes is not None:
            said["changes"] = codec.encode(changes)
        print(json.dumps(view.as_json(found.layout) | said, indent=2))
    else:
        text = view.as_text(
            found.config, standalone=found.standalone, mig_strategy=found.mig_strategy
        )
        print(text if changes is None else f"{text}\n\n{changes_text(changes)}", flush=True)
        offline.warn(warnings)
        for note in plan.notes:
            say(f"note: {note}")
    if args.strict and warnings:
        raise ConfigError(f"{count(len(warnings), 'warning')}, and --strict allows none")
    return 0
