"""Read and change partitions through NVML. Make each call with `mpsd.gpu.calls.call_driver`."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from mpsd.errors import HostError
from mpsd.gpu.nvml import instance_profiles, listed_processes, listed_profiles, read_gpu
from mpsd.gpu.nvml_session import (
    IN_USE,
    IN_USE_ADVICE,
    NOT_SUPPORTED,
    RESET_REQUIRED,
    Handle,
    Nvml,
    each_gpu,
    explain,
    gpu_finder,
    optional,
    session,
)
from mpsd.gpu.partitions import (
    ComputeInstance,
    GpuInstance,
    MigGpu,
    MigNode,
    MigProfile,
    profile_name,
    profile_suffix,
)
from mpsd.mig.plan import Action, GpuPlan, Step

# What a change of mode reports where the driver cannot reset the GPU itself, as in a VM.
_NEEDS_RESET = (RESET_REQUIRED, NOT_SUPPORTED)
_SHARED_ENGINES = 0


class Progress(NamedTuple):
    done: tuple[Step, ...] = ()
    problem: str | None = None  # with its fix
    reset_required: bool = False
    unfinished: bool = False  # the mode changed, so the GPU must be looked up and planned again


def survey() -> MigNode:
    with session() as nvml:
        return MigNode(*each_gpu(nvml, partial(_read, nvml)), nvml.nvmlSystemGetDriverVersion())


def change(uuid: str, index: int, planner: Callable[[MigGpu], GpuPlan]) -> Progress:
    """Plan for the GPU as it is at this moment, and take the steps, up to a change of mode."""
    with session() as nvml:
        handle = gpu_finder(nvml)(uuid)
        plan = planner(_read(nvml, index, handle))
        if not plan.actionable:
            return Progress(problem=plan.obstacle)
        for number, step in enumerate(plan.steps):
            try:
                if step.action in (Action.ENABLE, Action.DISABLE):
                    active = _set_mode(nvml, handle, step.action is Action.ENABLE)
                    done = plan.steps[: number + 1]
                    return Progress(done, reset_required=not active, unfinished=active)
                _take(nvml, handle, step)
            except (nvml.NVMLError, HostError) as error:
                cause = str(error) if isinstance(error, HostError) else explain(error)
                what = step.text.partition(":")[0]
                return Progress(plan.steps[:number], f"cannot {what}: {cause}")
        return Progress(plan.steps)


def _read(nvml: Nvml, index: int, handle: Handle) -> MigGpu:
    gpu = read_gpu(nvml, index, handle)
    graphics = listed_processes(nvml, partial(_graphics_processes, nvml), handle)
    if not gpu.mig_capable:
        return MigGpu(gpu, graphics=graphics)
    profiles = tuple(
        MigProfile(
            profile_name(info.sliceCount, info.memorySizeMB, gpu.memory_mib)
            + profile_suffix(number),
            info.id,
            info.sliceCount,
            info.memorySizeMB,
            info.instanceCount,
            *_places(nvml, handle, info.id),
        )
        for number, info in instance_profiles(nvml, handle)
    )
    instances = [
        instance
        for profile in (profiles if gpu.mig_enabled else ())
        for instance in _instances(nvml, handle, profile)
    ]
    instances.sort(key=lambda instance: instance.start)
    pending_enabled = bool(nvml.nvmlDeviceGetMigMode(handle)[1])
    return MigGpu(gpu, pending_enabled, profiles, tuple(instances), graphics)


def _places(nvml: Nvml, gpu: Handle, profile_id: int) -> tuple[int, tuple[int, ...]]:
    """A profile's size and possible starts. There can be more of those than instances of it."""
    list_into = partial(nvml.nvmlDeviceGetGpuInstancePossiblePlacements, gpu, profile_id)
    count = ctypes.c_uint()
    if optional(nvml, list_into, None, ctypes.byref(count)) is None or not count.value:
        return 0, ()
    places = _handles(list_into, nvml.c_nvmlGpuInstancePlacement_t, count.value)
    return places[0].size, tuple(place.start for place in places)


