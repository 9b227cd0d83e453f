"""Which entry takes which devices where NVIDIA's device plugin reads the config."""

from collections.abc import Iterator, Sequence

from mpsd.config.model import SHARED_SUFFIX, WHOLE_GPU, Config, Entry, is_slice_name
from mpsd.config.plugin import OWN_PLUGIN, refusal_of_mixed
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.plan import limits
from mpsd.plan.devices import Device, devices_of
from mpsd.plan.model import EntryClaim
from mpsd.plan.single import why_mig_invalid
from mpsd.spec import OfferKind

_NO_SLICES = (
    f"the device plugin cannot share MIG slices by MPS; slices need --standalone, {OWN_PLUGIN}"
)


def devices(gpus: Sequence[Gpu], strategy: str) -> list[Device]:
    return [] if why_mig_invalid(gpus, strategy) else devices_of(gpus, strategy, ())


def claims(
    config: Config, gpus: Sequence[Gpu], devices: Sequence[Device], strategy: str
) -> list[EntryClaim]:
    kind, section, entries = config.sharing_kind, config.sharing, config.for_stock_plugin(strategy)
    if kind is None or section is None:
        return []
    if kind is OfferKind.MPS:
        if WHOLE_GPU not in entries:
            first = section.entries[0]
            raise ConfigError(f"{first.where}: MPS would serve nothing: {_why_ignored(first)}")
        if strategy != "mixed":
            limits.refuse_mig_mode(entries[WHOLE_GPU], gpus, strategy)
    section = section._replace(daemon_per_gpu=False)
    return [
        EntryClaim(kind, section, entry, pool)
        for name, entry in entries.items()
        if (pool := tuple(device for device in devices if device.resource == name))
    ]


def warnings(config: Config, strategy: str | None) -> Iterator[str]:
    if config.sharing is None:
        return
    yield from refusal_of_mixed(config, strategy)
    winners, counted = config.sharing.by_name(), config.for_stock_plugin(strategy)
    for entry in config.sharing.entries:
        winner = winners[entry.name]
        if entry.name not in counted:
            is_sliced = is_slice_name(entry.name) and not config.mps
            ignored = f"{entry.where}: has no effect: {_why_ignored(entry)}"
            yield needs_mixed(entry, str(strategy)) if is_sliced else ignored
        elif entry.terms != winner.terms:
            yield listed_twice(entry, winner)


def needs_mixed(entry: Entry, strategy: str) -> str:
    return (
        f"{entry.where}: has no effect: the MIG strategy {strategy} offers only "
        f"{WHOLE_GPU}; name that, or use the strategy mixed"
    )


def listed_twice(entry: Entry, winner: Entry) -> str:
    return (
        f"{entry.where}: has no effect: {entry.name} is listed again, and the entry with "
        f"{winner.replicas} replicas counts; keep one"
    )


def _why_ignored(entry: Entry) -> str:
    if is_slice_name(entry.name):
        return _NO_SLICES
    fix = f"write `name: {WHOLE_GPU}`"
    if entry.name.endswith(SHARED_SUFFIX):
        fix += ", with `renameByDefault: true` for the suffix"
    return f"no whole GPU is called {entry.name}; {fix}"
