"""What Bottlerocket's settings or a mig-parted layout ask of one GPU. Pure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mpsd.config.model import DYNAMIC, MigChoice, MigRule, MigSettings
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.gpu.partitions import MigGpu, MigProfile, media_conflict, nominal_gb
from mpsd.mig.placement import Wanted, arrange
from mpsd.mig.words import title

# ECC and the driver keep part of the memory. The closest sizes of one model differ by more.
_SIZE_TOLERANCE = 0.07


class Goal(NamedTuple):
    reason: str
    enabled: bool | None = None  # None leaves the GPU as it is
    profile: MigProfile | None = None  # with `number`, if the settings ask for one size
    number: int = 0
    profiles_unknown: bool = False  # the driver lists them only once MIG mode is on
    unmatched: bool = False  # there are entries, and none is for this GPU
    layout: tuple[Wanted, ...] | None = None  # None leaves the slices, or cannot know them yet
    unselected: bool = False  # there are rules, and none is for this GPU


def goal_for(seen: MigGpu, settings: MigSettings | None, *, disable: bool = False) -> Goal:
    """Raises ConfigError, with the valid choices, if the GPU cannot be cut up as asked."""
    gpu = seen.gpu
    if settings and settings.rules and not disable:
        return _goal_by_rules(seen, settings.rules)
    if not gpu.mig_capable:
        return Goal("it has no MIG")
    if disable:
        return Goal("--disable was given", enabled=False)
    if settings is None:
        return Goal('the partitioning strategy is not "mig"')

    choice = _choice_for(gpu, settings)
    reason = (
        f'{choice.model} is set to "{choice.value}"'
        if choice
        else "no entry names its model and size"
    )
    if choice and choice.value == DYNAMIC:
        return Goal(f"{reason}, which leaves its slices to others", enabled=True)
    unmatched = choice is None and bool(settings.profiles)
    if not seen.profiles:
        return Goal(reason, enabled=True, profiles_unknown=True, unmatched=unmatched)
    wanted = choice.value if choice else 1
    if isinstance(wanted, str):
        profile = next((each for each in seen.profiles if each.name == wanted), None)
        number = profile.max_count if profile else 0
    else:
        profile, number = _largest(seen, wanted), wanted
    if choice and profile is None:
        raise ConfigError(_refusal(seen, choice))
    layout = profile and _alike(seen, profile, number)
    return Goal(reason, True, profile, number, unmatched=unmatched, layout=layout)


def _alike(seen: MigGpu, profile: MigProfile, number: int) -> tuple[Wanted, ...]:
    """Instances of one profile fit wherever the driver puts them."""
    existing = [each for each in seen.instances if each.profile == profile]
    return tuple(
        Wanted(profile, (profile.slices,), existing=each)
        for each in [*existing, *[None] * number][:number]
    )


def _goal_by_rules(seen: MigGpu, rules: Sequence[MigRule]) -> Goal:
    """mig-parted applies each rule that selects a GPU in turn, so the last one stands."""
    gpu = seen.gpu
    rule = next((each for each in reversed(rules) if _selects(each, gpu)), None)
    if not gpu.mig_capable:
        if rule and rule.enabled and rule.devices is not None:
            raise _refused(rule, gpu, "has no MIG; take it out of `devices`")
        return Goal("it has no MIG")
    if rule is None:
        return Goal("no item of the layout selects it", unselected=True)
    reason = f"of {rule.where}"
    if not rule.enabled:
        return Goal(reason, enabled=False)
    if any(number for _, number in rule.slices):
        slices = _slices_of(rule, seen) if seen.profiles else {}
        if not slices or not all(profile.starts for profile in slices):
            return Goal(reason, enabled=True, profiles_unknown=True)
        if (layout := arrange(slices, seen.instances)) is None:
            raise _no_room(rule, gpu, _why_none_fits(seen, slices))
        return Goal(reason, enabled=True, layout=layout)
    return Goal(reason, enabled=True, layout=())


def _selects(rule: MigRule, gpu: Gpu) -> bool:
    by_index = rule.devices is None or gpu.index in rule.devices
    return by_index and (not rule.device_filter or gpu.pci_device_id in rule.device_filter)


def _slices_of(rule: MigRule, seen: MigGpu) -> dict[MigProfile, list[int]]:
    """The size of each compute instance, by the profile of the GPU instances that hold them."""
    known = {
        spelling: (profile, size)
        for profile in seen.profiles
        for size in _compute_sizes(profile)
        for spelling in (profile.slice_name(size), f"{size}c.{profile.name}")
    }
    wanted = [(name, number) for name, number in rule.slices if number]
    for name, _ in wanted:
        if name not in known:
            raise _refused(rule, seen.gpu, f"has no profile {name}; {_choices(seen, name)}")
    needed = sum(known[name][1] * number for name, number in wanted)
    if needed > (most := max(profile.slices for profile in seen.profiles)):
        raise _no_room(rule, seen.gpu, f"that takes {needed} compute slices, and it has {most}")
    slices: dict[MigProfile, list[int]] = {}
    for name, number in wanted:
        profile, size = known[name]
        slices.setdefault(profile, []).extend([size] * number)
    return slices


def _compute_sizes(profile: MigProfile) -> list[int]:
    """The whole, or up to half of it, rounded up. The driver tells only of an existing instance."""
    return sorted({*range(1, (profile.slices + 1) // 2 + 1), profile.slices})


def _choices(seen: MigGpu, name: str) -> str:
    for profile in seen.profiles:
        if name.endswith(f"c.{profile.name}"):
            return f"choose from {', '.join(map(profile.slice_name, _compute_sizes(profile)))}"
    return (
        f"choose from {', '.join(sorted(profile.name for profile in seen.profiles))}, or keep the "
        "item to other GPUs with `devices` or `device-filter`"
    )


def _why_none_fits(seen: MigGpu, slices: dict[MigProfile, list[int]]) -> str:
    for profile, sizes in slices.items():
        if sum(sizes) > profile.max_count * profile.slices:
            return f"it holds at most {profile.max_count} x {profile.name}"
    places = "; ".join(
        f"{each.name} takes {each.size}, starting at {' or '.join(map(str, each.starts))}"
        for each in slices
    )
    memory_slices = max(profile.size for profile in seen.profiles)
    return media_conflict(list(slices)) or f"of its {memory_slices} memory slices, {places}"


def _no_room(rule: MigRule, gpu: Gpu, cause: str) -> ConfigError:
    asked = ", ".join(f"{number} x {name}" for name, number in rule.slices if number)
    return _refused(rule, gpu, f"has no room for {asked} ({cause}); ask for fewer or other slices")


def _refused(rule: MigRule, gpu: Gpu, problem: str) -> ConfigError:
    return ConfigError(f"{rule.where}: {title(gpu)} {problem}")


def _choice_for(gpu: Gpu, settings: MigSettings) -> MigChoice | None:
    """The entry whose model is a run of words in the GPU's name, and whose size is nearest."""
    words = re.findall(r"[a-z0-9]+", gpu.name.lower())
    names = {"".join(words[i:j]) for i in range(len(words)) for j in range(i + 1, len(words) + 1)}
    distances = {}
    for choice in settings.profiles:
        model, _, size = choice.model.partition(".")
        if model in names and size in words:
            distances[choice] = 0.0
        elif model in names and gpu.memory_mib:
            distances[choice] = abs(1 - int(size.removesuffix("gb")) / nominal_gb(gpu.memory_mib))
    near = [choice for choice, distance in distances.items() if distance <= _SIZE_TOLERANCE]
    return min(near, key=distances.__getitem__, default=None)


def _largest(seen: MigGpu, number: int) -> MigProfile | None:
    fitting = [each for each in _plain(seen) if each.max_count >= number]
    return fitting[-1] if fitting else None


def _plain(seen: MigGpu) -> list[MigProfile]:
    """The profiles without a suffix such as +me, smallest first."""
    plain = (profile for profile in seen.profiles if profile.name.endswith("gb"))
    return sorted(plain, key=lambda profile: (profile.slices, profile.memory_mib))


def _refusal(seen: MigGpu, choice: MigChoice) -> str:
    problem = (
        f"has no profile {choice.value}"
        if isinstance(choice.value, str)
        else f"cannot hold {choice.value} instances"
    )
    counts = sorted({profile.max_count for profile in _plain(seen)})
    return (
        f"{choice.where}: {title(seen.gpu)} {problem}; choose a profile "
        f"({', '.join(profile.name for profile in _plain(seen))}), a count "
        f"({', '.join(map(str, counts))}) or {DYNAMIC}"
    )
