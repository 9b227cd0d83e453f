"""READY=1, STATUS=, STOPPING=1 and the watchdog."""

import os

from mpsd.errors import HostError
from mpsd.service import Service, Snapshot
from mpsd.startup import sdnotify
from mpsd.status import Status
from mpsd.text import printable

_MAX_STATUS_CHARS = 800  # systemd drops a whole message that is over 4096 bytes


def watchdog_interval_s() -> float | None:
    """The time within which systemd expects each ping, if it expects any of this process."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(microseconds) / 1e6 or None if ours and microseconds.isdecimal() else None


class Systemd(Service):
    def __init__(self) -> None:
        self._watchdog = watchdog_interval_s() is not None
        self._told: set[str] = set()

    def update(self, snapshot: Snapshot) -> None:
        status = snapshot.status
        if not os.environ.get("NOTIFY_SOCKET"):
            return
        facts = [f"STATUS={_line(status)}"]
        if status.ready or "READY=1" in self._told:
            facts.insert(0, "READY=1")  # once: systemd has no word for "no longer ready"
        if status.phase.is_ending:
            facts.insert(0, "STOPPING=1")
        news = [fact for fact in facts if fact not in self._told]
        if news or self._watchdog:
            _send([*news, *(["WATCHDOG=1"] if self._watchdog else [])])
        self._told = set(facts)


def _line(status: Status) -> str:
    line, last = status.reason, status.last_reload
    if last and not last.taken and last.message not in line:
        line += f"; config {last.result}: {last.message}"
    return printable(line)[:_MAX_STATUS_CHARS]


def _send(lines: list[str]) -> None:
    try:
        # A notifier never reconnects, so each message gets its own.
        notifier = sdnotify.SystemdNotifier(debug=True)
        with notifier.socket:
            notifier.socket.setblocking(False)  # or an unread socket would stop supervision
            notifier.notify("\n".join(lines).encode().decode("latin-1"))  # it encodes as Latin-1
    except OSError as error:
        raise HostError(f"cannot notify systemd at NOTIFY_SOCKET: {error.strerror}") from None
