"""What each of the kubelet's servers does as a process: log, say what is wrong, and end."""

import logging
from collections.abc import Callable, Coroutine, Iterable

import anyio

from mpsd.errors import HostError
from mpsd.host import logs, signals
from mpsd.host.timing import until_beat
from mpsd.root.served import STARTING, ServedRecord

_FLUSH_S = 5.0

log = logging.getLogger(__name__)


def run(server: Callable[[], Coroutine[object, object, None]], log_format: str) -> None:
    """Until a signal ends it."""
    logs.set_up(log_format)
    logging.getLogger("grpclib").setLevel(logging.WARNING)

    async def main() -> None:
        with anyio.open_signal_receiver(*signals.ALL) as received:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(server)
                tasks.start_soon(_flush_log)
                async for signum in received:
                    if signum in signals.ENDING:  # there is no config for SIGHUP to read again
                        break
                tasks.cancel_scope.cancel()

    try:
        anyio.run(main)
    finally:
        logs.finish()


async def _flush_log() -> None:
    while True:
        await anyio.sleep(until_beat(_FLUSH_S))
        logs.flush()


class Problems:
    """Each is in the server's record for as long as it lasts, and in the log once."""

    def __init__(self, record: ServedRecord) -> None:
        self._record = record
        self._said: list[str] = []

    def report(self, found: Iterable[str], *, starting: bool = False) -> None:
        problems = list(found)
        try:
            self._record.report(problems or [STARTING] * starting)
        except HostError as error:
            problems.append(str(error))
        for problem in dict.fromkeys(problems):
            if problem not in self._said:
                log.warning("%s", problem)
        self._said = problems
