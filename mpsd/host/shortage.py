"""How a long-lived task outlasts a shortage of descriptors, its process's or the whole node's."""

import logging
import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from mpsd.host import descriptors

_PAUSE_S, _REMINDER_S = 0.5, 60.0

T = TypeVar("T")

log = logging.getLogger(__name__)


async def outlast(task: Callable[[], Awaitable[T]]) -> T:
    """Run it again for as long as it runs out. So it must be safe to break off at any line."""
    said_at = -math.inf
    while True:
        try:
            return await task()
        except (OSError, ExceptionGroup) as error:
            if not descriptors.is_shortage(error):
                raise
        if anyio.current_time() >= said_at + _REMINDER_S:
            said_at = anyio.current_time()
            log.warning("a task waits for a file descriptor; %s", descriptors.FIX)
        await anyio.sleep(_PAUSE_S)
