"""The published status, and how a reader tells a current one from a stale one.

The supervisor holds a lock on the file for as long as the file is the truth. The kernel drops
the lock when the supervisor dies, and the supervisor drops it when it cannot write a newer file,
so neither a crash nor a full disk leaves a status that passes for current. Locks also work
across PID namespaces, where a pid means nothing.
"""

import time
from pathlib import Path

from mpsd import codec
from mpsd.errors import ConfigError
from mpsd.host import config_file, files, procfs
from mpsd.root.layout import Layout, root_error
from mpsd.root.saved_state import has_saved_state
from mpsd.service import Service, Snapshot
from mpsd.startup import config_reader
from mpsd.status import Phase, State, Status


class StatusFile(Service):
    def __init__(self, layout: Layout) -> None:
        self._file = files.HeldFile(layout.status_file)
        self._written: Status | None = None

    def update(self, snapshot: Snapshot) -> None:
        if snapshot.status == self._written and self._file.is_as_written:
            return
        try:
            self._file.write(codec.pack(snapshot.status))
        except OSError as error:
            raise root_error(f"write {self._file.path}", error) from None
        self._written = snapshot.status


def read_status(layout: Layout) -> Status:
    """The node's status now. `pid` is None when no supervisor vouches for it, 0 if it is hidden.

    Not for the supervisor's own process, where closing the file would drop the lock.
    """
    try:
        status, holder = _read(layout)
    except FileNotFoundError:
        reason = f"mpsd is not running on {layout.root}; start it, or pass its --root"
        return Status(ready=False, phase=Phase.STOPPED, reason=reason)
    except (OSError, ValueError) as error:
        reason = f"cannot read {layout.status_file}: {error}; check its permissions or restart mpsd"
        return Status(ready=False, phase=Phase.STOPPED, reason=reason)
    if holder is None and status.held and not has_saved_state(layout):
        status = status._replace(held={})  # the next supervisor will choose anew
    if holder is None and status.needs_supervisor:
        return _without_supervisor(status, layout)
    if holder is None and _turned_on_since(status):
        reason = (
            f"{status.config_file} now turns MPS on, and mpsd has not started on it or cannot "
            f"write to {layout.root}; see its log, and start it again"
        )
        return status._replace(ready=False, pid=None, reason=reason)
    if status.ready and not layout.ready.exists():
        return status._replace(ready=False, pid=holder, reason=f"{layout.ready} is missing")
    return status._replace(pid=holder)


def may_be_absent(status: Status, path: Path) -> bool:
    """Whether that config's absence means "off", to the supervisor or to the next."""
    if status.config_must_exist or str(path.absolute()) != status.config_file:
        return False
    has_exited_off = status.pid is None and status.phase.serves
    is_default = path == config_file.DEFAULT_CONFIG_FILE  # an older status lacks the flag
    return (has_exited_off and is_default) or status.has_read(config_file.digest(b""))


def counts_our_pids(status: Status) -> bool:
    """If not, the supervisor's pids name other processes here, and ours there."""
    return procfs.counts_pids_as_we_do(status.pid or 0)


def left_serving(layout: Layout) -> tuple[str, ...] | None:
    """The GPUs of the daemons in this boot's last status: empty if it cannot tell, None if none."""
    try:
        daemons = _read(layout)[0].daemons
    except (OSError, ValueError):
        return None
    if not any(daemon.since > time.time() - procfs.uptime() for daemon in daemons):
        return None
    specs = [daemon.limits for daemon in daemons if daemon.limits]
    return tuple(uuid for spec in specs for uuid in spec.uuids if len(specs) == len(daemons))


def _read(layout: Layout) -> tuple[Status, int | None]:
    data, holder = files.read_held(layout.status_file)
    return codec.unpack(Status, data), holder


def _turned_on_since(idle: Status) -> bool:
    """No lock vouches for "off", and a start that cannot write to the root cannot withdraw it."""
    try:
        data = config_file.read_bytes(Path(idle.config_file), regular_only=True)
        if idle.has_read(config_file.digest(data)) or not idle.config_digest:
            return False
        return config_reader.read_config(data, idle.config_file, name=idle.config_name).wants_mps
    except ConfigError:
        return False  # under a config that is refused or gone, the last good plan stays


def _without_supervisor(last: Status, layout: Layout) -> Status:
    """Keep what is history, and check what claims to be the present."""
    reason = last.reason
    if last.phase not in (Phase.STOPPED, Phase.DETACHED):
        reason = f"mpsd has died or cannot write to {layout.root}; see its log, and start it again"
    daemons = []
    for daemon in last.daemons:
        pid = files.lock_holder_at(layout.of(daemon.key).control_lock)
        daemons.append(
            daemon._replace(
                state=State.STOPPED,
                reason="not supervised" if pid is None else "still running, but not supervised",
                pid=pid,
                clients=(),
                servers=(),
                started_at=daemon.started_at if pid == daemon.pid else None,
            )
        )
    last = last._replace(
        offers=tuple(offer.withdrawn(reason) for offer in last.offers),
        holder=None,
        turning_off=False,
    )
    phase = Phase.DETACHED if last.phase is Phase.DETACHED else Phase.STOPPED
    return last._replace(ready=False, phase=phase, reason=reason, pid=None, daemons=tuple(daemons))
