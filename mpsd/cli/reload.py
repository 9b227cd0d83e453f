"""Have the supervisor read its config again, wait for the outcome, and report it.

Exits 0 once the config is in force and the node is ready, 2 if the config was refused (the last
good plan stays), and 1 if the node is not ready, as while a daemon drains.
"""

import signal
import time
from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from mpsd.announce.status_file import read_status
from mpsd.cli import options
from mpsd.cli.parser import duration
from mpsd.cli.supervisor_process import find_supervisor
from mpsd.cli.waiting import await_status
from mpsd.errors import ConfigError, HostError
from mpsd.host import procfs
from mpsd.status import Reload, ReloadResult, State, Status
from mpsd.text import printable

EXAMPLES = """
mpsd reload
mpsd reload --root /mps --timeout 5m
"""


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
    layout = options.find_layout(args)
    supervisor = find_supervisor(layout)
    if supervisor is None:
        raise HostError(
            f"mpsd is not running on {layout.root}, as when MPS is off; start it to apply the "
            "config (`systemctl restart mpsd`), or pass its --root"
        )
    with supervisor:
        request = _Request(read_status(layout).last_reload, time.time(), procfs.uptime())
        supervisor.send_signal(signal.SIGHUP)
        await_status(
            layout, lambda now: supervisor.exited() or _is_final(now, request), args.timeout
        )
    status = await_status(layout, lambda _: True, 0)
    reload = request.answer(status)
    if reload is None:
        raise HostError(f"the supervisor has not read its config yet: {status.reason}")
    if reload.result is ReloadResult.REFUSED:
        raise ConfigError(reload.message)
    if reload.result is ReloadResult.FAILED:
        raise HostError(f"{reload.message}; mpsd keeps trying")
    for warning in status.warnings:
        print(printable(f"warning: {warning}"))
    print(printable(f"{request.verdict(reload)}: {reload.message}"))
    for daemon in status.daemons:
        if daemon.state is not State.READY or daemon.reason:
            print(printable(f"{daemon.resource} is {daemon.state}: {daemon.reason}"))
    if not (status.ready and status.config_digest == reload.digest):
        raise HostError("the config is taken, but not yet in force; follow it with `mpsd wait`")
    return 0


def _is_final(status: Status, request: _Request) -> bool:
    reload = request.answer(status)
    if reload is None:
        return False
    if reload.result in (ReloadResult.REFUSED, ReloadResult.FAILED):
        return True
    draining = [daemon for daemon in status.daemons if daemon.state is State.DRAINING]
    if status.ready:  # a drain with nobody to wait for is over in a moment
        return status.config_digest == reload.digest and all(each.clients for each in draining)
    return any(daemon.clients for daemon in draining)  # which may take days
