"""Asking the supervisor to read its config again, and waiting for its answer."""

import signal
import time
from typing import NamedTuple

from mpsd.errors import ConfigError, HostError
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.root.supervisor_process import find_supervisor
from mpsd.root.waiting import await_status
from mpsd.status import Reload, ReloadResult, State, Status


class ReloadAnswer(NamedTuple):
    verdict: str
    reload: Reload
    status: Status


class _Request(NamedTuple):
    """An older supervisor gives no uptime, and does not say what it applied unasked."""

    before: Reload | None
    at: float
    uptime: float

    def answer(self, status: Status) -> Reload | None:
        """The outcome of a reading that began after the request."""
        last = status.last_reload
        if last is None or (self.before and last.read_at == self.before.read_at):
            return None
        if last.read_uptime is None:
            return last if last.read_at >= self.at else None
        return last if last.read_uptime >= self.uptime else None

    def verdict(self, answer: Reload) -> str:
        applied = answer.applied_unasked
        if answer.read_uptime is None and self.before:
            applied = self.before.result is ReloadResult.APPLIED
        unchanged = answer.result is ReloadResult.UNCHANGED
        return "already applied" if unchanged and applied else answer.result


def request_reload(layout: Layout, timeout_s: float) -> ReloadAnswer:
    """Raises ConfigError if the config is refused, and HostError if it is not taken."""
    supervisor = find_supervisor(layout)
    if supervisor is None:
        raise HostError(
            f"mpsd is not running on {layout.root}, as when MPS is off; start it to apply the "
            "config (`systemctl restart mpsd`), or pass its --root"
        )
    with supervisor:
        request = _Request(read_status(layout).last_reload, time.time(), procfs.uptime())
        supervisor.send_signal(signal.SIGHUP)
        await_status(layout, lambda now: supervisor.exited() or _is_final(now, request), timeout_s)
    status = read_status(layout)
    reload = request.answer(status)
    if reload is None:
        raise HostError(f"the supervisor has not read its config yet: {status.reason}")
    if reload.result is ReloadResult.REFUSED:
        raise ConfigError(reload.message)
    if reload.result is ReloadResult.FAILED:
        raise HostError(f"{reload.message}; mpsd keeps trying")
    return ReloadAnswer(request.verdict(reload), reload, status)


def _is_final(status: Status, request: _Request) -> bool:
    reload = request.answer(status)
    if reload is None:
        return False
    if not reload.taken:
        return True
    occupied = [d.clients or d.awaits_jobs for d in status.daemons if d.state is State.DRAINING]
    if status.ready:  # a drain with nobody to wait for is over in a moment
        return status.is_ready_with(reload.digest) and all(occupied)
    stuck = (d.degraded for d in status.daemons if d.state is State.BLOCKED)  # as by a lost GPU
    return any(occupied) or any(stuck)  # which may take days
