"""Finding NVIDIA's programs, and the environment that they run in."""

import os
from pathlib import Path

from mpsd.errors import HostError
from mpsd.gpu import visible
from mpsd.nvidia import (
    CONTROL_BINARY,
    LOG_VARIABLE,
    PIPE_VARIABLE,
    THREADS_VARIABLE,
)
from mpsd.root.layout import ResourceLayout
from mpsd.spec import DaemonSpec
from mpsd.startup import shutil

DEBIAN_PACKAGE = "nvidia-cuda-mps"
ELSEWHERE = "nvidia-compute-utils-<version> on Ubuntu, nvidia-driver-cuda on RHEL"
MULTI_USER_FLAG = "-multiuser-server"

_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def search_path(binary: Path | None = None) -> list[str]:
    """Where the daemon looks for its server: beside itself first, and Debian puts it in sbin."""
    beside = [str(binary.parent), str(binary.parent.parent / "sbin")] if binary else []
    inherited = [entry for entry in os.get_exec_path() if os.path.isabs(entry)]
    return list(dict.fromkeys([*beside, *inherited, *_SYSTEM_PATH]))


def which(name: str, directories: list[str]) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join(directories))
    return Path(found) if found else None


def find_binary(given: Path | None = None) -> Path:
    """The control binary: what --control-binary names, else the first on the search path."""
    if given is not None and shutil.which(given.absolute()):
        return given.absolute()
    if given is not None and given.name != str(given):
        raise HostError(
            f"the control binary {given} is missing or not executable; correct --control-binary, "
            f"or leave it out to search PATH for {CONTROL_BINARY}"
        )
    name = CONTROL_BINARY if given is None else given.name
    if found := which(name, search_path()):
        return found
    raise HostError(
        f"cannot find {name} on PATH; install the driver's MPS programs (the package "
        f"{DEBIAN_PACKAGE} on Debian, {ELSEWHERE}), or pass --control-binary"
    )


def front_end_environment(binary: Path, paths: ResourceLayout) -> dict[str, str]:
    """Built, not inherited: NOTIFY_SOCKET or a stray CUDA_MPS_* variable must not get through."""
    environment = {
        "PATH": os.pathsep.join(search_path(binary)),
        PIPE_VARIABLE: str(paths.pipe_dir),
        LOG_VARIABLE: str(paths.log_dir),
    }
    if libraries := os.environ.get("LD_LIBRARY_PATH"):
        environment["LD_LIBRARY_PATH"] = libraries
    return environment


def daemon_environment(binary: Path, paths: ResourceLayout, spec: DaemonSpec) -> dict[str, str]:
    return front_end_environment(binary, paths) | {
        visible.VARIABLE: ",".join(spec.uuids),
        # In force from the first instant, for a client that connects before the limits are set.
        THREADS_VARIABLE: str(spec.active_thread_percentage),
    }
