"""The daemon's log. Any pod can write lines into it, so they are hints and never proof."""

import logging
import os
import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mpsd.host import files

MAX_LOG_BYTES = 1 << 20  # the root is usually a tmpfs, so this is memory
_READ_BYTES = 1 << 16
_READ_LINES = 500  # of a flood, the newest: each costs time, and memory that is never given back
_RELAYED_LINES = 20  # per read, so that a flood cannot drown mpsd's own log
_KEPT_LINES = 200
_LINE_CHARS = 300

_PREFIX = re.compile(r"\[[0-9: .-]+ (?:Control|Server|Other) +[0-9]+\] ?")
_NOISE = re.compile(
    r"Accepting connection\.\.\.|NEW UI|UI closed|Cmd:.*|[0-9. ]*|[0-9]+[MG]"
    r"|No default pinned memory limit.*|User did not send valid credentials|Server \d+ not found!?"
    r"|Starting control daemon using socket.*|To connect CUDA applications to this daemon.*"
)
_SERVER_EXIT = re.compile(r"Server [0-9]+ exited with status (-?[0-9]+)")
_SERVER_ERROR = re.compile(r"Failed to start|fatal exception|[Ff]ailed to ")

log = logging.getLogger(__name__)


class LogNews(NamedTuple):
    server_exits: int = 0  # of any kind: a server that cannot enter the pipe directory exits 0
    server_failures: int = 0
    server_error: str = ""  # the most telling line on why
    last_line: str = ""


def message(line: str) -> str:
    """A line without its time and pid."""
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :][:_LINE_CHARS].strip()


def worth_reading(data: bytes) -> list[str]:
    """The lines that are not a front end's traffic."""
    lines = data.decode(errors="replace").split("\n")
    return [line[: 2 * _LINE_CHARS] for line in lines if not _NOISE.fullmatch(message(line))]


def summarize(lines: list[str]) -> LogNews:
    messages = [message(line) for line in lines]
    statuses = [match[1] for text in messages if (match := _SERVER_EXIT.match(text))]
    errors = [text for text in messages if _SERVER_ERROR.search(text)]
    causes = [text for text in errors if text.startswith("Failed to start")] or errors
    return LogNews(
        server_exits=len(statuses),
        server_failures=sum(status != "0" for status in statuses),
        server_error=causes[-1] if causes else "",
        last_line=messages[-1] if messages else "",
    )


class LogFollower:
    """Copies new lines into mpsd's log, and keeps the file under its cap."""

    def __init__(self, resource: str, path: Path) -> None:
        self._resource = resource
        self._path = path
        self._recent: deque[str] = deque(maxlen=_KEPT_LINES)
        self._inode = self._offset = 0
        with suppress(OSError):
            found = path.stat()
            self._inode, self._offset = found.st_ino, found.st_size

    def read(self, *, relay: bool = True) -> LogNews:
        try:
            lines = self._new_lines()
        except OSError:
            return LogNews()  # a missing log is no reason to doubt the daemon
        if relay:
            for line in lines[-_RELAYED_LINES:]:
                log.info("%s: daemon log: %s", self._resource, message(line))
            if (skipped := len(lines) - _RELAYED_LINES) > 0:
                log.info(
                    "%s: at least %d more lines are in %s", self._resource, skipped, self._path
                )
        return summarize(lines)

    def _new_lines(self) -> list[str]:
        fd = os.open(self._path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(fd)
            if found.st_ino != self._inode or found.st_size < self._offset:
                self._inode, self._offset = found.st_ino, 0
            start = max(self._offset, found.st_size - _READ_BYTES)
            data = os.pread(fd, found.st_size - start, start)
            data = data[: data.rfind(b"\n") + 1]  # the rest of a line comes with the next read
            self._offset = start + len(data)
            lines = worth_reading(b"\n".join(data.rsplit(b"\n", _READ_LINES)[-_READ_LINES:]))
            self._recent.extend(lines)
            if found.st_size > MAX_LOG_BYTES:
                os.ftruncate(fd, 0)  # the daemon appends and never reopens, so no renaming
                self._offset = 0
                with suppress(OSError):
                    kept = "".join(f"{line}\n" for line in self._recent).encode()
                    files.write_atomically(self._path.with_suffix(".log.1"), kept)
            return lines
        finally:
            os.close(fd)
