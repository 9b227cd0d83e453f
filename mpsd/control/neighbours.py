"""Who else is on a GPU: a daemon's clients, and other programs' control daemons."""

import os
from collections.abc import Collection
from pathlib import Path

from mpsd.control.identity import Sighting
from mpsd.host import procfs
from mpsd.host.cgroup import workload_of
from mpsd.nvidia import CONTROL_BINARY
from mpsd.status import LostClient


def who(pid: int) -> LostClient | None:
    found = procfs.stat(pid)
    if found is None or found.is_dead:
        return None
    return LostClient(pid, found.name, *workload_of(procfs.cgroups(pid)), found.start_ticks)


def describe_foreign(seen: Sighting, competes: bool | None, root: Path | None = None) -> str:
    """`root` is that of the mpsd which started it, if one has."""
    pid, pipe_dir = seen.identity.pid, seen.pipe_dir
    if competes is None:
        return f"pid {pid} is another user's control daemon, which may compete for the same GPUs"
    what = f"the control daemon of an mpsd on {root}"
    what = what if root else f"a control daemon on another pipe directory, {pipe_dir}"
    harm = ", and its servers compete for the same GPUs" if competes else ""
    return f"pid {pid} is {what}{harm}"


def daemon_suspects(apart_from: Collection[int] = ()) -> list[int]:
    """Processes with a control daemon's name that are not the child of another: no server."""
    parents = {
        pid: found.parent
        for pid in procfs.named(CONTROL_BINARY)
        if (found := procfs.stat(pid)) and not found.is_dead
    }
    ours = os.getpid()  # our children are our daemons and front ends
    others = (pid for pid, parent in parents.items() if parent != ours and parent not in parents)
    return [pid for pid in others if pid not in apart_from]
