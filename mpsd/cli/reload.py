"""Have the supervisor read its config again, wait for the outcome, and report it.

Exits 0 once the config is in force and the node is ready, 2 if the config was refused (the last
good plan stays), and 1 if the node is not ready, as while a daemon drains.
"""

import signal
import time
from argparse import ArgumentParser, Namespace

from mpsd.cli import options
from mpsd.cli.parser import duration
from mpsd.cli.supervisor_process import find_supervisor
from mpsd.cli.waiting import await_status
from mpsd.errors import ConfigError, HostError
from mpsd.status import Reload, ReloadResult, State, Status
from mpsd.text import printable

EXAMPLES = """
mpsd reload
mpsd reload --root /mps --timeout 5m
"""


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
        asked_at = time.time()
        supervisor.send_signal(signal.SIGHUP)
        await_status(
            layout, lambda now: supervisor.exited() or _is_final(now, asked_at), args.timeout
        )
    status = await_status(layout, lambda _: True, 0)
    reload = _answer(status, asked_at)
    if reload is None:
        raise HostError(f"the supervisor has not read its config yet: {status.reason}")
    if reload.result is ReloadResult.REFUSED:
        raise ConfigError(reload.message)
    if reload.result is ReloadResult.FAILED:
        raise HostError(f"{reload.message}; mpsd keeps trying")
    for warning in status.warnings:
        print(printable(f"warning: {warning}"))
    print(printable(f"{reload.result}: {reload.message}"))
    for daemon in status.daemons:
        if daemon.state is not State.READY or daemon.reason:
            print(printable(f"{daemon.resource} is {daemon.state}: {daemon.reason}"))
    if not (status.ready and status.config_digest == reload.digest):
        raise HostError("the config is taken, but not yet in force; follow it with `mpsd wait`")
    return 0


def _answer(status: Status, asked_at: float) -> Reload | None:
    last = status.last_reload
    return last if last and last.read_at >= asked_at else None


def _is_final(status: Status, asked_at: float) -> bool:
    reload = _answer(status, asked_at)
    if reload is None:
        return False
    if reload.result in (ReloadResult.REFUSED, ReloadResult.FAILED):
        return True
    draining = [daemon for daemon in status.daemons if daemon.state is State.DRAINING]
    if status.ready:  # a drain with nobody to wait for is over in a moment
        return status.config_digest == reload.digest and all(each.clients for each in draining)
    return any(daemon.clients for daemon in draining)  # which may take days
