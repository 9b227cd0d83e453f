"""Which entry takes which devices under --standalone, where every key has its effect.

A GPU that is missing is a refusal. Slices come and go, so one that is missing is a warning.
"""

from collections.abc import Mapping, Sequence

from mpsd.config.model import WHOLE_GPU, Config, Entry, is_slice_name, lacks_mixed, ranked
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu, is_slice
from mpsd.plan import limits
from mpsd.plan.devices import Device, name_devices, resource_of
from mpsd.plan.model import EntryClaim, MissingGpuError
from mpsd.plan.stock_claims import listed_twice, needs_mixed
from mpsd.spec import OfferKind
from mpsd.text import count


def claims(
    config: Config,
    gpus: Sequence[Gpu],
    devices: Sequence[Device],
    strategy: str,
    held: Mapping[str, str],
    warnings: list[str],
) -> list[EntryClaim]:
    sections = ((kind, config.section(kind)) for kind in (OfferKind.MPS, OfferKind.TIME_SLICING))
    wanted = [EntryClaim(kind, s, entry) for kind, s in sections if s for entry in s.entries]
    _check_names(wanted)
    offered = (
        f"this node has {', '.join(dict.fromkeys(d.resource for d in devices)) or 'no device'}"
    )
    if not gpus:
        for entry in (want.entry for want in wanted if not _names_gpus(want.entry, config)):
            if lacks_mixed(entry.name, strategy) or not is_slice_name(entry.name):
                no_pattern = "no pattern in resources.gpus gives that name"
                warnings.append(_no_effect(entry, config, strategy, no_pattern))
        return []

    def turn(claim: EntryClaim) -> int:
        """A count takes from what the lists leave, and one that needs more devices goes last."""
        if not isinstance(claim.entry.devices, int):
            return 0
        return 1 if claim.entry.devices <= sum(n in claim.resources for n in held.values()) else 2

    kept = {uuid for uuid, name in held.items() if any(name in each.resources for each in wanted)}
    found: dict[tuple[str, ...], EntryClaim] = {}
    owners: dict[str, tuple[str, ...]] = {}
    for want in sorted(wanted, key=turn):
        entry, names = want.entry, want.resources
        pool = [device for device in devices if device.resource == entry.name]
        if not pool:
            warnings.append(_no_effect(entry, config, strategy, offered))
            continue
        free = [device for device in pool if owners.get(device.uuid, names) == names]
        own = {uuid: place for place, uuid in enumerate(held) if held[uuid] in names}
        free.sort(key=lambda d: (own.get(d.uuid, len(held)), d.uuid in kept, d.uuid in held))
        if isinstance(entry.devices, int):
            chosen = _counted(
                entry, entry.devices, free, _of_slices(entry, config, gpus, strategy), warnings
            )
        else:
            chosen = _listed(entry, pool, _parents(entry, config, gpus, strategy), warnings)
        claim = want._replace(devices=tuple(device for device in pool if device in chosen))
        for device in claim.devices:
            if owners.setdefault(device.uuid, names) != names:
                raise ConfigError(
                    f"{entry.where}: cannot give {name_devices([device])} to {names[0]}: "
                    f"{owners[device.uuid][0]} already has it; give each entry its own `devices`"
                )
        if claim.kind is OfferKind.MPS:
            limits.refuse_mig_mode(entry, [d.gpu for d in claim.devices if not d.piece], strategy)
        if claim.devices:
            found[names] = _join(found[names], claim, warnings) if names in found else claim

    serves = any(claim.kind is OfferKind.MPS for claim in found.values())
    awaits_slices = wants_slices(config, gpus, strategy)
    if config.mps and not (serves or awaits_slices) and any(not d.piece for d in devices):
        raise MissingGpuError(
            f"{config.mps.entries[0].where}: MPS would serve nothing: no entry names a GPU of this "
            f"node, and {offered}; correct `name`, or the patterns under resources.gpus"
        )
    return sorted(found.values(), key=lambda claim: devices.index(claim.devices[0]))


def wants_slices(config: Config, gpus: Sequence[Gpu], strategy: str) -> bool:
    entries = config.mps.entries if config.mps else ()
    return any(_of_slices(entry, config, gpus, strategy) for entry in entries)


def _of_slices(entry: Entry, config: Config, gpus: Sequence[Gpu], strategy: str) -> bool:
    return is_slice_name(entry.name) or bool(_parents(entry, config, gpus, strategy))


