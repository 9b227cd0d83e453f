"""What a check reports."""

import os
import shlex
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    OK = "ok"
    SKIP = "skip"  # it does not apply here, or another failure is in its way
    WARN = "warn"
    FAIL = "fail"


class Finding(NamedTuple):
    verdict: Verdict
    message: str
    fix: str = ""  # a shell command; every warning and failure has one


Findings = Iterator[Finding]


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def skip(message: str) -> Finding:
    return Finding(Verdict.SKIP, message)


def warn(message: str, fix: str) -> Finding:
    return Finding(Verdict.WARN, message, fix)


def fail(message: str, fix: str) -> Finding:
    return Finding(Verdict.FAIL, message, fix)


def shell(*words: object) -> str:
    """Words for root to paste. Any process can choose some of them, so each stays one word."""
    return " ".join(_quote(str(word)) for word in words)


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
