"""Logging to standard error: one line an event, whatever the event quotes."""

import logging
import os
import sys
import time
from contextlib import suppress

from mpsd.text import printable

_JOURNAL_PRIORITIES = {logging.ERROR: 3, logging.WARNING: 4}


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
            import json

            return priority + json.dumps({"time": moment, "level": level, "message": message})
        return (priority or f"{moment} {level:<7} ") + printable(message)


def set_up(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json", journal=_stderr_is_journal()))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    logging.raiseExceptions = False  # a log that cannot be written must not end supervision


def _stderr_is_journal() -> bool:
    with suppress(OSError, ValueError, AttributeError):
        found = os.fstat(sys.stderr.fileno())
        return os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}"
    return False
