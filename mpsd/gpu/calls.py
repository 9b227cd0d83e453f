"""Driver calls, each in its own child process."""

from collections.abc import Callable
from typing import TypeVar

from mpsd.gpu.driver import DRIVER_TIMEOUT_S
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
