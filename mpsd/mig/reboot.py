"""Reboot for a pending MIG mode, once."""

import re
from collections.abc import Callable
from pathlib import Path

from mpsd.errors import HostError
from mpsd.gpu.partitions import MigNode
from mpsd.host import procfs
from mpsd.mig.node import Host
from mpsd.mig.plan import Planner
from mpsd.mig.record import Modes, StateDir
from mpsd.startup import psutil


def reboot_if_required(host: Host, reboot: Callable[[str], None]) -> bool:
    """True if it called `reboot`, with the reason. Raises HostError if that is unsafe."""
    boot_id = procfs.boot_id()
    if host.state.load().pending.boot_id != boot_id:
        return False
    with host.state.locked():
        record, node = host.state.load(), host.survey()
        required = record.resets_required(node.gpus, boot_id)  # someone may have reset them since
        if node.faults and record.out_of_sight(node.gpus, boot_id):
            raise HostError(
                f"not rebooting: a GPU that waited for a reset does not answer ({node.faults[0]}); "
                "drain the node and reboot by hand"
            )
        if not required:
            return False
        indices = [str(seen.gpu.index) for seen in node.gpus if seen.gpu.uuid in required]
        need = f"the MIG mode of GPU {', '.join(indices)} waits for a reset"
        if not record.may_reboot(boot_id):
            raise HostError(
                f"not rebooting again: {need}, and the last reboot for MIG is not known to have "
                f"worked; look at `dmesg` and `nvidia-smi -q`, then reboot by hand, or remove "
                f"{host.state.record_file} and apply again to allow one more"
            )
        if objection := _who_would_suffer(host, node):
            raise HostError(f"not rebooting: {need}, but {objection}")
        check_survives_reboot(host.state)
        host.state.save(record._replace(rebooted_for=Modes(boot_id, required)))
        reboot(need)
        return True


def _who_would_suffer(host: Host, node: MigNode) -> str | None:
    planner = host.inform(Planner(None), node.gpus)
    if users := dict.fromkeys(user for seen in node.gpus for user in planner.users(seen)):
        return f"the GPUs are in use by {', '.join(users)}; drain the node and try again"
    if node.faults:
        return (
            f"a job may be on a GPU that does not answer ({node.faults[0]}); "
            "drain the node and reboot by hand"
        )
    for seen in node.gpus:
        if doubt := planner.why_users_are_unknown(seen, "the GPUs"):
            return f"{doubt}, or drain the node and reboot by hand"
    return None


def check_survives_reboot(state: StateDir) -> None:
    mounts = {Path(each.mountpoint): each for each in psutil.disk_partitions(all=True)}

    def mount_of(path: Path) -> tuple[str, str]:
        found = next((mounts[each] for each in (path, *path.parents) if each in mounts), None)
        return (found.fstype, found.opts) if found else ("", "")

    kind, options = mount_of(state.path.resolve())
    # A diskless node's root is often an overlay that keeps its changes in memory.
    if kind == "overlay" and (upper := re.search("upperdir=([^,]+)", options)):
        kind, _ = mount_of(Path(upper[1]))
    if kind in ("tmpfs", "ramfs", "rootfs"):
        raise HostError(
            f"not rebooting: {state.path} is on {kind}, so the next boot would not know of this "
            "one and might reboot again; point --state-dir at a disk, or reboot by hand"
        )
