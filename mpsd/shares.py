"""A share to what its client needs, however that client is started. Pure."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from mpsd.errors import ConfigError
from mpsd.gpu.model import driver_branch
from mpsd.nvidia import (
    DEV_SHM,
    MEMORY_VARIABLE,
    PIPE_DIRECTORY,
    PIPE_VARIABLE,
    PRIORITY_VARIABLE,
    SHM_DIRECTORY,
    THREADS_VARIABLE,
    VISIBLE_VARIABLE,
)
from mpsd.spec import ALL_THREADS, Priority, Share

CLIENT_VARIABLES = (PIPE_VARIABLE, THREADS_VARIABLE, MEMORY_VARIABLE, PRIORITY_VARIABLE)
# Left unset, CUDA would join whichever daemon is at its default path.
WITHOUT_MPS = {PIPE_VARIABLE: "/dev/null"}


class Mount(NamedTuple):
    host: str
    container: str


class ClientSetup(NamedTuple):
    env: dict[str, str]
    mounts: tuple[Mount, ...] = ()


def client_setup(
    share: Share, *, root: str, driver_version: str, inside: str | None = None
) -> ClientSetup:
    """`inside` is a container's path for the root, or None for a process on the host.

    Getting the driver and the device into a container is the caller's business.
    """
    on_host = inside is None
    if share.daemon is None:  # a container may have several such devices, and sees no others
        return ClientSetup({VISIBLE_VARIABLE: share.uuid, **WITHOUT_MPS} if on_host else {})
    pipe_dir = pipe_dir_of(root if inside is None else inside, share.daemon)
    several = share.host_gpus if on_host else ()
    env = {
        PIPE_VARIABLE: pipe_dir,
        VISIBLE_VARIABLE: ",".join(several) or share.uuid,
    }
    if share.active_thread_percentage:
        env[THREADS_VARIABLE] = str(share.active_thread_percentage)
    # Naming a device that CUDA does not find drops the daemon's limit too. So where that limit is
    # the share, the risk is not run for a client that may pick among GPUs, nor for a slice, whose
    # UUID no manual promises to work here.
    may_miss = share.daemon_gpus or share.parent
    if share.memory_limit_mib and (share.memory_by_variable or not may_miss):
        env[MEMORY_VARIABLE] = memory_variable({share.uuid: share.memory_limit_mib})
    if share.priority is Priority.LOW:
        env[PRIORITY_VARIABLE] = share.priority.number
    if on_host:
        return ClientSetup(env)
    mounts = [Mount(pipe_dir_of(root, share.daemon), pipe_dir)]
    if needs_shared_shm(driver_version):
        mounts.append(Mount(f"{root.rstrip('/')}/{SHM_DIRECTORY}", DEV_SHM))
    return ClientSetup(env, tuple(mounts))


def needs_shared_shm(driver_version: str) -> bool:
    """Whether a client must see its server's /dev/shm. On driver 580 one ran with its own."""
    return driver_branch(driver_version) < 580


def memory_variable(mib_by_uuid: Mapping[str, int]) -> str:
    return ",".join(f"{uuid}={mib}M" for uuid, mib in mib_by_uuid.items())


def narrowed(
    share: Share,
    threads: int | None = None,
    memory_mib: int | None = None,
    priority: Priority | None = None,
) -> Share:
    """The part of a share that a workload asks for. None keeps what the share has."""
    if priority is not None:
        if share.daemon is None:
            raise ConfigError(f"only MPS has priorities, and GPU {share.index} is not under it")
        if priority is Priority.NORMAL and share.priority is Priority.LOW:
            raise ConfigError("the share has low priority; ask for low, or use another resource")
        share = share._replace(priority=priority)
    if threads is None and memory_mib is None:
        return share
    require_limits(share)
    if threads is not None and threads != share.active_thread_percentage:
        _check_within(threads, share.active_thread_percentage, "% of threads")
        share = share._replace(active_thread_percentage=threads, threads_by_variable=True)
    if memory_mib is not None and memory_mib != share.memory_limit_mib:
        _check_within(memory_mib, share.memory_limit_mib, "MiB of memory")
        share = share._replace(memory_limit_mib=memory_mib, memory_by_variable=True)
    return share


def require_limits(share: Share) -> None:
    """For a workload that asks for one."""
    if not share.has_limits:
        cause = "is from before Volta" if share.daemon else "is not under MPS"
        raise ConfigError(f"GPU {share.index} {cause}, so no limit would hold; ask for none")


def _check_within(asked: int, most: int | None, unit: str) -> None:
    if asked < 1:
        raise ConfigError(f"{asked} {unit} is nothing to run on; ask for 1 or more")
    if most is not None and asked > most:
        raise ConfigError(
            f"{asked} {unit} is more than the share's {most}; ask for {most} or less, or use a "
            "resource with larger shares"
        )


def fewer_threads(environment: Mapping[str, str], share: Share) -> dict[str, str]:
    """The caller's own thread variable, as Slurm sets one, if it asks for less than the share."""
    asked, most = (
        environment.get(THREADS_VARIABLE, ""),
        share.active_thread_percentage or ALL_THREADS,
    )
    is_less = re.fullmatch(r"[0-9]+\.?[0-9]*", asked) and 0 < float(asked) < most
    return {THREADS_VARIABLE: asked} if is_less else {}


def pipe_dir_of(root: str, daemon: str) -> str:
    return f"{root.rstrip('/')}/{daemon}/{PIPE_DIRECTORY}"
