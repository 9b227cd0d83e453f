"""The GPUs that this process may use, and what it calls them.

Under a device cgroup, as in a Slurm step, those are some of the node's, and count from 0.
"""

import os
from glob import glob

from mpsd.errors import HostError
from mpsd.gpu import nvml_session
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Gpu, Node
from mpsd.gpu.nvml import read_gpu

_DEVICE_FILE = "/dev/nvidia{}"
_KEPT_OUT = (nvml_session.NO_PERMISSION, nvml_session.OPERATING_SYSTEM)


def callers_numbers() -> dict[str, int] | None:
    """By the UUID of each GPU and slice. None if nothing suggests other numbers than the node's."""
    try:
        return call_driver(_ask_driver).result()
    except HostError as error:
        if any(map(_is_denied, glob(_DEVICE_FILE.format("[0-9]*")))):
            raise HostError(f"cannot tell which GPUs this process may use: {error}") from None
        return None


def callers_part(node: Node) -> Node:
    """Of this process's own survey. As a rule, NVML has already left the other GPUs out."""
    confined = node.faults or not all(map(_may_open, node.gpus))  # a cgroup can cause faults
    if not confined or (numbers := callers_numbers()) is None:
        return node
    own = (gpu._replace(index=numbers[gpu.uuid]) for gpu in node.gpus if gpu.uuid in numbers)
    return node._replace(gpus=tuple(own))


def _ask_driver() -> dict[str, int]:
    """NVML may leave a forbidden GPU out, or count it and refuse its handle."""
    numbers: dict[str, int] = {}
    number = 0
    with nvml_session.session() as nvml:
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                gpu = read_gpu(nvml, index, nvml.nvmlDeviceGetHandleByIndex(index))
            except nvml.NVMLError as error:
                number += error.value not in _KEPT_OUT  # a lost GPU keeps its number
                continue
            if _may_open(gpu):
                numbers |= dict.fromkeys((gpu.uuid, *(s.uuid for s in gpu.mig_devices)), number)
                number += 1
    return numbers


def _may_open(gpu: Gpu) -> bool:
    return not _is_denied(_DEVICE_FILE.format(gpu.minor))


def _is_denied(device_file: str) -> bool:
    """access(2) asks the device cgroup too, and unlike open(2) wakes no GPU."""
    return os.path.exists(device_file) and not os.access(device_file, os.R_OK | os.W_OK)
