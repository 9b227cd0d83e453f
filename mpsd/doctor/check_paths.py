"""Checks of the way from a client to its daemon: modes, labels and shared memory."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from mpsd.control.directories import closed_directories, labelled, lets_everyone, open_command
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Findings, fail, shell, skip, warn
from mpsd.host import selinux
from mpsd.host.shm import is_mounted
from mpsd.root.served import read_served
from mpsd.shares import needs_shared_shm


def check_permissions(facts: NodeFacts) -> Findings:
    if not facts.wants_mps:
        yield skip("MPS is off")
        return
    pipe_dirs = [facts.layout.of(resource).pipe_dir for resource in facts.resources]
    for directory, fault in closed_directories(pipe_dirs or [facts.layout.root]):
        yield fail(fault, open_command(directory))
    for socket in _sockets(facts):
        if not lets_everyone(_mode(socket), stat.S_IWOTH):
            # Through find, because chmod would follow a link that a pod has put there since.
            yield fail(
                f"other users cannot connect to {socket}, so their jobs run without MPS",
                shell("find", socket) + " -maxdepth 0 -type s -exec chmod 666 {} +",
            )


def check_label(facts: NodeFacts) -> Findings:
    label = facts.settings.selinux_label
    if label is None or not selinux.enabled():
        yield skip("SELinux is off" if label else "--selinux-label is off")
        return
    wanted = selinux.canonical(label)
    if wanted is None:
        yield fail(
            f"the SELinux policy does not know the label {label}",
            "dnf install container-selinux  # or give mpsd another --selinux-label",
        )
        return
    for path in (*labelled(facts.layout, facts.resources), *_sockets(facts)):
        found = selinux.label_of(path)
        if _mode(path) and _type(found) != _type(wanted):  # a socket inherits only the type
            yield fail(
                f"{path} is labelled {found or 'with nothing'}, not {wanted}, so confined pods "
                "run without MPS",
                shell("chcon", "--no-dereference", wanted, path),
            )


def check_shm(facts: NodeFacts) -> Findings:
    shm = facts.layout.shm
    has_pods = not facts.settings.standalone or read_served(facts.layout)
    holder, version = facts.status.holder, facts.driver_version  # a holder needs it on any driver
    if not (holder or (facts.wants_mps and has_pods)):
        yield skip("only MPS pods need it")
    elif not (os.path.isdir(shm) or holder or needs_shared_shm(version)):
        yield skip(f"driver {version} needs no /dev/shm that is shared with its servers")
    elif not os.path.isdir(shm):
        yield fail(f"{shm} is missing, and pods mount it as /dev/shm", facts.mpsd("mount-shm"))
    elif not is_mounted(shm):
        yield warn(
            f"{shm} is a plain directory, so pods' shared memory fills the file system of the root",
            facts.mpsd("mount-shm"),
        )


def _sockets(facts: NodeFacts) -> Iterator[Path]:
    for resource in facts.daemon_pids():
        if stat.S_ISSOCK(_mode(socket := facts.layout.of(resource).control_socket)):
            yield socket


def _mode(path: Path) -> int:
    """Of a link itself. 0 for what is missing or out of reach."""
    try:
        return path.lstat().st_mode
    except OSError:
        return 0


def _type(label: str | None) -> list[str]:
    return (label or "").split(":")[2:3]
