"""Driver calls, each in its own child process."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from mpsd import startup
from mpsd.errors import LOOK_FOR_XIDS
from mpsd.gpu.driver import DRIVER_TIMEOUT_S, Driver
from mpsd.gpu.model import ComputeMode, Node
from mpsd.host.child import ChildCall, WaitingCall

T = TypeVar("T")

_TERMS = {
    "what": "the NVIDIA driver (NVML)",
    "fix": f"{LOOK_FOR_XIDS}, and reset the GPU or reboot if `nvidia-smi` fails too",
}


def call_driver(function: Callable[[], T], timeout_s: float = DRIVER_TIMEOUT_S) -> ChildCall[T]:
    """As in `call_driver(driver.survey).result()`."""
    return ChildCall(function, timeout_s=timeout_s, **_TERMS)


class ChildDriver:
    """A driver for an event loop."""

    def __init__(self, driver: Driver, timeout_s: float) -> None:
        self._driver = driver
        self._timeout_s = timeout_s
        self._early: ChildCall[Node] | None = None
        self._spare: WaitingCall[Mapping[str, ComputeMode], dict[str, str]] | None = None

    def survey_early(self) -> ChildCall[Node]:
        """Start the first survey now, so that the driver wakes up while the caller does."""
        self._early = call_driver(self._driver.survey, self._timeout_s)
        return self._early

    def expect_mode_change(self) -> None:
        """Fork its child now, for the same reason. It opens no GPU until it is called."""
        change = self._driver.set_compute_modes
        self._spare = WaitingCall(
            startup.load_driver_library, change, timeout_s=self._timeout_s, **_TERMS
        )

    def expect_nothing(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.cancel()

    async def survey(self) -> Node:
        call, self._early = self._early, None
        return await (call or call_driver(self._driver.survey, self._timeout_s)).wait()

    async def set_compute_modes(self, modes: Mapping[str, ComputeMode]) -> dict[str, str]:
        if (spare := self._spare) and spare.go(modes):
            self._spare = None
            return await spare.wait()
        change = partial(self._driver.set_compute_modes, modes)
        return await call_driver(change, self._timeout_s).wait()
