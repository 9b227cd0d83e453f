"""Small tools for waiting."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from mpsd.errors import HostError

T = TypeVar("T")


class Backoff:
    """Delays that double from `first_s` to `cap_s`, each with up to a tenth of jitter."""

    def __init__(self, first_s: float = 0.1, cap_s: float = 30.0) -> None:
        self._first_s = self._next_s = first_s
        self._cap_s = cap_s

    def next(self) -> float:
        delay_s = min(self._next_s, self._cap_s / 1.1) * (1 + os.urandom(1)[0] / 2560)
        self._next_s = min(2 * self._next_s, self._cap_s)
        return delay_s

    def reset(self) -> None:
        self._next_s = self._first_s


class Bell:
    """Wakes one task. A ring while the task is busy is kept for its next wait."""

    def __init__(self) -> None:
        self._rung = False
        self._wake = asyncio.Event()

    @property
    def rung(self) -> bool:
        return self._rung

    def ring(self) -> None:
        self._rung = True
        self._wake.set()

    async def wait(self, timeout_s: float | None = None) -> bool:
        """True if it was rung, False if the time ran out."""
        # A timer, since a cancel scope that expires would be most of an idle supervisor's work.
        loop = asyncio.get_running_loop()
        timer = None if timeout_s is None else loop.call_later(timeout_s, self._wake.set)
        try:
            await (anyio.sleep(0) if self._rung else self._wake.wait())
        finally:
            if timer:
                timer.cancel()
            self._wake.clear()
        rung, self._rung = self._rung, False
        return rung


class Broadcast:
    """Wakes whoever waits. A waiter takes `next` before it looks, so that it misses no ring."""

    def __init__(self) -> None:
        self.next = anyio.Event()

    def ring(self) -> None:
        rung, self.next = self.next, anyio.Event()
        rung.set()

    async def wait(self) -> None:
        await self.next.wait()

    async def ring_on(self, event: Callable[[], Awaitable[object]]) -> None:
        while True:
            await event()
            self.ring()


def until_beat(interval_s: float) -> float:
    """The time to its next multiple. What wakes together finds the processor's caches warm."""
    left_s = interval_s - anyio.current_time() % interval_s
    return left_s if left_s > interval_s / 100 else interval_s


async def first_of(*racers: Callable[[], Awaitable[T]]) -> T:
    """The result of whichever returns first. The others are cancelled. None may raise."""
    results: list[T] = []

    async def run(racer: Callable[[], Awaitable[T]]) -> None:
        results.append(await racer())
        race.cancel_scope.cancel()

    async with anyio.create_task_group() as race:
        for racer in racers:
            race.start_soon(run, racer)
    return results[0]


class Batched(Generic[T]):
    """Callers that arrive together share one run of a function, begun after they asked."""

    _outcome: T | HostError

    def __init__(self, function: Callable[[], Awaitable[T]], lock: anyio.Lock) -> None:
        self._function = function
        self._lock = lock
        self._begun = self._finished = 0

    async def __call__(self) -> T:
        asked_after = self._begun
        async with self._lock:
            if self._finished <= asked_after:
                self._begun += 1
                try:
                    self._outcome = await self._function()
                except HostError as error:
                    self._outcome = error
                self._finished = self._begun
        if isinstance(self._outcome, HostError):
            raise self._outcome.with_traceback(None)
        return self._outcome
