"""Telling which processes are a pipe directory's daemon and servers."""

import os
from typing import NamedTuple

from mpsd.control.binary import MULTI_USER_FLAG, PIPE_VARIABLE
from mpsd.control.layout import CONTROL_BINARY, SERVER_BINARY, ResourceLayout
from mpsd.host import files, procfs


class Identity(NamedTuple):
    """Enough to find a daemon again, and its servers after it has died."""

    pid: int
    start_ticks: int
    session: int
    pipe_dir: str  # as its environment spells it


class Sighting(NamedTuple):
    """A daemon that is ours to manage, as /proc describes it."""

    identity: Identity
    uuids: tuple[str, ...]  # empty if it sees every GPU, as one started by NVIDIA's program does
    multi_user: bool

    @property
    def names_its_gpus(self) -> bool:
        return are_uuids(self.uuids)


def are_uuids(devices: tuple[str, ...]) -> bool:
    """Not so for another program's daemon, which was given indices or every GPU."""
    return bool(devices) and not any(device.isdigit() for device in devices)


def identify(pid: int, pipe_dir: str) -> Identity | None:
    found = procfs.stat(pid)
    return Identity(pid, found.start_ticks, found.session, pipe_dir) if found else None


def own_lock_holder(paths: ResourceLayout, program: str = CONTROL_BINARY) -> Sighting | None:
    """The holder of `control_lock`, if it is the control binary run by our peer on this directory.

    A pod can take the lock, and can give itself any name, but it cannot pass for our peer.
    """
    pid = files.lock_holder_at(paths.control_lock)
    if not pid:
        return None
    environment = procfs.environment(pid)
    identity = identify(pid, environment.get(PIPE_VARIABLE, ""))
    if identity is None or not procfs.is_peer(pid):
        return None
    if not procfs.runs_program(pid, program, CONTROL_BINARY):
        return None
    try:
        if not os.path.samefile(f"/proc/{pid}/root/{identity.pipe_dir}", paths.pipe_dir):
            return None
    except OSError:
        return None
    visible = environment.get("CUDA_VISIBLE_DEVICES", "")
    multi_user = not {MULTI_USER_FLAG, "-M"}.isdisjoint(procfs.command_line(pid))
    return Sighting(identity, tuple(visible.split(",")) if visible else (), multi_user)


def dead_daemon_of(pid: int, paths: ResourceLayout) -> Identity | None:
    """The daemon that left this process behind, if it is an orphaned server of this directory."""
    server = procfs.stat(pid)
    if server is None or not procfs.runs_program(pid, SERVER_BINARY):
        return None
    if procfs.runs_program(server.parent, CONTROL_BINARY) or not procfs.in_our_namespace(pid):
        return None
    if procfs.environment(pid).get(PIPE_VARIABLE) != str(paths.pipe_dir):
        return None
    return Identity(server.session, 0, server.session, str(paths.pipe_dir))


def servers_of(daemon: Identity) -> list[Identity]:
    """Its live MPS servers. They keep its session id, whether or not it is alive."""
    servers = []
    for pid in procfs.session_members(daemon.session):
        server = identify(pid, daemon.pipe_dir)  # first, so that the checks below are about it
        if (
            server is not None
            and pid != daemon.pid
            and (procfs.runs_program(pid, SERVER_BINARY) or procfs.is_exiting(pid, SERVER_BINARY))
            # A session's number is used again once all of its members are gone.
            and procfs.environment(pid).get(PIPE_VARIABLE, daemon.pipe_dir) == daemon.pipe_dir
        ):
            servers.append(server)
    return servers
