"""Asking the driver about clients, for a command that has no event loop."""

import time
from typing import TYPE_CHECKING

from mpsd.errors import HostError
from mpsd.startup import child, driver_calls, nvml
from mpsd.workloads.clients import SURVEY_RETRY_S

if TYPE_CHECKING:
    from mpsd.gpu.model import Node

SURVEY_TIMEOUT_S = 3.0  # a GPU with clients is awake, so a healthy driver answers at once


class CautiousDriver:
    """Leaves a hung driver alone for a while."""

    def __init__(self) -> None:
        self._hang, self._retry_at = "", 0.0

    def survey(self) -> "Node":
        if time.monotonic() < self._retry_at:
            raise HostError(self._hang)
        try:
            return driver_calls.call_driver(nvml.NvmlDriver().survey, SURVEY_TIMEOUT_S).result()
        except child.ChildTimeoutError as error:
            self._hang, self._retry_at = str(error), time.monotonic() + SURVEY_RETRY_S
            raise
