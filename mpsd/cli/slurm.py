"""Serve Slurm's gres/mps. Slurm runs these, through the three scripts that mpsd ships.

A GPU has a supervisor from its first `mps` job to its last, and is free of MPS for a `gpu` job.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpsd.cli.parser import add_control_binary, duration, examples_section
from mpsd.errors import MpsdError
from mpsd.slurm.jobs import SlurmState
from mpsd.slurm.prolog import PrologOptions, epilog, prolog
from mpsd.slurm.task_prolog import say, task_prolog

EXAMPLES = """
mpsd slurm prolog --one-user
mpsd slurm task-prolog
mpsd slurm epilog
"""


def configure(parser: ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True, metavar="STEP")

    def add(name: str, summary: str) -> ArgumentParser:
        step: ArgumentParser = steps.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=examples_section(f"mpsd slurm {name}"),
        )
        step.add_argument(
            "--state-dir",
            type=Path,
            default=Path("/run/mpsd-slurm"),
            metavar="DIR",
            help="for each GPU's root and log, and the jobs' shares (default: %(default)s)",
        )
        return step

    first = add("prolog", "give an `mps` job a verified daemon, and a `gpu` job none")
    add_control_binary(first)
    first.add_argument(
        "--one-user",
        action="store_true",
        help="keep users apart even where the driver has multiUser: they take turns on a GPU",
    )
    first.add_argument(
        "--no-memory-limit",
        action="store_true",
        help="let a job take all of the GPU's memory, not only its percentage",
    )
    each = add("task-prolog", "print a task's variables, or why it cannot have MPS")
    add("epilog", "stop a GPU's daemon after its last `mps` job, and restore the GPU")
    for step in (first, each):
        step.add_argument(
            "--timeout",
            type=duration,
            default=60.0,
            metavar="TIME",
            help="how long to wait for the daemon (default: 60s)",
        )


def execute(args: Namespace) -> int:
    state = SlurmState(args.state_dir.absolute())
    if args.step == "prolog":
        options = PrologOptions(
            state, args.timeout, args.control_binary, args.one_user, not args.no_memory_limit
        )
        prolog(options, os.environ)
    elif args.step == "epilog":
        epilog(state, os.environ)
    else:
        try:
            for line in task_prolog(state, os.environ, args.timeout):
                print(line)
        except MpsdError as error:
            print(say(f"not running the task: {error}"))
            return error.exit_code
    return 0
