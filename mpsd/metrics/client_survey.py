"""The clients' memory for callers written against 0.1.0, whose exporter has no `workloads`."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.status import Status
from mpsd.workloads.clients import SURVEY_RETRY_S

_GAP_S = 1.0  # however fast clients come and go


async def follow_clients(
    survey: Callable[[], Awaitable[Node]],
    status: Callable[[], Status],
    found: Callable[[Node | None, str], None],
    every_s: float,
) -> NoReturn:
    """`found` gets each survey, or the reason why there is none. It wakes no idle GPU."""
    surveyed: set[int] = set()
    due, fault = 0.0, ""
    while True:
        pids = {c.pid for daemon in status().daemons for c in daemon.clients if c.pid}
        changed = pids != surveyed and not fault
        if surveyed and not pids:
            surveyed, fault = pids, ""
            found(None, fault)
        elif pids and (changed or anyio.current_time() >= due):
            try:
                node, fault = await survey(), ""
            except HostError as error:
                node, fault = None, f"client memory is unknown: {error}"
            # As released: the survey is the caller's own, so any of its errors may be a hang.
            due, surveyed = anyio.current_time() + (SURVEY_RETRY_S if fault else every_s), pids
            found(node, fault)
        await anyio.sleep(_GAP_S)
