"""The interface to the GPU driver."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mpsd.gpu.model import ComputeMode, Node


DRIVER_TIMEOUT_S = 30.0  # without persistence mode, initialising eight GPUs takes many seconds


class Driver(Protocol):
    """Blocking calls that may hang for ever: make each one in a `mpsd.host.child.ChildCall`.

    A call opens the driver, does its work and closes it. Both raise HostError when the driver
    as a whole cannot be used.
    """

    def survey(self) -> "Node":
        """Describe every GPU, changing nothing."""

    def set_compute_modes(self, modes: Mapping[str, "ComputeMode"]) -> dict[str, str]:
        """Set each GPU's mode, by UUID. Returns the cause and fix for each one that failed."""