def _graphics_processes(nvml: Nvml, gpu: Handle) -> Any:
    """A GPU that cannot draw has none. Any other error leaves it open."""
    list_of = nvml.nvmlDeviceGetGraphicsRunningProcesses_v3
    return optional(nvml, list_of, gpu, absent=(NOT_SUPPORTED,)) or ()


def _instances(nvml: Nvml, gpu: Handle, profile: MigProfile) -> Iterator[GpuInstance]:
    list_of = partial(nvml.nvmlDeviceGetGpuInstances, gpu, profile.id)
    for handle in _handles(list_of, nvml.c_nvmlGpuInstance_t, profile.max_count):
        info = nvml.nvmlGpuInstanceGetInfo(handle)
        compute = tuple(sorted(_compute_instances(nvml, handle)))
        yield GpuInstance(info.id, profile, info.placement.start, compute)


def _compute_instances(nvml: Nvml, instance: Handle) -> Iterator[ComputeInstance]:
    for profile in _compute_profiles(nvml, instance):
        list_of = partial(nvml.nvmlGpuInstanceGetComputeInstances, instance, profile.id)
        for handle in _handles(list_of, nvml.c_nvmlComputeInstance_t, profile.instanceCount):
            yield ComputeInstance(nvml.nvmlComputeInstanceGetInfo(handle).id, profile.sliceCount)


def _compute_profiles(nvml: Nvml, instance: Handle) -> list[Any]:
    info_of = partial(nvml.nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, version=1)
    return [info for _, info in listed_profiles(nvml, lambda n: info_of(n, _SHARED_ENGINES))]


def _handles(list_of: Callable[[Any, Any], object], kind: Any, most: int) -> list[Handle]:
    handles, count = (kind * most)(), ctypes.c_uint(most)
    list_of(handles, ctypes.byref(count))
    return list(handles[: count.value])


def _set_mode(nvml: Nvml, gpu: Handle, enabled: bool) -> bool:
    """True if the mode is in effect, and False if it waits for a reset."""
    activation = nvml.nvmlDeviceSetMigMode(gpu, int(enabled))
    if activation == IN_USE:  # a reboot is not required, so none is asked for
        raise HostError(f"{IN_USE_ADVICE} and apply again")
    if activation in _NEEDS_RESET:
        return False
    if activation:
        raise nvml.NVMLError(activation)
    return True


def _take(nvml: Nvml, gpu: Handle, step: Step) -> None:
    if step.place:
        place = ctypes.byref(nvml.c_nvmlGpuInstancePlacement_t(*step.place))
        instance = nvml.nvmlDeviceCreateGpuInstanceWithPlacement(gpu, step.profile_id, place)
    elif step.action is Action.CREATE_INSTANCE:
        instance = nvml.nvmlDeviceCreateGpuInstance(gpu, step.profile_id)
    else:
        instance = nvml.nvmlDeviceGetGpuInstanceById(gpu, step.instance_id)

    if step.action is Action.DESTROY_COMPUTE:
        compute = nvml.nvmlGpuInstanceGetComputeInstanceById(instance, step.compute_id)
        nvml.nvmlComputeInstanceDestroy(compute)
    elif step.action is Action.DESTROY_INSTANCE:
        nvml.nvmlGpuInstanceDestroy(instance)
    else:
        profiles = _compute_profiles(nvml, instance)
        for size in step.compute:
            fitting = [each for each in profiles if each.sliceCount == size]
            if not fitting:
                raise HostError(f"the driver has no {size}c profile; see `nvidia-smi mig -lcip`")
            # Of variants, the one that can be had most often, then the one that wastes least.
            best = max(fitting, key=lambda each: (each.instanceCount, each.multiprocessorCount))
            nvml.nvmlGpuInstanceCreateComputeInstance(instance, best.id)