def _parents(entry: Entry, config: Config, gpus: Sequence[Gpu], strategy: str) -> list[Device]:
    """Under single, slices have their GPU's name. These stand for those that it may yet get."""
    partitioned = (gpu for gpu in gpus if gpu.mig_enabled and strategy == "single")
    return [
        Device(entry.name, g) for g in partitioned if resource_of(g, config.patterns) == entry.name
    ]


def _check_names(wanted: Sequence[EntryClaim]) -> None:
    firsts: dict[str, EntryClaim] = {}
    for claim in wanted:
        for tier, name in zip(claim.tiers, claim.resources, strict=True):
            first = firsts.setdefault(name, claim)
            if first.kind is not claim.kind:
                raise ConfigError(
                    f"{tier.where}: {name} is already shared by MPS, and a name has one kind of "
                    "offer; give this entry its own `rename`"
                )
            has_tiers = first.entry.tiers or claim.entry.tiers
            if has_tiers and first.entry.terms != claim.entry.terms:
                raise ConfigError(
                    f"{tier.where}: an earlier entry offers {name} too, with other tiers, and a "
                    "resource has one set of limits; give this one its own `rename`"
                )


def _names_gpus(entry: Entry, config: Config) -> bool:
    return entry.name in (WHOLE_GPU, *(name for _, name in config.patterns))


def _no_effect(entry: Entry, config: Config, strategy: str, offered: str) -> str:
    if _names_gpus(entry, config) or not is_slice_name(entry.name):
        return f"{entry.where}: has no effect: it names {entry.name}, and {offered}"
    if lacks_mixed(entry.name, strategy):
        return needs_mixed(entry, strategy)
    return (
        f"{entry.where}: has no effect until there are slices of {entry.name}, and {offered}; "
        "create them with `mpsd mig apply`, or correct `name`"
    )


def _counted(
    entry: Entry, number: int, free: Sequence[Device], of_slices: bool, warnings: list[str]
) -> Sequence[Device]:
    if number > len(free):
        short = (
            f"{entry.where}: devices asks for {count(number, 'slice' if of_slices else 'GPU')}, "
            f"and {entry.name} has {len(free)} to give; lower the count"
        )
        if not of_slices:
            raise MissingGpuError(short)
        warnings.append(f"{short}, or create more")
    return free[:number]


def _listed(
    entry: Entry, pool: Sequence[Device], parents: Sequence[Device], warnings: list[str]
) -> Sequence[Device]:
    if not isinstance(entry.devices, tuple):
        return pool
    noun = "devices" if any(device.piece for device in pool) else "whole GPUs"
    there = f"the {noun} of {entry.name} are {', '.join(device.number for device in pool)}"
    fix = "list some of those, by index or UUID"
    if not entry.devices:
        raise ConfigError(f"{entry.where}: devices lists nothing, but {there}; {fix}")
    references = dict.fromkeys(entry.devices)
    awaited = []
    for reference in references:
        if any(device.answers_to(reference) for device in pool):
            continue
        gpu = reference.partition(":")[0]
        may_come = (p.answers_to(gpu) or is_slice(reference) for p in parents)
        if not (is_slice_name(entry.name) or any(may_come)):
            raise MissingGpuError(f"{entry.where}: devices lists {reference}, but {there}; {fix}")
        awaited.append(reference)
    if awaited:
        warnings.append(
            f"{entry.where}: devices lists {awaited[0]}, where there is no such slice now: "
            f"{there}; create it, or {fix}"
        )
    return [device for device in pool if any(map(device.answers_to, references))]


def _join(first: EntryClaim, second: EntryClaim, warnings: list[str]) -> EntryClaim:
    """Two entries for one resource, which has one set of limits."""
    if first.entry.terms == second.entry.terms:
        both = {(d.gpu.index, d.position or 0): d for d in first.devices + second.devices}
        return first._replace(devices=tuple(both[place] for place in sorted(both)))
    if first.devices != second.devices:
        raise ConfigError(
            f"{second.entry.where}: an earlier entry gives this resource other GPUs with other "
            "replicas or limits, and a resource has one set; give each entry its own `rename`"
        )
    loser, winner = ranked((first.entry, second.entry))
    warnings.append(listed_twice(loser, winner))
    return first if winner is first.entry else second
