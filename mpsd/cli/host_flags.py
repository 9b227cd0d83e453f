"""The flags for the driver and SELinux, which several commands share."""

from argparse import ArgumentParser

from mpsd.agent.options import Options
from mpsd.cli.parser import add_control_binary, add_log_format, positive_duration
from mpsd.nvidia import SELINUX_LABEL

_DEFAULTS = Options()


def add_selinux_label(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--selinux-label",
        metavar="LABEL|off",
        default=SELINUX_LABEL,
        help="for the pipe directory and shm, where SELinux is on (default: %(default)s)",
    )


def add_driver_flags(parser: ArgumentParser) -> None:
    add_control_binary(parser)
    add_duration(parser, "--driver-timeout", "how long a driver call may take")


def add_host_flags(parser: ArgumentParser) -> None:
    """The flags that `stop` needs too."""
    add_driver_flags(parser)
    parser.add_argument(
        "--compute-mode",
        choices=("exclusive", "keep"),
        default=_DEFAULTS.compute_mode,
        help="make the GPUs EXCLUSIVE_PROCESS while MPS runs, or leave their mode alone "
        "(default: %(default)s)",
    )
    add_duration(parser, "--probe-timeout", "how long a daemon may take to answer")
    add_duration(parser, "--stop-timeout", "how long a stop may take; clients get half")
    add_log_format(parser)


def add_duration(parser: ArgumentParser, flag: str, what: str) -> None:
    default_s = getattr(_DEFAULTS, flag.lstrip("-").replace("-", "_"))
    parser.add_argument(
        flag,
        type=positive_duration,
        default=default_s,
        metavar="TIME",
        help=f"{what} (default: {default_s:g}s)",
    )
