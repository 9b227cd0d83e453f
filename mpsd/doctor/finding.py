"""What a check reports."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from mpsd.shell import shell as shell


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
