"""A real `cuInit` through a daemon: the only proof that a client can be served."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mpsd.host import linux
from mpsd.host.child import ChildCall
from mpsd.nvidia import PIPE_VARIABLE
from mpsd.root.layout import ResourceLayout
from mpsd.startup import ctypes

SERVER_NOT_READY = 807  # from a server in FAULT

_ERRORS = {
    100: "CUDA_ERROR_NO_DEVICE",
    803: "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
    805: "CUDA_ERROR_MPS_CONNECTION_FAILED",
    806: "CUDA_ERROR_MPS_RPC_FAILURE",
    SERVER_NOT_READY: "CUDA_ERROR_MPS_SERVER_NOT_READY",
    808: "CUDA_ERROR_MPS_MAX_CLIENTS_REACHED",
    809: "CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED",
}


class CudaResult(NamedTuple):
    code: int | None  # None when there is no libcuda to try with

    def __str__(self) -> str:
        if self.code is None:
            return "libcuda.so.1 cannot be loaded"
        name = f" ({_ERRORS[self.code]})" if self.code in _ERRORS else ""
        return f"cuInit returned {self.code}{name}"


def cuda_init(pipe_dir: Path, timeout_s: float, *, uid: int | None = None) -> ChildCall[CudaResult]:
    """Try a client in a child process. It makes the daemon start a server if it has none."""
    return ChildCall(
        partial(_init, pipe_dir, uid),
        what="cuInit",
        timeout_s=timeout_s,
        fix=f"see {ResourceLayout(pipe_dir.parent).control_log} for a server that is stuck",
    )


def _init(pipe_dir: Path, uid: int | None) -> CudaResult:
    for name in [name for name in os.environ if name.startswith("CUDA_")]:
        del os.environ[name]
    os.environ[PIPE_VARIABLE] = str(pipe_dir)
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return CudaResult(None)
    if uid is not None:
        linux.become_user(uid)
    return CudaResult(library.cuInit(0))


def trial_uid(servers: int | None, warm: int | None) -> int:
    """Any other user would queue behind a live server's clients, or take a warm one's place."""
    return next(uid for uid in (servers, warm, os.geteuid()) if uid is not None)
