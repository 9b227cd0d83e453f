"""The daemon's log. Any pod can write lines into it, so they are hints and never proof."""

import logging
import os
import re
from collections import deque
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from mpsd.host import files

_KEPT = ".log.1"  # the suffix of the lines that outlast an emptying
REPEATED_FAILURES = 3  # of servers; fewer may be chance
MAX_LOG_BYTES = 1 << 20  # the root is usually a tmpfs, so this is memory
_READ_BYTES = 1 << 16
_READ_LINES = 500  # of a flood, the newest: each costs time, and memory that is never given back
_RELAYED_LINES = 20  # per read, so that a flood cannot drown mpsd's own log
_KEPT_LINES = 200
_LINE_CHARS = 300
_STARTED = b"Starting control daemon"

_PREFIX = r"\[[0-9: .-]+ (?:Control|Server|Other) +[0-9]+\] ?"
_NOISE = (
    r"Accepting connection\.\.\.|NEW UI|UI closed|Cmd:.*|[0-9. ]*|[0-9]+[MG]"
    r"|No default pinned memory limit.*|User did not send valid credentials|Server \d+ not found!?"
    r"|Starting control daemon using socket.*|To connect CUDA applications to this daemon.*"
    r'|ACTIVE|INITIALIZING|FAULT|Unknown command "get_server_status"'
    r"|Device pinned memory limit for device .*|Active Threads? Percentage .*"
)
# What a healthy client causes as it comes and goes, in the words of drivers 470 to 595.
_ROUTINE = (
    r"(?:Volta )?(?:MPS(?: Server)?: )?(?:"
    r"NEW CLIENT .*|Received new client request.*|Creating worker thread.*|.* is associated"
    r"|Status of client .* is ACTIVE|Priority level of client .*|.*assuming client.* exit"
    r"|Client .*(?:connected|exit\..*|exiting\..*)|Client disconnected\..*"
    r"|Number of active client contexts is .*"
    r")"
)
_ARRIVAL = r"NEW CLIENT ([0-9]{1,9}) from user ([0-9]{1,10}):"
_DEPARTURE = r"Client process ([0-9]{1,9}) disconnected"
_FAULT = r"fatal GPU|teardown|sticky error|will be reset|GPU exception|MMU fault"
_CULPRIT = r"Client \{PID: ([0-9]{1,9}),.* encountered a fatal GPU error"
_SERVER_EXIT = r"Server [0-9]+ exited with status (-?[0-9]+)"
_SERVER_ERROR = r"Failed to start|fatal exception|[Ff]ailed to "

log = logging.getLogger(__name__)


class LogNews(NamedTuple):
    server_exits: int = 0  # of any kind: a server that cannot enter the pipe directory exits 0
    server_failures: int = 0
    server_error: str = ""  # the most telling line on why
    last_line: str = ""
    arrivals: tuple[tuple[int, int], ...] = ()  # pid and uid of each client that has knocked
    departures: tuple[int, ...] = ()  # clients that left before anything went wrong
    fault: bool = False  # a server may be in FAULT
    culprits: tuple[int, ...] = ()  # the clients that it blames


def message(line: str) -> str:
    """A line without its time and pid."""
    prefix = re.match(_PREFIX, line)
    return line[prefix.end() if prefix else 0 :][:_LINE_CHARS].strip()


def worth_reading(data: bytes) -> list[str]:
    """The lines that are not a front end's traffic."""
    lines = data.decode(errors="replace").split("\n")
    return [line[: 2 * _LINE_CHARS] for line in lines if not re.fullmatch(_NOISE, message(line))]


def summarize(lines: list[str]) -> LogNews:
    messages = [message(line) for line in lines]
    statuses = [match[1] for text in messages if (match := re.match(_SERVER_EXIT, text))]
    errors = [text for text in messages if re.search(_SERVER_ERROR, text) and not is_routine(text)]
    calm = takewhile(
        lambda text: not (re.search(_FAULT, text) or re.match(_SERVER_EXIT, text)), messages
    )
    causes = [text for text in errors if text.startswith("Failed to start")] or errors
    return LogNews(
        server_exits=len(statuses),
        server_failures=sum(status != "0" for status in statuses),
        server_error=causes[-1] if causes else "",
        last_line=messages[-1] if messages else "",
        arrivals=_arrivals("\n".join(messages)),
        departures=tuple(int(match[1]) for text in calm if (match := re.search(_DEPARTURE, text))),
        fault=any(re.search(_FAULT, text) for text in messages),
        culprits=tuple(int(match[1]) for text in messages if (match := re.search(_CULPRIT, text))),
    )


