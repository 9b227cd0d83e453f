"""What a CUDA_VISIBLE_DEVICES means."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

VARIABLE = "CUDA_VISIBLE_DEVICES"

_UUID_CHARS = 36  # without its GPU- or MIG-, which Jetson leaves out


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
    return bool(devices) and all(len(device) >= _UUID_CHARS for device in devices)


def named(word: str, devices: Iterable[D]) -> list[D]:
    """Those with this index, or with a UUID that begins so. CUDA wants exactly one."""
    if word.isdecimal():
        return [device for device in devices if str(device.index) == word]
    start = word.lower()
    return [
        device
        for device in devices
        if start and any(f"{lead}{device.uuid}".lower().startswith(start) for lead in ("", "GPU-"))
    ]


def resolve(words: tuple[str, ...], devices: Iterable[D]) -> list[D]:
    """The devices that a process sees, in its own order."""
    devices = list(devices)
    found = {each.uuid: each for word in words for each in named(word, devices)}
    return list(found.values()) if words else devices
