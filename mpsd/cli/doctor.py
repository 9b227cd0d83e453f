"""Find what is wrong with this node, with a command that fixes it. Exits 1 if a check fails.

It changes nothing. Run it as root, with the flags that `mpsd run` has. It takes --config-file,
--config-name, --standalone and --mig-strategy from the supervisor, unless they are given.
"""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter

from mpsd import codec
from mpsd.cli import host_flags, options
from mpsd.cli.colour import DIM, GREEN, RED, YELLOW, paint
from mpsd.doctor.examine import CHECKS, examine
from mpsd.doctor.finding import Finding, Verdict
from mpsd.doctor.observe import observe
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
    host_flags.add_driver_flags(parser)
    host_flags.add_selinux_label(parser)
    options.add_plugin(parser)


def execute(args: Namespace) -> int:
    facts = observe(options.of(args), client=args.client)
    tally: Counter[Verdict] = Counter()
    checks = []
    for name, finding in examine(facts):
        tally[finding.verdict] += 1
        checks.append({"check": name, **codec.encode(finding)})
        if not args.json:
            print(_as_text(name, finding), flush=True)
    if args.json:
        document = {"ok": not tally[Verdict.FAIL], "root": str(facts.layout.root), "checks": checks}
        print(json.dumps(document, indent=2))
    else:
        print(f"\n{count(tally[Verdict.FAIL], 'failure')}, {count(tally[Verdict.WARN], 'warning')}")
    return 1 if tally[Verdict.FAIL] else 0


def _as_text(name: str, finding: Finding) -> str:
    verdict = paint(f"{finding.verdict:<4}", _COLOURS[finding.verdict])
    line = f"{verdict}  {name:<{_NAME_WIDTH}}  {printable(finding.message)}"
    return f"{line}\n{'fix:':>{_NAME_WIDTH + 6}}  {finding.fix}" if finding.fix else line
