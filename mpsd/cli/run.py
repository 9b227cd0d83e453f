"""Supervise MPS: a control daemon for each shared resource or GPU, verified, watched and repaired.

SIGHUP or a change of the file applies a new config, and touches only what differs. SIGINT and
SIGTERM stop the daemons and restore the GPUs. With nothing to share, it says ready and exits.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd import keep_released_names
from mpsd.agent import start
from mpsd.agent.options import Options
from mpsd.agent.start import EXIT_DETACHED as EXIT_DETACHED
from mpsd.cli import host_flags, options
from mpsd.cli.parser import duration
from mpsd.gpu.driver import Driver
from mpsd.host.config_file import DEFAULT_CONFIG_FILE

keep_released_names(__name__)

EXAMPLES = f"""
mpsd run --config-file {DEFAULT_CONFIG_FILE}
mpsd run --config-file mps.yaml --standalone --drain-timeout 1h
"""
_DEFAULTS = Options()


def configure(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_root(parser)
    options.add_mig_strategy(parser)
    options.add_standalone(parser)
    host_flags.add_host_flags(parser)
    host_flags.add_selinux_label(parser)
    parser.add_argument(
        "--when-idle",
        choices=("exit", "wait"),
        default=_DEFAULTS.when_idle,
        help="with nothing to share, exit 0 or stay up, as a container must (default: %(default)s)",
    )
    parser.add_argument(
        "--on-term",
        choices=("stop", "detach"),
        default=_DEFAULTS.on_term,
        help="on SIGTERM, stop the daemons, or exit 75 and leave them to the next mpsd "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--holder",
        action="store_true",
        help="have `mpsd hold` start the daemons, so that they outlive this container",
    )
    parser.add_argument(
        "--watch-xids",
        action="store_true",
        help="make a device's shares unhealthy after a fatal Xid or ECC error; this keeps the "
        "driver open",
    )
    parser.add_argument("--no-watch", action="store_true", help="reload on SIGHUP alone")
    host_flags.add_duration(parser, "--probe-interval", "how often each daemon is probed")
    parser.add_argument(
        "--drain-timeout",
        type=duration,
        metavar="TIME",
        help="how long a daemon that is no longer planned waits for its clients before they are "
        "terminated (default: no limit)",
    )
    parser.add_argument(
        "--warm-server",
        type=_uid,
        metavar="UID",
        help="start each daemon's server for this user ahead of the first client, and say ready "
        "only once it is up",
    )
    options.add_services(parser)
    parser.add_argument(
        "--cdi-dir",
        type=Path,
        metavar="DIR",
        help="keep DIR/mpsd.json, which offers each share to Podman and Docker as a device of "
        "mpsd.local/share; they read /run/cdi and /etc/cdi",
    )


def _uid(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and int(text) < 1 << 31):
        raise ArgumentTypeError(f"{text!r} is not a uid; give the number that `id -u NAME` prints")
    return int(text)


def execute(args: Namespace, driver: Driver | None = None) -> int:
    return start.run(options.of(args), driver)
