"""Checks of the other programs on the node: stray daemons, and NVIDIA's supervisor."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpsd.control import identity
from mpsd.control.neighbours import daemon_suspects, describe_foreign
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Findings, fail, shell, warn
from mpsd.gpu import visible
from mpsd.gpu.model import Gpu
from mpsd.host import files, procfs
from mpsd.nvidia import (
    CONTAINER_ROOT,
    CONTROL_BINARY,
    CONTROL_LOCK,
    PIPE_VARIABLE,
)
from mpsd.root.layout import DEFAULT_ROOT

_NVIDIA_SUPERVISOR = "mps-control-daemon"


def control_daemons() -> list[int]:
    """Every control daemon that is visible, on any pipe directory."""
    return [pid for pid in daemon_suspects() if identity.sight(pid)]


def gpus_of(daemon: int, gpus: Sequence[Gpu]) -> set[str]:
    """The UUIDs of the GPUs and slices that a control daemon may use."""
    return visible.devices_seen(visible.words_of(procfs.environment(daemon)), gpus)


def check_other_daemons(facts: NodeFacts) -> Findings:
    own = {*facts.daemon_pids().values()}
    specs = [daemon.limits for daemon in facts.status.daemons if daemon.limits and facts.supervised]
    wanted = {
        uuid for spec in specs or (facts.plan.daemons if facts.plan else ()) for uuid in spec.uuids
    }
    for seen in filter(None, map(identity.sight, daemon_suspects(apart_from=own))):
        pid, pipe_dir = seen.identity.pid, seen.pipe_dir
        competes = seen.may_use(wanted, facts.gpus)
        # A pod could name any root.
        root = identity.other_root(seen, facts.layout) if procfs.is_peer(pid) else None
        if competes is None and os.geteuid():
            fix = "sudo " + facts.mpsd("doctor")
        elif root:
            fix = shell("mpsd", "doctor", "--root", root) + "  # if that is the root you meant"
        elif os.path.isabs(pipe_dir) and files.lock_holder_at(Path(pipe_dir, CONTROL_LOCK)) == pid:
            fix = f"echo quit | {PIPE_VARIABLE}={shell(pipe_dir)} {CONTROL_BINARY}"
        else:
            fix = shell("kill", pid) + "  # once its jobs are done"
        yield (fail if competes else warn)(describe_foreign(seen, competes, root), fix)


def check_nvidia_daemon(facts: NodeFacts) -> Findings:
    for pid in procfs.pids():
        # By its executable: mpsd's drop-in has the same name, but is Python.
        if procfs.executable(pid) == _NVIDIA_SUPERVISOR and sees_root(pid, facts):
            yield fail(
                f"NVIDIA's {_NVIDIA_SUPERVISOR} (pid {pid}) runs on this root too; the two would "
                "quit each other's daemons",
                f"systemctl status {pid}  # names its unit or pod; disable that",
            )


def root_inside(pid: int) -> Path:
    """Where NVIDIA's programs look. It is compiled in, and Bottlerocket patches it."""
    with suppress(OSError), open(f"/proc/{pid}/root/etc/os-release", "rb") as release:
        if b"ID=bottlerocket" in release.read(4096).split():
            return DEFAULT_ROOT
    return Path(CONTAINER_ROOT)


def sees_root(pid: int, facts: NodeFacts) -> bool:
    try:
        return os.path.samefile(f"/proc/{pid}/root{root_inside(pid)}", facts.layout.root)
    except OSError:
        return False
