"""The driver, through NVIDIA's management library."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode, Gpu, GpuProcess, MigDevice, Node
from mpsd.gpu.nvml_session import (
    FUNCTION_NOT_FOUND,
    INVALID_ARGUMENT,
    NO_ID,
    NO_PERMISSION,
    NOT_FOUND,
    NOT_SUPPORTED,
    Handle,
    Nvml,
    each_gpu,
    explain,
    gpu_finder,
    optional,
    session,
)
from mpsd.gpu.partitions import profile_name, profile_suffix, slice_name
from mpsd.host.pid_namespace import in_host_pid_namespace

_MIB = 1 << 20
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_KEEP_MODE = "pass `--compute-mode keep` to run without it"


class NvmlDriver:
    """A `mpsd.gpu.driver.Driver`."""

    def survey(self) -> Node:
        with session() as nvml:
            return Node(nvml.nvmlSystemGetDriverVersion(), *each_gpu(nvml, partial(read_gpu, nvml)))

    def set_compute_modes(self, modes: Mapping[str, ComputeMode]) -> dict[str, str]:
        with session() as nvml:
            find = gpu_finder(nvml)
            return {
                uuid: f"cannot set {uuid} to compute mode {mode.name}: {cause}"
                for uuid, mode in modes.items()
                if (cause := _set_compute_mode(nvml, partial(find, uuid), mode))
            }


class _Lists(NamedTuple):
    """NVML's entries for a GPU or a slice. None where it does not tell."""

    compute: list[Any] | None  # holds the MPS clients too
    mps: list[Any] | None

    @property
    def processes(self) -> tuple[GpuProcess, ...] | None:
        clients = {each.pid for each in self.mps or ()}
        return _processes(self.compute and [e for e in self.compute if e.pid not in clients])

    def on_slice(self, instance_id: int, compute_id: int) -> "_Lists":
        def part(entries: list[Any] | None) -> list[Any] | None:
            if entries is None or any(each.gpuInstanceId == NO_ID for each in entries):
                return None
            place = (instance_id, compute_id)
            return [e for e in entries if (e.gpuInstanceId, e.computeInstanceId) == place]

        return _Lists(part(self.compute), part(self.mps))


