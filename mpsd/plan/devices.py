"""A node's devices, which are its whole GPUs and MIG slices, and what each is called."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mpsd.config.model import SLICE_PREFIX, WHOLE_GPU, Pattern
from mpsd.gpu.model import Gpu, MigDevice, names_one_of
from mpsd.spec import DEVICE_NUMBER, device_number


class Device(NamedTuple):
    resource: str  # its own name, before any entry renames it
    gpu: Gpu
    piece: MigDevice | None = None
    position: int | None = None  # of `piece`, among its GPU's slices

    @property
    def uuid(self) -> str:
        return (self.piece or self.gpu).uuid

    @property
    def memory_mib(self) -> int | None:
        return (self.piece or self.gpu).memory_mib

    @property
    def parent(self) -> str | None:
        return self.gpu.uuid if self.piece else None

    @property
    def number(self) -> str:
        return device_number(self.gpu.index, self.position)

    @property
    def model(self) -> str:
        return f"{self.gpu.name} {self.piece.profile}" if self.piece else self.gpu.name

    def answers_to(self, reference: str) -> bool:
        """An item of `devices`. A slice also answers to its GPU's index and UUID."""
        if re.fullmatch(DEVICE_NUMBER, reference):
            number = ":".join(str(int(part)) for part in reference.split(":"))
            return number in (self.number, str(self.gpu.index))
        return names_one_of(reference, self.uuid, self.gpu.uuid)


def devices_of(gpus: Iterable[Gpu], strategy: str, patterns: Sequence[Pattern]) -> list[Device]:
    devices = []
    for gpu in sorted(gpus, key=lambda gpu: gpu.index):
        name = resource_of(gpu, patterns)
        if strategy == "none" or not gpu.mig_enabled:
            devices.append(Device(name, gpu))
            continue
        for position, piece in enumerate(gpu.mig_devices):
            own = SLICE_PREFIX + profile_word(piece.profile) if strategy == "mixed" else name
            devices.append(Device(own, gpu, piece, position))
    return devices


def resource_of(gpu: Gpu, patterns: Sequence[Pattern]) -> str:
    for pattern, name in patterns:  # `*` is the only wildcard
        if fnmatchcase(gpu.name, pattern.replace("[", "[[]").replace("?", "[?]")):
            return name
    return WHOLE_GPU


def profile_word(profile: str) -> str:
    """A MIG profile as it stands in a resource's name or a label."""
    return re.sub(r"[^A-Za-z0-9.-]", "", profile.replace("+", "."))


def short_names(devices: Iterable[Device]) -> dict[str, str]:
    """A directory's name by UUID: up to its first 8 hex digits, or all of it if those recur."""
    short = {d.uuid: re.sub(r"(?i)(?<=[0-9a-f]{8}).*", "", d.uuid) for d in devices}
    uses = Counter(short.values())
    # Before driver 470 a slice's UUID has slashes.
    return {uuid: (s if uses[s] == 1 else uuid).replace("/", "-") for uuid, s in short.items()}


def name_devices(devices: Sequence[Device]) -> str:
    """As in "GPU 0 (Tesla T4)" and "slices 1:0, 1:1 (NVIDIA A30 2g.12gb)"."""
    noun = "slice" if all(device.piece for device in devices) else "GPU"
    numbers = ", ".join(device.number for device in devices)
    models = ", ".join(dict.fromkeys(device.model for device in devices))
    return f"{noun}{'' if len(devices) == 1 else 's'} {numbers} ({models})"


def name_gpus(gpus: Iterable[Gpu]) -> str:
    return name_devices([Device(WHOLE_GPU, gpu) for gpu in gpus])
