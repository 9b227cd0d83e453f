"""What an announcer may rely on.

An announcer has `announce(status)`. The supervisor calls its announcers in order on every change
and again on every tick, so the call must be quick, must not block, and must be cheap when nothing
has changed. An OSError or HostError from it is logged once, shown in `Status.notes`, and tried
again on the next call.
"""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mpsd.config.model import Config
    from mpsd.gpu.model import Node


class Context(Protocol):
    """The supervisor, for announcers that need more than the status."""

    @property
    def config(self) -> "Config | None":
        """The config that was last taken. None before that, and after adopting without one."""

    @property
    def config_digest(self) -> str:
        """Of `config`. The status has it only once the limits are in force."""

    @property
    def node(self) -> "Node | None":
        """The latest survey of the GPUs. None before the first."""

    def hold_probes(self, seconds: float) -> None:
        """Leave the daemons' single front end to someone else for a moment."""

    def note(self, topic: str, text: str | None) -> None:
        """Set or clear a line of `Status.notes`. A new line is also logged."""
