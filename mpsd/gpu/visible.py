"""What a CUDA_VISIBLE_DEVICES means."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.nvidia import UUID, VISIBLE_VARIABLE

VARIABLE = VISIBLE_VARIABLE


class _Device(Protocol):
    @property
    def index(self) -> int: ...
    @property
    def uuid(self) -> str: ...


D = TypeVar("D", bound=_Device)


def words_of(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Empty if it is not set, which is every GPU."""
    visible = environment.get(VARIABLE)
    return () if visible is None else tuple(word.strip() for word in visible.split(","))


def are_uuids(devices: tuple[str, ...]) -> bool:
    """Not so for another program's daemon that has indices, abbreviations or every GPU."""
    return bool(devices) and all(re.fullmatch(UUID, device) for device in devices)


def named(word: str, devices: Iterable[D]) -> list[D]:
    """Those with this index, or with a UUID that begins so. CUDA wants exactly one."""
    if word.isdecimal():
        return [device for device in devices if str(device.index) == word]
    return [device for device in devices if _begins(device.uuid, word)]


def chosen(environment: Mapping[str, str], devices: Sequence[D], what: str) -> list[D]:
    """`resolve`, for a variable that a user has typed. A GPU's number stands for its slices."""
    for word in (words := words_of(environment)):
        matches = named(word, devices)
        if len(matches) != 1 and not (matches and word.isdecimal()):
            choices = ", ".join(f"{device.index} ({device.uuid})" for device in devices)
            raise ConfigError(
                f"{VARIABLE}: {word!r} does not name one {what}; unset it, or choose from {choices}"
            )
    return resolve(words, devices)


def _begins(uuid: str, word: str) -> bool:
    return bool(word) and any(
        f"{lead}{uuid}".lower().startswith(word.lower()) for lead in ("", "GPU-")
    )


def resolve(words: tuple[str, ...], devices: Iterable[D]) -> list[D]:
    """The devices that a process sees, in its own order."""
    devices = list(devices)
    found = {each.uuid: each for word in words for each in named(word, devices)}
    return list(found.values()) if words else devices


def devices_seen(words: tuple[str, ...], gpus: Sequence[Gpu]) -> set[str]:
    """The UUIDs of the GPUs and slices that a process may use. A GPU stands for its slices too."""
    slices = [piece.uuid for gpu in gpus for piece in gpu.mig_devices]
    whole = resolve(words, gpus)
    found = {gpu.uuid for gpu in whole} | {piece.uuid for gpu in whole for piece in gpu.mig_devices}
    return found | {
        uuid for uuid in slices for word in words if not word.isdecimal() and _begins(uuid, word)
    }


class Guess(NamedTuple):
    devices: tuple[tuple[Gpu, str], ...]  # each GPU, with its own UUID or that of one of its slices
    is_sure: bool


def guess_devices(words: tuple[str, ...], gpus: Sequence[Gpu]) -> Guess:
    """What a daemon that another program has started was given, in its own order.

    CUDA may number the GPUs otherwise, and a word that names nothing may once have.
    """
    seen = [devices_seen((word,), gpus) for word in words]
    found = (
        (gpu, uuid)
        for uuids in seen
        for gpu in gpus
        for uuid in ([gpu.uuid] if gpu.uuid in uuids else [s.uuid for s in gpu.mig_devices])
        if uuid in uuids
    )
    is_sure = bool(seen) and all(seen) and not any(word.isdecimal() for word in words)
    return Guess(tuple(dict.fromkeys(found)), is_sure)
