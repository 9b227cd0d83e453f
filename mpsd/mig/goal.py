"""What the settings ask of one GPU. Pure."""

import re
from typing import NamedTuple

from mpsd.config.model import DYNAMIC, MigChoice, MigSettings
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.gpu.partitions import MigGpu, MigProfile, nominal_gb

# ECC and the driver keep part of the memory. The closest sizes of one model differ by more.
_SIZE_TOLERANCE = 0.07


class Goal(NamedTuple):
    reason: str
    enabled: bool | None = None  # None leaves the GPU as it is
    profile: MigProfile | None = None  # None leaves the slices, or cannot know them yet
    number: int = 0
    profiles_unknown: bool = False  # the driver lists them only once MIG mode is on
    unmatched: bool = False  # there are entries, and none is for this GPU


def goal_for(seen: MigGpu, settings: MigSettings | None, *, disable: bool = False) -> Goal:
    """Raises ConfigError, with the valid choices, if the GPU cannot be cut up as asked."""
    gpu = seen.gpu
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
    return Goal(reason, True, profile, number, unmatched=unmatched)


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
        f"{choice.where}: GPU {seen.gpu.index} ({seen.gpu.name}) {problem}; choose a profile "
        f"({', '.join(profile.name for profile in _plain(seen))}), a count "
        f"({', '.join(map(str, counts))}) or {DYNAMIC}"
    )
