"""Opening NVML, and saying what its errors mean."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from mpsd.errors import LOOK_FOR_XIDS, HostError
from mpsd.startup import pynvml

T = TypeVar("T")
Nvml = Any  # the pynvml module, which has no annotations
Handle = Any

INVALID_ARGUMENT = 2
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NOT_FOUND = 6
FUNCTION_NOT_FOUND = 13
RESET_REQUIRED = 16
OPERATING_SYSTEM = 17
IN_USE = 19

NO_ID = 0xFFFFFFFF  # in place of a GPU or compute instance

IN_USE_ADVICE = (
    "something has the GPU open, such as the device plugin or DCGM; stop it "
    "(`fuser -v /dev/nvidia*` lists it)"
)
_CAUSES = {
    NOT_SUPPORTED: "the GPU or its driver does not support that; check that it is not a vGPU, "
    "and its MIG mode in `nvidia-smi`",
    NO_PERMISSION: "permission denied; run as root (in a container, a privileged one with the "
    "/dev/nvidia* devices)",
    NOT_FOUND: "the driver does not list it; compare with `nvidia-smi -L`",
    9: "the kernel driver is not loaded; run `modprobe nvidia`, or wait for whatever installs it",
    12: "libnvidia-ml.so.1 was not found; install the NVIDIA driver, or add the library's "
    "directory to LD_LIBRARY_PATH (in a container, use NVIDIA's runtime with the `utility` "
    "capability)",
    FUNCTION_NOT_FOUND: "the driver is too old for that call; upgrade it",
    15: f"the GPU has fallen off the bus; {LOOK_FOR_XIDS}, then reset it or reboot",
    RESET_REQUIRED: "the GPU needs a reset; run `nvidia-smi --gpu-reset` on it, or reboot",
    OPERATING_SYSTEM: "the operating system blocks access to the GPU; allow /dev/nvidia* in the "
    "device cgroup",
    18: "the library and the kernel driver are of different versions, as after an upgrade; "
    "reboot, or reload the nvidia modules",
    IN_USE: IN_USE_ADVICE,
    23: "the GPU has no room for it; see what is there with `mpsd mig status`",
}


@contextmanager
def session() -> Iterator[Nvml]:
    """Open the driver. An NVML error that nothing inside handles becomes a HostError."""
    try:
        pynvml.nvmlInit()
        try:
            yield pynvml
        finally:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise HostError(f"cannot use the NVIDIA driver: {explain(error)}") from None


def explain(error: Any) -> str:
    """The cause and the fix."""
    return _CAUSES.get(error.value) or f"NVML error {error.value} ({error}); {LOOK_FOR_XIDS}"


def optional(
    nvml: Nvml,
    function: Callable[..., Any],
    *arguments: object,
    absent: tuple[int, ...] = (NOT_SUPPORTED, NO_PERMISSION, FUNCTION_NOT_FOUND),
) -> Any:
    """The call's result, or None if it fails in one of the ways that mean "no answer"."""
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        if error.value in absent:
            return None
        raise


def gpu_finder(nvml: Nvml) -> Callable[[str], Handle]:
    """From a UUID to its handle, or HostError. NVML's own look-up may fail if any GPU is lost."""
    found, faults = each_gpu(nvml, lambda _, handle: (nvml.nvmlDeviceGetUUID(handle), handle))
    handles = dict(found)

    def find(uuid: str) -> Handle:
        if uuid not in handles:
            raise HostError(_CAUSES[NOT_FOUND] + "".join(f" ({fault})" for fault in faults))
        return handles[uuid]

    return find


def each_gpu(nvml: Nvml, read: Callable[[int, Handle], T]) -> tuple[tuple[T, ...], tuple[str, ...]]:
    """What `read` makes of each GPU, and a line for each one that fails."""
    found, faults = [], []
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            found.append(read(index, nvml.nvmlDeviceGetHandleByIndex(index)))
        except nvml.NVMLError as error:
            faults.append(f"cannot reach GPU {index}: {explain(error)}")
    return tuple(found), tuple(faults)
