"""Driver calls, each in its own child process."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from mpsd.gpu.driver import DRIVER_TIMEOUT_S, Driver
from mpsd.gpu.model import ComputeMode, Node
from mpsd.host.child import ChildCall

T = TypeVar("T")


def call_driver(function: Callable[[], T], timeout_s: float = DRIVER_TIMEOUT_S) -> ChildCall[T]:
    """As in `call_driver(driver.survey).result()`."""
    return ChildCall(
        function,
        what="the NVIDIA driver (NVML)",
        timeout_s=timeout_s,
        fix="look for Xid errors in `dmesg`, and reset the GPU or reboot if `nvidia-smi` fails too",
    )


class ChildDriver:
    """A driver for an event loop."""

    def __init__(self, driver: Driver, timeout_s: float) -> None:
        self._driver = driver
        self._timeout_s = timeout_s
        self._early: ChildCall[Node] | None = None

    def survey_early(self) -> ChildCall[Node]:
        """Start the first survey now, so that the driver wakes up while the caller does."""
        self._early = call_driver(self._driver.survey, self._timeout_s)
        return self._early

    async def survey(self) -> Node:
        call, self._early = self._early, None
        return await (call or call_driver(self._driver.survey, self._timeout_s)).wait()

    async def set_compute_modes(self, modes: Mapping[str, ComputeMode]) -> dict[str, str]:
        change = partial(self._driver.set_compute_modes, modes)
        return await call_driver(change, self._timeout_s).wait()
