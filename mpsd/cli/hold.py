"""Be the parent of the control daemons, so that they outlive the container of `mpsd run --holder`.

It reads no config. It needs root, the supervisor's PID namespace, and ROOT/shm, which it gives its
daemons as /dev/shm. On SIGTERM or SIGINT it runs `mpsd stop`, which ends every MPS job, and exits.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpsd.cli.parser import add_control_binary, add_log_format, positive_duration
from mpsd.holder.server import hold
from mpsd.root.layout import DEFAULT_ROOT, Layout

EXAMPLES = """
mpsd hold
mpsd hold --root /mps --stop-timeout 1m
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        type=Path,
        default=DEFAULT_ROOT,
        metavar="DIR",
        help="the supervisor's MPS root (default: %(default)s)",
    )
    add_control_binary(parser, "the one program that it starts")
    parser.add_argument(
        "--stop-timeout", type=positive_duration, metavar="TIME", help="as for `mpsd stop`"
    )
    add_log_format(parser)


def execute(args: Namespace) -> int:
    given = {
        "--control-binary": args.control_binary,
        "--stop-timeout": args.stop_timeout and f"{args.stop_timeout:.9f}",
        "--log-format": args.log_format,
    }
    stop_flags = [f"{flag}={value}" for flag, value in given.items() if value]
    return hold(Layout(args.root.absolute()), args.control_binary, args.log_format, stop_flags)
