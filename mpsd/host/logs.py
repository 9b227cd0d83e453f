"""Logging to standard error: one line an event, whatever it quotes, and never a wait."""

import json
import logging
import os
import sys
import time
from contextlib import suppress

from mpsd.host.outlet import Outlet
from mpsd.text import count, printable

_JOURNAL_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4}
_BACKLOG_S, _LAST_ERROR_S = 2.0, 10.0  # how long an exit waits for the log's reader


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool, journal: bool) -> None:
        super().__init__()
        self._as_json, self._journal = as_json, journal

    def format(self, record: logging.LogRecord) -> str:
        level, message = record.levelname.lower(), record.getMessage()
        if record.exc_info:
            message += f"\n{self.formatException(record.exc_info)}"
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        moment += f".{int(record.msecs):03d}Z"
        priority = f"<{_JOURNAL_PRIORITIES.get(record.levelno, 6)}>" if self._journal else ""
        if self._as_json:
            return priority + json.dumps({"time": moment, "level": level, "message": message})
        return (priority or f"{moment} {level:<7} ") + printable(message)


class _Handler(logging.Handler):
    def __init__(self, fd: int) -> None:
        super().__init__()
        self._fd, self._pid = fd, os.getpid()
        self._outlet = Outlet(fd, self._notice)
        self._last_level = logging.INFO

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # a log that cannot be written must not end supervision
            if os.getpid() != self._pid:  # a fork has closed the outlet, and has a deadline
                os.write(self._fd, self._line(record))
            else:
                self._last_level = record.levelno
                self._outlet.write(self._line(record))

    def flush(self) -> None:
        self._outlet.flush()

    def finish(self) -> None:
        if not self._outlet.flush(_BACKLOG_S):
            self._outlet.shed(0)
            self._outlet.flush(_LAST_ERROR_S if self._last_level >= logging.ERROR else 0.0)

    def _notice(self, dropped: int) -> bytes:
        text = f"dropped {count(dropped, 'line')} of this log; check whatever reads standard error"
        return self._line(logging.LogRecord(__name__, logging.WARNING, "", 0, text, (), None))

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(sys.stderr.encoding, "backslashreplace")


def set_up(log_format: str) -> None:
    """The caller owes a `flush` now and then, and a `finish` at its end."""
    handler: logging.Handler
    try:
        handler = _Handler(sys.stderr.fileno())
    except OSError:  # a caller has put a stream in memory there
        handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json", journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.captureWarnings(True)


def flush() -> None:
    """Hand over what the reader had no room for, if it has now."""
    for handler in logging.root.handlers:
        handler.flush()


def finish() -> None:
    """Give a slow reader a moment for the backlog, and longer for an error that ends it."""
    for handler in logging.root.handlers:
        if isinstance(handler, _Handler):
            handler.finish()


def _stderr_is_journal() -> bool:
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"
    return False
