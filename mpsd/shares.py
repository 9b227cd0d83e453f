"""A share to what its client needs, however that client is started. Pure."""

from collections.abc import Iterable
from typing import NamedTuple

from mpsd.errors import ConfigError
from mpsd.gpu.model import needs_shared_shm
from mpsd.nvidia import (
    MEMORY_VARIABLE,
    PIPE_DIRECTORY,
    PIPE_VARIABLE,
    PRIORITY_VARIABLE,
    SHM_DIRECTORY,
    THREADS_VARIABLE,
    VISIBLE_VARIABLE,
)
from mpsd.spec import Offer, Priority, Share, short_name

CLIENT_VARIABLES = (PIPE_VARIABLE, THREADS_VARIABLE, MEMORY_VARIABLE, PRIORITY_VARIABLE)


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

    A process on the host sees all the GPUs of its daemon, unless a variable holds its memory limit.
    Getting the driver and the device into a container is the caller's business.
    """
    on_host = inside is None
    if share.daemon is None:  # a container may have several such devices, and sees no others
        return ClientSetup({VISIBLE_VARIABLE: share.uuid} if on_host else {})
    pipe_dir = _pipe_dir(root if inside is None else inside, share.daemon)
    several = share.daemon_gpus if on_host and not share.memory_by_variable else ()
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
        env[MEMORY_VARIABLE] = f"{share.uuid}={share.memory_limit_mib}M"
    if share.priority is Priority.LOW:
        env[PRIORITY_VARIABLE] = share.priority.number
    if on_host:
        return ClientSetup(env)
    mounts = [Mount(_pipe_dir(root, share.daemon), pipe_dir)]
    if needs_shared_shm(driver_version):
        mounts.append(Mount(f"{root.rstrip('/')}/{SHM_DIRECTORY}", "/dev/shm"))
    return ClientSetup(env, tuple(mounts))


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
    if share.active_thread_percentage is None:
        cause = "is from before Volta" if share.daemon else "is not under MPS"
        raise ConfigError(f"GPU {share.index} {cause}, so no limit would hold; ask for none")
    if threads is not None and threads != share.active_thread_percentage:
        _check_within(threads, share.active_thread_percentage, "% of threads")
        share = share._replace(active_thread_percentage=threads, threads_by_variable=True)
    if memory_mib is not None and memory_mib != share.memory_limit_mib:
        _check_within(memory_mib, share.memory_limit_mib, "MiB of memory")
        share = share._replace(memory_limit_mib=memory_mib, memory_by_variable=True)
    return share


def _check_within(asked: int, most: int | None, unit: str) -> None:
    if asked < 1:
        raise ConfigError(f"{asked} {unit} is nothing to run on; ask for 1 or more")
    if most is not None and asked > most:
        raise ConfigError(
            f"{asked} {unit} is more than the share's {most}; ask for {most} or less, or use a "
            "resource with larger shares"
        )


def share_name(offer: Offer, share: Share) -> str:
    """A CDI device's name: gpu-small-4 on GPU 4, and mig-3g.40gb-7.1 on slice 7:1."""
    place = share.index if share.position is None else f"{share.index}.{share.position}"
    return f"{short_name(offer.resource)}-{place}"


def held_by(limit: int | None, by_variable: bool) -> str | None:
    """What holds one of a share's limits: the daemon, or a variable that the client can change."""
    return None if limit is None else "variable" if by_variable else "daemon"


def offers_json(offers: Iterable[Offer], root: str) -> list[dict[str, object]]:
    return [
        {
            "resource": offer.resource,
            "kind": offer.kind.value,
            "devices": [_share_json(offer, share, root) for share in offer.devices],
        }
        for offer in offers
    ]


def _share_json(offer: Offer, share: Share, root: str) -> dict[str, object]:
    health = {"healthy": share.healthy, "reason": share.reason or None}
    return {
        "uuid": share.uuid,
        "index": share.index,
        "parent": share.parent,
        "name": share_name(offer, share),
        "replicas": share.replicas,
        "active_thread_percentage": share.active_thread_percentage,
        "threads_held_by": held_by(share.active_thread_percentage, share.threads_by_variable),
        "memory_limit_mib": share.memory_limit_mib,
        "memory_held_by": held_by(share.memory_limit_mib, share.memory_by_variable),
        "priority": share.priority and share.priority.value,
        "daemon": share.daemon,
        "pipe_dir": share.daemon and _pipe_dir(root, share.daemon),
        **({} if share.healthy is None else health),
    }


def _pipe_dir(root: str, daemon: str) -> str:
    return f"{root.rstrip('/')}/{daemon}/{PIPE_DIRECTORY}"
