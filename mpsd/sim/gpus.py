"""Simulated GPUs, from a description such as `8xa100.40gb` or `h100:7x1g.10gb,t4`."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import UUID

from mpsd.errors import ConfigError
from mpsd.gpu.model import ComputeMode, Gpu, MigDevice, Node
from mpsd.gpu.partitions import ComputeInstance, GpuInstance, MigGpu, MigProfile, media_conflict
from mpsd.host.files import make_dirs, write_atomically
from mpsd.nvidia import PCI_VENDOR
from mpsd.sim.models import MODELS, MULTIPROCESSORS_PER_SLICE, Model

DRIVER_VERSION = "550.163.01"
MAX_GPUS = 128


def parse_node(text: str) -> Node:
    """Read `[Nx]MODEL[:mig | :[Nx]PROFILE...]`, several of them with commas between."""
    gpus: list[Gpu] = []
    for entry in text.lower().split(","):
        head, *partitions = entry.strip().split(":")
        number, key = _counted(head)
        if len(gpus) + number > MAX_GPUS:
            raise ConfigError(f"--simulate: a node has at most {MAX_GPUS} GPUs")
        model = _model(key)
        slices = _slices(key, model, partitions)
        for _ in range(number):
            gpus.append(_gpu(len(gpus), model, bool(partitions), slices))
    return Node(DRIVER_VERSION, tuple(gpus))


def model_of(gpu: Gpu) -> Model:
    """A GPU that is not in the table has no MIG profiles."""
    unknown = Model(gpu.name, gpu.memory_mib or 0, (gpu.compute_major, gpu.compute_minor))
    return next((model for model in MODELS.values() if model.name == gpu.name), unknown)


def partitions_of(gpu: Gpu) -> MigGpu:
    """What a driver would say of a simulated GPU's partitions."""
    shapes = model_of(gpu).profiles()
    by_name = {profile.name: profile for profile in shapes}
    profiles = [by_name[device.profile] for device in gpu.mig_devices]
    starts = _place(profiles) or ()
    instances = tuple(
        GpuInstance(number, profile, start, (ComputeInstance(0, profile.slices),))
        for number, (profile, start) in enumerate(zip(profiles, starts, strict=True), 1)
    )
    return MigGpu(gpu, gpu.mig_enabled, tuple(shapes), instances)


class SimulatedDriver:
    """A `mpsd.gpu.driver.Driver`. Each call runs in a fork, so the modes live in a file."""

    def __init__(self, node: Node, state_file: Path) -> None:
        self._node, self._state_file = node, state_file

    def survey(self) -> Node:
        modes = self._modes()
        gpus = (gpu._replace(compute_mode=ComputeMode(modes[gpu.uuid])) for gpu in self._node.gpus)
        return self._node._replace(gpus=tuple(gpus))

    def set_compute_modes(self, modes: Mapping[str, ComputeMode]) -> dict[str, str]:
        saved = self._modes()
        known = {uuid: int(mode) for uuid, mode in modes.items() if uuid in saved}
        make_dirs(self._state_file.parent)
        write_atomically(self._state_file, json.dumps(saved | known).encode())
        return {
            uuid: f"{uuid} is not on the simulated node; check --simulate"
            for uuid in modes.keys() - known.keys()
        }

    def _modes(self) -> dict[str, int]:
        modes = {gpu.uuid: int(gpu.compute_mode) for gpu in self._node.gpus}
        if self._state_file.exists():
            modes.update(json.loads(self._state_file.read_bytes()))
        return modes


def _counted(text: str) -> tuple[int, str]:
    match = re.fullmatch(r"([1-9][0-9]{0,3})x(.+)", text)
    return (int(match[1]), match[2]) if match else (1, text)


def _model(key: str) -> Model:
    for known, model in MODELS.items():
        if key.replace("-", ".") in (known, known.partition(".")[0]):
            return model
    if match := re.fullmatch(r"([1-9][0-9]{0,6})(gb|mib)-cc([1-9][0-9]?)\.([0-9])", key):
        memory_mib = int(match[1]) * (1024 if match[2] == "gb" else 1)
        return Model(f"GPU {key}", memory_mib, (int(match[3]), int(match[4])))
    raise ConfigError(
        f"--simulate: {key!r} is not a GPU model; write, say, 8xa100.40gb or h100:mig,t4, "
        f"with models from {', '.join(MODELS)}; or give any GPU's memory and compute capability, "
        "as in 20gb-cc8.9 or 20475mib-cc8.9"
    )


def _slices(key: str, model: Model, partitions: Sequence[str]) -> list[MigProfile]:
    if partitions and not model.shapes:
        raise ConfigError(f"--simulate: {key} has no MIG; remove what follows its colon")
    shapes = model.profiles()
    by_name = {profile.name: profile for profile in shapes}
    slices = []
    for number, name in (_counted(each) for each in partitions if each != "mig"):
        if name not in by_name:
            raise ConfigError(
                f"--simulate: {key} has no MIG profile {name!r}; choose from "
                f"{', '.join(by_name)}, or `mig` for MIG mode with no slices"
            )
        slices += [by_name[name]] * number
    too_many = any(slices.count(profile) > profile.max_count for profile in shapes)
    if too_many or media_conflict(slices) or _place(slices) is None:
        raise ConfigError(f"--simulate: {':'.join(partitions)} does not fit on {key}; remove some")
    return slices


def _place(
    profiles: Sequence[MigProfile], taken: frozenset[int] = frozenset()
) -> tuple[int, ...] | None:
    """A start for each such that none overlap, or None."""
    if not profiles:
        return ()
    for start in profiles[0].starts:
        cells = frozenset(range(start, start + profiles[0].size))
        if not cells & taken and (rest := _place(profiles[1:], taken | cells)) is not None:
            return (start, *rest)
    return None


def _gpu(index: int, model: Model, mig_enabled: bool, slices: Sequence[MigProfile]) -> Gpu:
    seed = hashlib.sha256(f"{index} {model.name}".encode()).digest()
    devices = tuple(
        MigDevice(
            profile=profile.name,
            uuid=f"MIG-{index:04x}{number:02x}00-0000-4000-8000-000000000000",
            memory_mib=profile.memory_mib,
            gpu_slices=profile.slices,
            compute_slices=profile.slices,
            multiprocessors=profile.slices * MULTIPROCESSORS_PER_SLICE,
            copy_engines=profile.slices,
        ).without_processes()
        for number, profile in enumerate(slices, 1)
    )
    return Gpu(
        index,
        f"GPU-{UUID(bytes=seed[:16], version=4)}",
        model.name,
        model.memory_mib,
        *model.capability,
        mig_capable=bool(model.shapes),
        mig_enabled=mig_enabled,
        mig_devices=devices,
        mps_clients=() if model.capability >= (7, 0) else None,  # NVML lists them from Volta on
        pci_device_id=model.pci_device and model.pci_device << 16 | PCI_VENDOR,
        minor=index,
    )