def read_gpu(nvml: Nvml, index: int, handle: Handle) -> Gpu:
    memory = optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    memory_mib = (memory and memory.total // _MIB) or None
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    mig_modes = optional(
        nvml, nvml.nvmlDeviceGetMigMode, handle, absent=(NOT_SUPPORTED, FUNCTION_NOT_FOUND)
    )
    mig_enabled = bool(mig_modes and mig_modes[0])
    lists = _Lists(
        _entries(nvml, nvml.nvmlDeviceGetComputeRunningProcesses_v3, handle),
        _entries(nvml, nvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle),
    )
    pci = optional(nvml, nvml.nvmlDeviceGetPciInfo, handle)
    return Gpu(
        index=index,
        uuid=nvml.nvmlDeviceGetUUID(handle),
        name=nvml.nvmlDeviceGetName(handle),
        memory_mib=memory_mib,
        compute_major=major,
        compute_minor=minor,
        mig_capable=mig_modes is not None,
        mig_enabled=mig_enabled,
        mig_devices=tuple(_mig_devices(nvml, handle, memory_mib, lists)) if mig_enabled else (),
        compute_mode=ComputeMode(optional(nvml, nvml.nvmlDeviceGetComputeMode, handle) or 0),
        processes=lists.processes,
        mps_clients=_processes(lists.mps),
        numa_node=pci and _numa_node(pci),
        pci_device_id=pci and pci.pciDeviceId,
        minor=optional(nvml, nvml.nvmlDeviceGetMinorNumber, handle),
        utilization=_utilization(nvml, handle) if lists.mps else None,
    )


def _utilization(nvml: Nvml, handle: Handle) -> int | None:
    """A GPU in MIG mode has none."""
    try:
        return int(nvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    except nvml.NVMLError:
        return None


def _numa_node(pci: Any) -> int | None:
    address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    try:
        node = int((_PCI_DEVICES / address / "numa_node").read_bytes())
    except (OSError, ValueError):
        return None
    return node if node >= 0 else None


def listed_profiles(nvml: Nvml, info_of: Callable[[int], Any]) -> Iterator[tuple[int, Any]]:
    """Each supported profile with its number. NVML ends the list with "invalid argument"."""
    for number in count():
        try:
            yield number, info_of(number)
        except nvml.NVMLError as error:
            # The limit is for a driver that calls every number unsupported.
            if error.value == INVALID_ARGUMENT or number > 63:
                return
            if error.value != NOT_SUPPORTED:
                raise


def instance_profiles(nvml: Nvml, gpu: Handle) -> Iterator[tuple[int, Any]]:
    return listed_profiles(nvml, partial(nvml.nvmlDeviceGetGpuInstanceProfileInfo, gpu, version=1))


def _set_compute_mode(nvml: Nvml, find: Callable[[], Handle], mode: ComputeMode) -> str | None:
    """The cause and fix, if it failed."""
    try:
        handle = find()
        if nvml.nvmlDeviceGetComputeMode(handle) == mode:
            return None
        nvml.nvmlDeviceSetComputeMode(handle, int(mode))
        found = ComputeMode(nvml.nvmlDeviceGetComputeMode(handle))
    except HostError as error:
        return str(error)
    except nvml.NVMLError as error:
        avoidable = error.value in (NOT_SUPPORTED, NO_PERMISSION)
        return explain(error) + (f", or {_KEEP_MODE}" if avoidable else "")
    if found != mode:
        return f"it reads back as {found.name}; stop whatever else sets the mode, or {_KEEP_MODE}"
    return None


def listed_processes(
    nvml: Nvml, list_of: Callable[[Handle], Any], handle: Handle
) -> tuple[GpuProcess, ...] | None:
    return _processes(_entries(nvml, list_of, handle))


def _entries(nvml: Nvml, list_of: Callable[[Handle], Any], handle: Handle) -> list[Any] | None:
    if not in_host_pid_namespace():  # the driver would leave everyone out, and report success
        return None
    try:
        return list(list_of(handle))
    except nvml.NVMLError:
        return None


def _processes(listed: list[Any] | None) -> tuple[GpuProcess, ...] | None:
    if listed is None:
        return None
    return tuple(
        GpuProcess(each.pid, None if each.usedGpuMemory is None else each.usedGpuMemory // _MIB)
        for each in listed
    )


def _mig_devices(
    nvml: Nvml, gpu: Handle, gpu_memory_mib: int | None, lists: _Lists
) -> Iterator[MigDevice]:
    suffixes = optional(nvml, _suffixes_by_profile_id, nvml, gpu) or {}
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        # An empty place, a slice that was removed a moment ago, or one that we may not see.
        absent = (NOT_FOUND, INVALID_ARGUMENT, NO_PERMISSION)
        arguments = (nvml, gpu, index, gpu_memory_mib, suffixes, lists)
        if device := optional(nvml, _mig_device, *arguments, absent=absent):
            yield device


def _suffixes_by_profile_id(nvml: Nvml, gpu: Handle) -> dict[int, str]:
    return {info.id: profile_suffix(n) for n, info in instance_profiles(nvml, gpu)}


def _mig_device(
    nvml: Nvml,
    gpu: Handle,
    index: int,
    gpu_memory_mib: int | None,
    suffixes: Mapping[int, str],
    lists: _Lists,
) -> MigDevice:
    handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
    shape = nvml.nvmlDeviceGetAttributes(handle)
    name = profile_name(shape.gpuInstanceSliceCount, shape.memorySizeMB, gpu_memory_mib)
    name = slice_name(name, shape.gpuInstanceSliceCount, shape.computeInstanceSliceCount)
    instance_id = nvml.nvmlDeviceGetGpuInstanceId(handle)
    if instance := optional(nvml, nvml.nvmlDeviceGetGpuInstanceById, gpu, instance_id):  # root only
        name += suffixes.get(nvml.nvmlGpuInstanceGetInfo(instance).profileId, "")
    lists = lists.on_slice(instance_id, nvml.nvmlDeviceGetComputeInstanceId(handle))
    return MigDevice(
        profile=name,
        uuid=nvml.nvmlDeviceGetUUID(handle),
        memory_mib=shape.memorySizeMB,
        gpu_slices=shape.gpuInstanceSliceCount,
        compute_slices=shape.computeInstanceSliceCount,
        multiprocessors=shape.multiprocessorCount,
        copy_engines=shape.sharedCopyEngineCount,
        decoders=shape.sharedDecoderCount,
        encoders=shape.sharedEncoderCount,
        jpeg_engines=shape.sharedJpegCount,
        ofa_engines=shape.sharedOfaCount,
        processes=lists.processes,
        mps_clients=_processes(lists.mps),
    )
