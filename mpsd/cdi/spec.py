"""A share as a CDI device, and devices as a spec."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from mpsd import codec
from mpsd.nvidia import CONTAINER_ROOT, DEV_SHM, VISIBLE_VARIABLE
from mpsd.root.layout import Layout
from mpsd.shares import client_setup
from mpsd.spec import Share

KIND = "mpsd.local/share"
REPAIR_WAIT_S = 5

_VERSION = "0.5.0"  # the first in which a name may start with a digit
_HOOK_TIMEOUT_S = 60  # the runtime's, should the hook itself hang
_MOUNT_OPTIONS = ("bind", "rw", "nosuid", "nodev", "noexec")

CdiDevice = dict[str, object]


def device(
    name: str,
    share: Share,
    layout: Layout,
    driver_version: str,
    *,
    offered: bool = False,
    servers_shm: str | None = None,
) -> CdiDevice:
    """With it, a container starts only while a supervisor is alive and the daemon is ready.

    If it is `offered`, the status must also list this very share as healthy, so a stale spec starts
    nothing. If not, it is a holder's, whom a draining daemon admits too.
    `servers_shm` is the host's path of the servers' /dev/shm, if not the root's `shm`.
    """
    if share.daemon is None:  # a device needs an edit, and the container may have all GPUs
        return {"name": name, "containerEdits": {"env": [f"{VISIBLE_VARIABLE}={share.uuid}"]}}
    env, mounts = client_setup(
        share, root=str(layout.root), driver_version=driver_version, inside=CONTAINER_ROOT
    )
    instead = {DEV_SHM: servers_shm}
    paths = layout.of(share.daemon)
    as_published = codec.pack(share._replace(healthy=True, reason="")).decode()
    watched = (layout.status_file, paths.started, paths.control_lock)
    required, held_daemon = (as_published, "") if offered else (share.uuid, share.daemon)
    arguments = (name, *watched, required, REPAIR_WAIT_S, held_daemon)
    hook = {
        "hookName": "createRuntime",
        "path": "/bin/sh",
        "args": ["sh", "-c", _hook_script(), "mpsd-hook", *map(str, arguments)],
        "timeout": _HOOK_TIMEOUT_S,
    }
    edits = {
        "env": [f"{variable}={value}" for variable, value in env.items()],
        "mounts": [
            {
                "hostPath": instead.get(inside) or host,
                "containerPath": inside,
                "type": "bind",
                "options": _MOUNT_OPTIONS,
            }
            for host, inside in mounts
        ],
        "hooks": [hook],
    }
    return {"name": name, "containerEdits": edits}


def document(devices: Iterable[CdiDevice], kind: str = KIND) -> str:
    """A spec needs at least one device."""
    return (
        json.dumps({"cdiVersion": _VERSION, "kind": kind, "devices": [*devices]}, indent=1) + "\n"
    )


@cache
def _hook_script() -> str:
    lines = map(str.strip, Path(__file__).with_name("hook.sh").read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
