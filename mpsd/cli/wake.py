"""Start mpsd.service's supervisor if there is none, and the config has changed since it last ran.

The units of `mpsd install` run this, because with MPS off no process is left to watch the file.
A unit that was stopped stays stopped.
"""

import time
from argparse import ArgumentParser, Namespace

from mpsd.announce.status_file import read_status
from mpsd.cli import options
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file
from mpsd.systemd import manager
from mpsd.systemd.units import SERVICE

EXAMPLES = """
mpsd wake
mpsd wake --reload
"""

_POLL_S, _PATIENCE_S = 0.5, 600


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument(
        "--reload", action="store_true", help="have the config read even if it has not changed"
    )


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    deadline = time.monotonic() + _PATIENCE_S
    # A live supervisor watches the file itself, but it may be on its way out: see that it reads it.
    while args.reload or not _has_been_read(args, layout):
        unit = manager.state_of(SERVICE)
        if unit.active == "inactive":
            break
        if unit.main_pid == 0 and unit.active in ("active", "reloading", "failed"):
            verb = "start" if unit.active == "failed" else "try-restart"
            manager.systemctl("--no-block", verb, SERVICE)
            break
        if time.monotonic() > deadline:
            raise HostError(
                f"{SERVICE} has not read its changed config within {_PATIENCE_S} s; "
                "see `mpsd status`, or run `systemctl reload mpsd`"
            )
        time.sleep(_POLL_S)
    return 0


def _has_been_read(args: Namespace, layout: Layout) -> bool:
    path = args.config_file or config_file.DEFAULT_CONFIG_FILE
    try:
        data = config_file.read_bytes(path, absent_is_off=not args.config_file, regular_only=True)
    except ConfigError:
        return True  # a config that is gone changes nothing
    last = read_status(layout).last_reload
    return last is not None and last.digest == config_file.digest(data)
