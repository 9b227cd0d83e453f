"""Have the supervisor read its config again, wait for the outcome, and report it.

Exits 0 once the config is in force and the node is ready, 2 if the config was refused (the last
good plan stays), and 1 if the node is not ready, as while a daemon drains.
"""

from argparse import ArgumentParser, Namespace

from mpsd.agent.reload import request_reload
from mpsd.cli import options
from mpsd.cli.parser import duration
from mpsd.errors import HostError
from mpsd.status import State
from mpsd.text import printable

EXAMPLES = """
mpsd reload
mpsd reload --root /mps --timeout 5m
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument(
        "--timeout",
        type=duration,
        default=40.0,
        metavar="TIME",
        help="how long to wait for the outcome (default: 40s)",
    )


def execute(args: Namespace) -> int:
    verdict, reload, status = request_reload(options.find_layout(args), args.timeout)
    for warning in status.warnings:
        print(printable(f"warning: {warning}"))
    print(printable(f"{verdict}: {reload.message}"))
    for daemon in status.daemons:
        if daemon.state is not State.READY or daemon.reason:
            print(printable(daemon.condition))
    if not status.is_ready_with(reload.digest):
        raise HostError("the config is taken, but not yet in force; follow it with `mpsd wait`")
    return 0
