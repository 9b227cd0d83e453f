"""The planner's result, and the step before it."""

from typing import Any, NamedTuple, Self

from mpsd.config.model import Entry, Sharing
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.plan.devices import Device
from mpsd.spec import DaemonSpec, Offer, OfferKind


class MissingGpuError(ConfigError):
    """The config asks for a GPU that is not among those given."""

    def given(self, fault: str) -> MpsdError:
        """If the driver has a GPU that it cannot reach, the host is to blame, and it may pass."""
        return HostError(f"{fault}; without it, {self}") if fault else self


class _Pair(NamedTuple):
    daemons: tuple[DaemonSpec, ...]
    warnings: tuple[str, ...]


class Plan(_Pair):
    """Unpacks as `daemons, warnings`. As in `os.stat_result`, the later fields go by name alone."""

    offers: tuple[Offer, ...]
    notes: tuple[str, ...]  # worth knowing, and no fault: `--strict` passes them
    on_slices: bool  # MPS is meant for slices, be they there or yet to be made

    def __new__(
        cls,
        daemons: tuple[DaemonSpec, ...] = (),
        warnings: tuple[str, ...] = (),
        offers: tuple[Offer, ...] = (),
        notes: tuple[str, ...] = (),
        on_slices: bool = False,
    ) -> Self:
        plan = super().__new__(cls, daemons, warnings)
        plan.offers, plan.notes, plan.on_slices = offers, notes, on_slices
        return plan

    @property
    def lack(self) -> str:
        """Why a config that wants MPS has no daemon."""
        return f"there is no {'such slice' if self.on_slices else 'whole GPU'} to share"

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | vars(self) | changes)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Plan) and vars(self) != vars(other):
            return False
        return tuple.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class EntryClaim(NamedTuple):
    """An entry, and the devices that it shares."""

    kind: OfferKind
    section: Sharing
    entry: Entry
    devices: tuple[Device, ...] = ()

    @property
    def tiers(self) -> tuple[Entry, ...]:
        """An entry without tiers is its own only one."""
        return self.entry.tiers or (self.entry,)

    @property
    def resources(self) -> tuple[str, ...]:
        """The name of each tier."""
        return tuple(map(self.section.resource_of, self.tiers))

    @property
    def together(self) -> tuple[Device, ...]:
        """The devices that have one daemon between them. Each of the others has its own."""
        if self.entry.tiers or self.section.daemon_per_gpu:
            return ()
        return tuple(device for device in self.devices if not device.piece)
