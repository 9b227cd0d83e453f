"""From results to the config that won, or to the word that none did. Pure."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from mpsd.compare.results import Result, Setup, Spread
from mpsd.config.model import WHOLE_GPU
from mpsd.plan.limits import equal_share
from mpsd.spec import MIN_REPLICAS

# Of two equal setups, a given one leads in all pairs of rounds once in 20 tries with 3 rounds
# each, and once in 252 with 5.
FEWEST_ROUNDS = 3
_LEAST_GAIN = 1.03  # rounds can agree closely, and still differ from tomorrow's


class Objective(StrEnum):
    THROUGHPUT = "throughput"
    LATENCY = "latency"


class Advice(NamedTuple):
    text: str
    winner: Setup | None = None
    config: str = ""


def is_timed(results: Sequence[Result]) -> bool:
    """Whether the command prints its own timings. Then a result without any has no figure."""
    return any(result.p99_ms for result in results)


def measure_of(result: Result, goal: Objective, *, timed: bool) -> Spread | None:
    if timed and not result.p99_ms:
        return None
    if goal is Objective.THROUGHPUT:
        return result.throughput
    return result.p99_ms or result.slowest_seconds


def advise(
    results: Sequence[Result],
    goal: Objective,
    *,
    neighbours: int = 0,
    gpu_memory_mib: int | None = None,
    resource: str = WHOLE_GPU,
) -> Advice:
    """Of those that the best does not clearly beat, the simplest wins."""
    worked = [result for result in results if not result.failure]
    if goal is Objective.LATENCY:  # fewer copies are always quicker, which nobody needs to be told
        most = max((result.setup.copies for result in worked), default=0)
        worked = [result for result in worked if result.setup.copies == most]
    measures = {r.setup: measure_of(r, goal, timed=is_timed(results)) for r in worked}
    scores = {setup: _score(found, goal) for setup, found in measures.items() if found}
    if len(scores) < 2:
        return Advice("No verdict: fewer than two setups could be compared.")
    if min(result.rounds for result in worked) < FEWEST_ROUNDS:
        return Advice(f"No verdict: it takes {FEWEST_ROUNDS} rounds to tell a gain from noise.")
    best = max(scores.values())
    level = [setup for setup, score in scores.items() if not _beats(best, score)]
    if len(level) == len(scores):
        return Advice(
            f"The difference in {goal} is within the noise; more or longer rounds may tell."
        )
    winner, *tied = sorted(level, key=lambda setup: (setup.copies, setup.threads or 0))
    text = f"Best {goal}: {winner}"
    if (sliced := scores.get(Setup(winner.copies))) and _beats(scores[winner], sliced):
        gain = scores[winner].median / sliced.median
        text += f", {gain:.2f} times as good as time-slicing"
    text += "."
    if tied:
        text += f" It is the simplest of those within the noise: {'; '.join(map(str, tied))}."
    if (replicas := winner.copies + neighbours) < MIN_REPLICAS:
        return Advice(f"{text} Sharing this GPU gains nothing.", winner)
    peak = next(result.peak_memory_mib for result in worked if result.setup == winner)
    fits = not (peak and gpu_memory_mib) or peak.most <= equal_share(gpu_memory_mib, replicas)
    return Advice(text, winner, _config(resource, winner, replicas, fits=fits))


def _score(spread: Spread, goal: Objective) -> Spread:
    """More is better."""
    if goal is Objective.THROUGHPUT:
        return spread
    middle, least, most = (1 / max(value, 1e-9) for value in spread)
    return Spread(middle, most, least)


def _beats(one: Spread, other: Spread) -> bool:
    return one.least > other.most and one.median >= _LEAST_GAIN * other.median


def _config(resource: str, winner: Setup, replicas: int, *, fits: bool) -> str:
    section = "timeSlicing" if winner.threads is None else "mps"
    keys = [f"replicas: {replicas}"]
    if winner.threads is not None:
        keys.append(f"activeThreadPercentage: {winner.threads}")
        if not fits:
            keys.append("pinnedDeviceMemoryLimit: none  # a copy took more than an equal share")
    needs = "" if winner.threads is None else "  # and --standalone"
    flags = "" if resource == WHOLE_GPU else f"flags: {{migStrategy: mixed}}{needs}\n"
    head = f"version: v1\n{flags}sharing:\n  {section}:\n    resources:\n    - name: {resource}\n"
    return head + "".join(f"      {key}\n" for key in keys)
