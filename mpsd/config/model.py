"""What a config says, whichever form it came in.

A `where` is "file:line: key", ready to open a message.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from mpsd.spec import OfferKind, Priority, full_name

WHOLE_GPU = full_name("gpu")
NO_LAYOUT_TAKEN = " (no MIG layout is taken)"  # ends a warning that `mpsd mig` makes an error
SLICE_PREFIX = full_name("mig-")
SHARED_SUFFIX = ".shared"
DYNAMIC = "dynamic"


def is_slice_name(resource: str) -> bool:
    return resource.startswith(SLICE_PREFIX)


def lacks_mixed(resource: str, strategy: str | None) -> bool:
    """Whether it is a name that slices have only under mixed. An unknown strategy may be that."""
    return is_slice_name(resource) and strategy not in (None, "mixed")


class MemoryLimit(NamedTuple):
    """`pinnedDeviceMemoryLimit`: a size, a part of each GPU, or with neither, no limit."""

    text: str  # as written
    mib: int | None = None
    basis_points: int | None = None  # hundredths of a percent


class Entry(NamedTuple):
    """One resource to share, with two replicas or more; or one of its tiers."""

    name: str
    replicas: int  # with tiers, their sum
    where: str
    rename: str | None = None
    devices: int | tuple[str, ...] | None = None  # a count, or indices and UUIDs; None is all
    active_thread_percentage: int | None = None
    memory_limit: MemoryLimit | None = None
    priority: Priority | None = None
    tiers: tuple["Entry", ...] = ()  # each with its `rename`, replicas and limits
    names_all: bool = False  # `devices: all` is written out, which matters only beside MPS

    @property
    def terms(self) -> tuple[object, ...]:
        """What a workload gets, whichever the devices."""
        memory = self.memory_limit and self.memory_limit._replace(text="")
        limits = self.active_thread_percentage, memory, self.priority is Priority.LOW
        return self.replicas, limits, [(tier.rename, tier.terms) for tier in self.tiers]

    def without_tiers(self) -> "Entry":
        """For NVIDIA's plugin, which has none: as many equal replicas."""
        return self._replace(tiers=())

    def counts_beside(self, mps: "Sharing") -> bool:
        """Whether it names `devices`. `all` will do, unless MPS shares some of the same."""
        return self.devices is not None or (self.names_all and self.name not in mps.by_name())


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """Of several for one resource, the last of these counts: the larger, then the later."""
    return sorted(entries, key=lambda entry: entry.replicas)


class Sharing(NamedTuple):
    """`sharing.mps` or `sharing.timeSlicing`. It has at least one entry."""

    entries: tuple[Entry, ...]
    rename_by_default: bool = False
    fail_requests_greater_than_one: bool | None = None
    multi_user: bool = False
    daemon_per_gpu: bool = False
    fail_requests_where: str = ""
    evict_over_limit: bool = False

    def by_name(self) -> dict[str, Entry]:
        """The entry that counts for each name."""
        return {entry.name: entry for entry in ranked(self.entries)}

    def resource_of(self, entry: Entry) -> str:
        return entry.rename or self.offered_as(entry.name)

    def one_at_most(self, *, under_mps: bool) -> bool:
        """Whether a container may have only one replica. The default goes by the section."""
        stated = self.fail_requests_greater_than_one
        return under_mps if stated is None else stated

    def offered_as(self, name: str) -> str:
        return default_name(name, self.rename_by_default)


def default_name(name: str, rename_by_default: bool | None) -> str:
    return name + SHARED_SUFFIX if rename_by_default else name


class Pattern(NamedTuple):
    """An item of `resources.gpus`: GPUs whose product name matches belong to this resource."""

    pattern: str
    name: str


class MigChoice(NamedTuple):
    model: str  # such as a100.40gb
    value: str | int  # a profile name, a count of instances, or DYNAMIC
    where: str


class MigRule(NamedTuple):
    """One item of a mig-parted config."""

    where: str
    enabled: bool
    slices: tuple[tuple[str, int], ...] = ()  # each profile with its count
    devices: tuple[int, ...] | None = None  # indices; None is all
    device_filter: tuple[int, ...] = ()  # PCI ids, as 0x20B010DE; empty is any model


class MigSettings(NamedTuple):
    profiles: tuple[MigChoice, ...] = ()
    rules: tuple[MigRule, ...] = ()  # of a mig-parted config, in place of `profiles`


class Config(NamedTuple):
    # These two are checked, and in the plugin's own spelling.
    flags: Mapping[str, Any] = {}
    imex: Mapping[str, Any] = {}
    patterns: tuple[Pattern, ...] = ()
    mps: Sharing | None = None
    time_slicing: Sharing | None = None  # as written; see `time_slicing_in_effect`
    mig: MigSettings | None = None  # None unless the partitioning strategy is "mig"
    warnings: tuple[str, ...] = ()
    standalone_only: tuple[str, ...] = ()  # warnings about keys that need --standalone
    plugin_form: bool = True  # the stock plugin can read this very file
    plugin_refusals: tuple[str, ...] = ()  # why it would exit on the file as written

    @property
    def wants_mps(self) -> bool:
        return self.mps is not None

    @property
    def mps_root(self) -> str | None:
        return self.flags.get("mpsRoot") or None

    @property
    def mig_strategy(self) -> str:
        return self.stated_mig_strategy(None) or "none"

    @property
    def names_slices(self) -> bool:
        return any(is_slice_name(entry.name) for entry in self.entries)

    def warnings_for(self, *, standalone: bool) -> tuple[str, ...]:
        return self.warnings + (() if standalone else self.standalone_only)

    def effective_mig_strategy(self, flag: str | None) -> str:
        return self.stated_mig_strategy(flag) or self.mig_strategy

    def stated_mig_strategy(self, flag: str | None) -> str | None:
        """As for the stock plugin, the flag beats the file."""
        stated = flag or self.flags.get("migStrategy")
        return str(stated) if stated else None

    @property
    def time_slicing_in_effect(self) -> Sharing | None:
        """Beside `mps`, only the entries that name `devices`."""
        if not (self.mps and self.time_slicing):
            return self.time_slicing
        kept = tuple(entry for entry in self.time_slicing.entries if entry.counts_beside(self.mps))
        return self.time_slicing._replace(entries=kept) if kept else None

    def section(self, kind: OfferKind) -> Sharing | None:
        """The settings behind offers of this kind."""
        sections = {OfferKind.MPS: self.mps, OfferKind.TIME_SLICING: self.time_slicing_in_effect}
        return sections.get(kind)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(e for s in (self.mps, self.time_slicing_in_effect) if s for e in s.entries)

    @property
    def sharing_kind(self) -> OfferKind | None:
        """Of the section that the stock plugin acts on."""
        return OfferKind.MPS if self.mps else OfferKind.TIME_SLICING if self.time_slicing else None

    @property
    def sharing(self) -> Sharing | None:
        return self.section(self.sharing_kind) if self.sharing_kind else None

    @property
    def sharing_strategy(self) -> str:
        return self.sharing_kind.value if self.sharing_kind else "none"

    def for_stock_plugin(self, strategy: str | None) -> dict[str, Entry]:
        """By name, the entries that NVIDIA's plugin can have devices for, less what it ignores.

        Where no `strategy` is stated, it may have one in its environment.
        """
        return {
            name: entry.without_tiers()._replace(rename=None)
            for name, entry in (self.sharing.by_name() if self.sharing else {}).items()
            if name == WHOLE_GPU
            or (is_slice_name(name) and not (self.mps or lacks_mixed(name, strategy)))
        }
