"""What is tried, what was measured, and its statistics. Pure."""

import math
import re
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from mpsd.plan.limits import equal_share
from mpsd.spec import ALL_THREADS

_TIMING = re.compile(rb"mpsd-ms +([0-9]{1,12}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?)")


class Setup(NamedTuple):
    copies: int
    threads: int | None = None  # each one's percentage under MPS; None is time-slicing

    def __str__(self) -> str:
        copies = "1 copy" if self.copies == 1 else f"{self.copies} copies"
        return f"{copies}, {self.mode}"

    @property
    def mode(self) -> str:
        return "time-sliced" if self.threads is None else f"MPS at {self.threads} %"


class Copy(NamedTuple):
    seconds: float
    peak_memory_mib: int | None = None  # on the GPU; None if NVML never showed it
    timings_ms: Sequence[float] = ()


Run = Sequence[Copy]  # started together


class Spread(NamedTuple):
    median: float
    least: float
    most: float


class Result(NamedTuple):
    setup: Setup
    rounds: int = 0
    throughput: Spread | None = None  # a second, over the rounds: requests if timed, else copies
    copy_seconds: Spread | None = None  # over all copies of all rounds
    peak_memory_mib: Spread | None = None  # likewise
    median_ms: Spread | None = None  # over the rounds
    p99_ms: Spread | None = None
    slowest_seconds: Spread | None = None  # each round's slowest copy
    failure: str = ""


def setups_for(copies: Iterable[int], threads: Sequence[int], neighbours: int) -> list[Setup]:
    """Without `threads`: an equal share, twice that, and no cap."""
    setups = []
    for number in sorted(set(copies)):
        equal = equal_share(ALL_THREADS, number + neighbours)
        shares = sorted(set(threads or (equal, min(2 * equal, ALL_THREADS), ALL_THREADS)))
        setups += [Setup(number), *(Setup(number, share) for share in shares)]
    return setups


def in_turn(setups: Sequence[Setup], number: int, rounds: int) -> list[Setup]:
    """A round's order. Each starts elsewhere, so that a GPU that warms up favours none."""
    start = number * max(len(setups) // rounds, 1) % len(setups)
    return [*setups[start:], *setups[:start]]


def timings_in(lines: Iterable[bytes]) -> list[float]:
    """From the lines of the form `mpsd-ms 1.76`."""
    return [float(match[1]) for line in lines if (match := _TIMING.fullmatch(line.strip()))]


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank: always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def summarize(setup: Setup, runs: Sequence[Run]) -> Result:
    copies = [copy for run in runs for copy in run]
    timings = [[ms for copy in run for ms in copy.timings_ms] for run in runs]
    slowest = [max(copy.seconds for copy in run) for run in runs]
    done = [len(timed) or len(run) for timed, run in zip(timings, runs, strict=True)]
    return Result(
        setup,
        len(runs),
        throughput=_spread(count / seconds for count, seconds in zip(done, slowest, strict=True)),
        copy_seconds=_spread(copy.seconds for copy in copies),
        peak_memory_mib=_spread(copy.peak_memory_mib for copy in copies),
        median_ms=_spread(median(timed) for timed in timings if timed),
        p99_ms=_spread(percentile(timed, 99) for timed in timings if timed),
        slowest_seconds=_spread(slowest),
    )


def _spread(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    return Spread(median(known), min(known), max(known)) if known else None
