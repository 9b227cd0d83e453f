"""Start mpsd.service's supervisor if there is none, and the config has changed since it last ran.

The units of `mpsd install` run this, because with MPS off no process is left to watch the file.
A unit that was stopped stays stopped.
"""

import time
from argparse import ArgumentParser, Namespace

from mpsd.announce.status_file import read_status
from mpsd.cli import options, reload
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file
from mpsd.status import Phase, Status
from mpsd.systemd import manager
from mpsd.systemd.units import SERVICE

EXAMPLES = """
mpsd wake
mpsd wake --reload
"""

_POLL_S = 0.25


def configure(parser: ArgumentParser) -> None:
    reload.configure(parser)
    parser.add_argument(
        "--reload", action="store_true", help="if there is a supervisor, do `mpsd reload` first"
    )


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    if args.reload:
        try:
            reload.execute(args)
        except HostError:
            if _supervises(read_status(layout)):
                raise
    deadline = time.monotonic() + args.timeout
    while not _settle(args, layout):
        if time.monotonic() > deadline:
            raise HostError(
                f"{SERVICE} has not read its changed config within {args.timeout:g} s; "
                "see `mpsd status`, or run `systemctl reload mpsd`"
            )
        time.sleep(_POLL_S)
    return 0


def _settle(args: Namespace, layout: Layout) -> bool:
    """True once the file as it is now has been read, or is sure to be."""
    if (status := read_status(layout)).pid is not None and not _has_read(args, status):
        return False  # nothing to ask systemd until that supervisor has read it or has gone
    unit = manager.state_of(SERVICE)  # first, so that the status is no older than this
    status = read_status(layout)
    if unit.main_pid:  # it watches the file itself, but may be on its way out
        return status.pid == unit.main_pid and _supervises(status) and _has_read(args, status)
    rightly_idle = status.phase is Phase.IDLE and _has_read(args, status)
    if unit.active == "failed":
        manager.systemctl("--no-block", "start", SERVICE)
    elif unit.active in ("active", "reloading") and not rightly_idle:
        manager.systemctl("--no-block", "try-restart", SERVICE)
    return unit.active != "deactivating"


def _supervises(status: Status) -> bool:
    return status.pid is not None and status.phase in (Phase.STARTING, Phase.RUNNING, Phase.IDLE)


def _has_read(args: Namespace, status: Status) -> bool:
    path = args.config_file or config_file.DEFAULT_CONFIG_FILE
    try:
        data = config_file.read_bytes(path, regular_only=True)
    except ConfigError:
        return True  # a config that is gone changes nothing
    return status.last_reload is not None and status.last_reload.digest == config_file.digest(data)
