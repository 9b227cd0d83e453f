"""Waiting on the published status, for the commands that have no event loop."""

import time
from collections.abc import Callable
from pathlib import Path

from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file
from mpsd.root.layout import Layout
from mpsd.root.status_file import may_be_absent, read_status
from mpsd.spec import full_name
from mpsd.status import PLUGIN_CONFIG_TOPIC, ReloadResult, State, Status

_POLL_S = 0.02
_FIRST_WORD_S, _NEXT_WORD_S = 2.0, 10.0


def await_status(
    layout: Layout, is_final: Callable[[Status], bool], timeout_s: float | None
) -> Status:
    """The first status that is final, or the one at the deadline."""
    started = time.monotonic()
    while not is_final(status := read_status(layout)):
        waited_s = time.monotonic() - started
        if timeout_s is not None and waited_s >= timeout_s:
            break
        time.sleep(_POLL_S if waited_s < 10 else 5 * _POLL_S)
    return status


def await_ready(
    layout: Layout,
    config: Path | None,
    resource: str | None,
    timeout_s: float | None,
    say: Callable[[str], None],
) -> None:
    """Raises HostError at the timeout. With none, it gives the reason along the way."""
    said, quiet_until = "", time.monotonic() + _FIRST_WORD_S

    def is_final(status: Status) -> bool:
        nonlocal said, quiet_until
        reason = why_wait(status, config, resource)
        if timeout_s is None and reason not in ("", said) and time.monotonic() > quiet_until:
            say(f"waiting: {reason}")
            said, quiet_until = reason, time.monotonic() + _NEXT_WORD_S
        return not reason

    if reason := why_wait(await_status(layout, is_final, timeout_s), config, resource):
        raise HostError(f"not ready: {reason}")


def why_wait(status: Status, config: Path | None, resource: str | None) -> str:
    """Empty if the node, or that resource, is ready, and that config, if any, is in force."""
    if config and (stale := why_not_applied(status, config, resource)):
        return stale if status.ready else why_not_ready(status, resource) or stale
    return why_not_ready(status, resource)


def why_not_ready(status: Status, resource: str | None = None) -> str:
    """Empty if the node is ready, or that one resource."""
    if resource is None or status.pid is None:
        ready = status.ready and resource is None
        return "" if ready else status.reason or "MPS is not ready"
    name = full_name(resource)
    daemons = status.daemons_of(name)
    for daemon in [each for each in daemons if each.planned] or daemons:
        if daemon.state is not State.READY:
            return daemon.condition
    offers = {offer.resource: offer for offer in status.offers}
    if name in offers and not daemons:
        return next((share.reason for share in offers[name].devices if not share.healthy), "")
    if name in offers and not any(share.healthy for share in offers[name].devices):
        return offers[name].devices[0].reason
    if daemons:
        return ""
    others = ", ".join(dict.fromkeys([*(daemon.resource for daemon in status.daemons), *offers]))
    return f"{name} is not planned here" + (f", only {others}" if others else f": {status.reason}")


def why_not_applied(status: Status, path: Path, resource: str | None) -> str:
    """Empty if that file, or the one that it was rendered from, is in force as it is now."""
    try:
        absent_is_off = may_be_absent(status, path)
        data = config_file.read_bytes(path, absent_is_off=absent_is_off, regular_only=True)
    except ConfigError as error:
        return str(error)
    digest, last = config_file.digest(data), status.last_reload
    if resource and last and last.taken:
        # `config_digest` waits for every resource, and another's trouble is not this one's.
        pending = any(each.limits_pending for each in status.daemons_of(full_name(resource)))
        status = status._replace(config_digest="" if pending else last.digest)
    if status.in_force(digest) or status.in_force(config_file.source_digest(data)):
        return status.notes.get(PLUGIN_CONFIG_TOPIC, "")
    if last and status.has_read(digest) and last.result is ReloadResult.REFUSED:
        return f"mpsd refused the config: {last.message}"
    hint = "see `mpsd status`" if status.pid is not None else "start mpsd again"
    return f"mpsd has not applied {path} as it is now; {hint}"