def is_routine(text: str) -> bool:
    return re.fullmatch(_ROUTINE, text) is not None


def _arrivals(text: str) -> tuple[tuple[int, int], ...]:
    return tuple({int(pid): int(uid) for pid, uid in re.findall(_ARRIVAL, text)}.items())


class LogFollower:
    """Copies new lines into mpsd's log, and keeps the file under its cap."""

    def __init__(self, resource: str, path: Path) -> None:
        self._resource = resource
        self._path = path
        self._recent: deque[str] = deque(maxlen=_KEPT_LINES)
        self._inode = self._offset = 0
        self._relayed: set[str] = set()  # by the last read, so that no probe's echo is repeated
        self._unreported: tuple[tuple[int, int], ...] = ()  # clients from before we followed
        with suppress(OSError):
            found = path.stat()
            self._inode, self._offset = found.st_ino, found.st_size
            self._unreported = _arrivals(os.fsdecode(_tail(path).rpartition(_STARTED)[2]))

    def read(self, *, relay: bool = True) -> LogNews:
        try:
            lines = self._new_lines()
        except OSError:
            return LogNews()  # a missing log is no reason to doubt the daemon
        if relay:
            notable = [text for text in map(message, lines) if not is_routine(text)]
            fresh = [text for text in notable if text not in self._relayed]
            self._relayed = set(notable[-_RELAYED_LINES:])
            for text in fresh[-_RELAYED_LINES:]:
                log.info("%s: daemon log: %s", self._resource, text)
            if (skipped := len(fresh) - _RELAYED_LINES) > 0:
                log.info(
                    "%s: at least %d more lines are in %s", self._resource, skipped, self._path
                )
        news, earlier, self._unreported = summarize(lines), self._unreported, ()
        return news._replace(arrivals=earlier + news.arrivals)

    def _new_lines(self) -> list[str]:
        fd = _open_plainly(self._path, os.O_RDWR)
        try:
            found = os.fstat(fd)
            if found.st_ino != self._inode or found.st_size < self._offset:
                self._inode, self._offset = found.st_ino, 0
            start = max(self._offset, found.st_size - _READ_BYTES)
            data = os.pread(fd, found.st_size - start, start)
            data = data[: data.rfind(b"\n") + 1]  # the rest of a line comes with the next read
            self._offset = start + len(data)
            lines = worth_reading(b"\n".join(data.rsplit(b"\n", _READ_LINES)[-_READ_LINES:]))
            self._recent.extend(line for line in lines if not is_routine(message(line)))
            if found.st_size > MAX_LOG_BYTES:
                os.ftruncate(fd, 0)  # the daemon appends and never reopens, so no renaming
                self._offset = 0
                with suppress(OSError):
                    kept = "".join(f"{line}\n" for line in self._recent).encode()
                    files.write_atomically(self._path.with_suffix(_KEPT), kept)
            return lines
        finally:
            os.close(fd)


def whole_news(path: Path) -> LogNews:
    """All that the present daemon has logged. One that was started with -d keeps two files."""
    present = (_tail(path.with_suffix(_KEPT)) + _tail(path)).rpartition(_STARTED)[2]
    return summarize(worth_reading(_tail(path.with_name("server.log")) + present))


def _tail(path: Path) -> bytes:
    with suppress(OSError), open(path, "rb", opener=_open_plainly) as file:
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), min(size, MAX_LOG_BYTES), max(size - MAX_LOG_BYTES, 0))
    return b""


def _open_plainly(path: str | Path, flags: int) -> int:
    """Neither through a link, nor waiting on a FIFO."""
    return os.open(path, flags | files.UNTRUSTED)
