"""Choose the command, and turn errors into one line and an exit code.

A command is a module of this package with a docstring (its help), `EXAMPLES`,
`configure(parser)` and `execute(args) -> int`. Only the chosen one is imported.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from mpsd import __version__, startup
from mpsd.cli.parser import Parser
from mpsd.errors import MpsdError
from mpsd.host import descriptors
from mpsd.startup import difflib
from mpsd.text import say

COMMANDS = {
    "run": "supervise MPS on this node",
    "demo": "run the supervisor on a simulated node, without root or a GPU",
    "plan": "show what `run` would do; changes nothing",
    "wait": "block until MPS is ready",
    "status": "show each resource's state, limits and clients",
    "incidents": "show what has happened, and to whom",
    "evict": "end a client or a workload without harm to its neighbours",
    "reload": "have the supervisor read its config again, and report the outcome",
    "stop": "stop the supervisor and its daemons, and restore the GPUs",
    "doctor": "find what is wrong with this node, with the fix",
    "exec": "run a command as a client of a resource",
    "job": "run a command under a private daemon, without root",
    "slurm": "for Slurm's gres/mps: the prolog, the epilog and the task prolog",
    "compare": "measure copies of a command, time-sliced and under MPS",
    "device-plugin": "serve the node's shares and GPUs to the kubelet",
    "dra": "serve shares of any size to Kubernetes, as a DRA driver",
    "labels": "print the node's labels",
    "render": "write any form of settings as the device plugin's YAML",
    "mig": "plan, apply and watch MIG partitions",
    "clear-xids": "offer a device again after a fatal Xid",
    "hold": "own the daemons, so that they outlive the supervisor's container",
    "mount-shm": "mount the tmpfs that pods get as /dev/shm",
    "install": "write the systemd units",
    "wake": "for those units: start an idle mpsd whose config has changed",
}


def main_parser() -> Parser:
    listing = "\n".join(f"  {name:<15}{summary}" for name, summary in COMMANDS.items())
    parser = Parser(
        prog="mpsd",
        usage="mpsd COMMAND [FLAGS]",
        description=f"Supervise NVIDIA's Multi-Process Service (MPS).\n\ncommands:\n{listing}",
        epilog="`mpsd COMMAND --help` has the flags and examples. Every flag can also be given\n"
        "in the environment, as MPSD_<COMMAND>_<FLAG>, or for all commands as MPSD_<FLAG>.\n"
        "New here? Try `mpsd demo`.",
    )
    parser.add_argument("--version", action="version", version=f"mpsd {__version__}")
    return parser


def _module_of(command: str) -> ModuleType:
    return importlib.import_module(f"mpsd.cli.{command.replace('-', '_')}")


def command_parser(name: str) -> Parser:
    module = _module_of(name)
    parser = Parser.with_examples(f"mpsd {name}", module.__doc__ or "", module.EXAMPLES)
    parser.set_defaults(execute=module.execute)
    module.configure(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    descriptors.fill_closed_streams()
    try:
        if not words or words[0] not in COMMANDS:
            return _no_command(words)
        if argv is None:
            _module_of(words[0])
            startup.set_modules_aside()
        args = command_parser(words[0]).parse_args(words[1:])
        code: int = args.execute(args)
        sys.stdout.flush()
    except MpsdError as error:
        say(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `mpsd plan | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code


def _no_command(words: Sequence[str]) -> int:
    parser = main_parser()
    if words and not words[0].startswith("-"):
        nearest = difflib.get_close_matches(words[0], COMMANDS, n=1)
        hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
        parser.error(f"unknown command {words[0]!r}{hint}")
    parser.parse_args(words)  # --help and --version end here
    parser.print_help(sys.stderr)
    return 2
