"""Starting mpsd.service's supervisor for a config that has changed while MPS was off."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mpsd.agent.options import Options
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.status import Phase, Status
from mpsd.systemd import manager
from mpsd.systemd.units import SERVICE

_POLL_S = 0.25


def wake(options: Options, layout: Layout, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while not _settle(options, layout):
        if time.monotonic() > deadline:
            raise HostError(
                f"{SERVICE} has not read its changed config within {timeout_s:g} s; "
                "see `mpsd status`, or run `systemctl reload mpsd`"
            )
        time.sleep(_POLL_S)


@contextmanager
def if_supervised(layout: Layout) -> Iterator[None]:
    """For a request to the supervisor, whose failure is none if there is no supervisor."""
    try:
        yield
    except HostError:
        if _supervises(read_status(layout)):
            raise


def _settle(options: Options, layout: Layout) -> bool:
    """True once the file as it is now has been read, or is sure to be."""
    if (status := read_status(layout)).pid is not None and not _has_read(options, status):
        return False  # nothing to ask systemd until that supervisor has read it or has gone
    unit = manager.state_of(SERVICE)  # first, so that the status is no older than this
    status = read_status(layout)
    if unit.main_pid:  # it watches the file itself, but may be on its way out
        return status.pid == unit.main_pid and _supervises(status) and _has_read(options, status)
    rightly_idle = status.phase is Phase.IDLE and _has_read(options, status)
    if unit.active == "failed":
        manager.systemctl("--no-block", "start", SERVICE)
    elif unit.active in ("active", "reloading") and not rightly_idle:
        manager.systemctl("--no-block", "try-restart", SERVICE)
    return unit.active != "deactivating"


def _supervises(status: Status) -> bool:
    return status.pid is not None and not status.phase.is_ending


def _has_read(options: Options, status: Status) -> bool:
    try:
        data = config_file.read_bytes(options.config_path, regular_only=True)
    except ConfigError:
        return True  # a config that is gone changes nothing
    return status.has_read(config_file.digest(data))
