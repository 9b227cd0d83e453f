"""asyncio with a clock that jumps to the next timer. Keep real I/O away from it."""

import asyncio
import functools

import anyio


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._spins = 0
        self._selector.select = self._jump

    def time(self):
        return self._now

    def _jump(self, timeout):
        assert timeout is not None, "every task waits for ever"
        self._spins = 0 if timeout else self._spins + 1
        assert self._spins < 20_000, "a task spins without waiting"
        self._now += timeout
        return []


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        options = {"loop_factory": _VirtualLoop}
        anyio.run(functools.partial(test, *args, **kwargs), backend_options=options)

    return run
