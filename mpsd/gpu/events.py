"""The driver's Xid errors: hearing of them, and whether a GPU is over one."""

import ctypes
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from mpsd.gpu.nvml_session import (
    NO_ID,
    NOT_SUPPORTED,
    Handle,
    Nvml,
    each_gpu,
    explain,
    optional,
    session,
)

_DOUBLE_BIT_XID = 48
_DOUBLE_BIT_EVENT, _XID_EVENT = 0x2, 0x8  # a single-bit error has been corrected
_TIMEOUT = 10
_RECOVERY_ACTION_FIELD, _NO_ACTION = 230, 0


class XidEvent(NamedTuple):
    code: int
    gpu_index: int
    gpu: str
    uuid: str  # the slice's, if it concerns one


class XidReport(NamedTuple):
    """One for each wait, so that silence means a hang."""

    events: tuple[XidEvent, ...] = ()
    unwatched: tuple[str, ...] = ()  # a line for each GPU whose events cannot be had


def listen(indices: Collection[int], wait_s: float, tell: Callable[[XidReport], None]) -> NoReturn:
    """For a child. It opens no other GPU, so that one can be reset. Raises HostError."""
    with session() as nvml:
        events = nvml.nvmlEventSetCreate()
        gpus, unwatched = {}, []
        for index in indices:
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                gpus[_address(handle)] = index, nvml.nvmlDeviceGetUUID(handle)  # while it answers
                supported = nvml.nvmlDeviceGetSupportedEventTypes(handle)
                if not supported & _XID_EVENT:
                    raise nvml.NVMLError(NOT_SUPPORTED)
                wanted = supported & (_XID_EVENT | _DOUBLE_BIT_EVENT)
                nvml.nvmlDeviceRegisterEvents(handle, wanted, events)
            except nvml.NVMLError as error:
                unwatched.append(f"GPU {index} is not watched: {explain(error)}")
        report, wait_ms = XidReport(unwatched=tuple(unwatched)), max(int(wait_s * 1000), 1)
        tell(report)
        while True:
            data = optional(nvml, nvml.nvmlEventSetWait_v2, events, wait_ms, absent=(_TIMEOUT,))
            found: tuple[XidEvent, ...] = ()
            if data is not None:
                index, gpu = gpus[_address(data.device)]
                code = data.eventData if data.eventType == _XID_EVENT else _DOUBLE_BIT_XID
                devices = _slices(nvml, data) or [gpu]
                found = tuple(XidEvent(code, index, gpu, uuid) for uuid in devices)
            tell(report._replace(events=found))


def needing_no_recovery() -> tuple[str, ...]:
    """The GPUs of which the driver says so. An older driver says nothing. Raises HostError."""

    def read(_: int, handle: Handle) -> str:
        (field,) = nvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])
        is_well = not field.nvmlReturn and field.value.uiVal == _NO_ACTION
        return nvml.nvmlDeviceGetUUID(handle) if is_well else ""

    with session() as nvml:
        return tuple(filter(None, each_gpu(nvml, read)[0]))


def _slices(nvml: Nvml, data: Any) -> list[str]:
    """Looked up now, since slices come and go. None of them stands for the whole GPU."""
    found = []
    with suppress(nvml.NVMLError):
        sliced = data.gpuInstanceId != NO_ID
        for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(data.device) if sliced else 0):
            with suppress(nvml.NVMLError):
                piece = nvml.nvmlDeviceGetMigDeviceHandleByIndex(data.device, place)
                inside = nvml.nvmlDeviceGetGpuInstanceId(piece) == data.gpuInstanceId
                compute_ids = (NO_ID, nvml.nvmlDeviceGetComputeInstanceId(piece))
                if inside and data.computeInstanceId in compute_ids:
                    found.append(nvml.nvmlDeviceGetUUID(piece))
    return found


def _address(handle: Handle) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
