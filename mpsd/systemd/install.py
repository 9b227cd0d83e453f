"""Changing the units of a host that may be using them, without stranding a daemon."""

import os
import shlex
import sys
import time
from pathlib import Path
from typing import NamedTuple

from mpsd.errors import ConfigError, HostError
from mpsd.host import files, procfs
from mpsd.host.config_file import DEFAULT_CONFIG_FILE, path_or_default
from mpsd.nvidia import CONTROL_LOCK
from mpsd.systemd import manager, unit_files, units

_PIPE_MOUNT = units.mount_unit_at(units.DEFAULT_PIPE_DIR)
_CLEAN_UP_S = 90.0


class Installed(NamedTuple):
    changes: list[str]
    notes: list[str]  # on what a restart will not change
    in_use: bool  # there may be daemons


def install_units(directory: Path, wanted: dict[str, str], *, ask_systemd: bool) -> Installed:
    """With no `wanted` units, it removes them all."""
    live = ask_systemd and manager.is_running()
    clean_up = _settled_clean_up() if live else "inactive"
    in_use = clean_up != "inactive"
    if live and wanted:
        units.check_systemd(manager.version())
    # Until the first `mpsd install`, the units in force are the package's.
    present = unit_files.installed(directory)
    current = directory if present or not live else units.PACKAGE_DIRECTORY
    if live and _PIPE_MOUNT in wanted and _PIPE_MOUNT not in present:
        _check_default_pipe_is_free()
    if in_use and _leaves_its_root(current, wanted):
        if clean_up == "failed":
            raise HostError(units.CLEAN_UP_FAILED)
        verb = "stop" if wanted else "disable --now"
        raise HostError(
            f"{units.SERVICE} is in use, and nothing would stop its daemons after this change; "
            f"run `systemctl {verb} mpsd` first, which ends the MPS jobs"
        )
    notes = _beyond_a_restart(current, wanted) if in_use else []
    if live and units.OWN_PLUGIN_UNIT in set(present) - wanted.keys():
        notes.append(
            "note: a running device plugin outlives its unit; run `systemctl stop "
            "mpsd-device-plugin`, or pass --device-plugin to keep it"
        )
    if live and _PIPE_MOUNT in present:
        notes += _for_the_default_pipe(directory, wanted)
    return Installed(unit_files.synchronise(directory, wanted), notes, in_use)


def with_settled_paths(given: units.Installation, *, for_this_host: bool) -> units.Installation:
    # systemd refuses a mount point whose path has a link in it, as /var/run/nvidia has.
    root = Path((os.path.realpath if for_this_host else os.path.abspath)(given.root))
    if root == root.parent:
        raise ConfigError("the MPS root cannot be /; pass a directory of its own as --root")
    config = Path(os.path.abspath(path_or_default(given.config_file)))
    return given._replace(
        executable=Path(os.path.abspath(given.executable)),
        root=root,
        # Named or not, so that the units are the package's own, which start on a node without it.
        config_file=None if config == DEFAULT_CONFIG_FILE else config,
    )


def own_executable() -> Path:
    """Under `python -m mpsd`, the script that was installed beside that Python."""
    for path in (Path(sys.argv[0]), Path(sys.executable).with_name("mpsd")):
        if path.name == "mpsd" and path.is_file() and os.access(path, os.X_OK):
            return path
    raise ConfigError(
        "cannot tell where the mpsd program is; install the package and run `mpsd install`, "
        "or pass --executable"
    )


def _leaves_its_root(directory: Path, wanted: dict[str, str]) -> bool:
    text = wanted.get(units.CLEAN_UP, "")
    return unit_files.differs(directory / units.CLEAN_UP, text, "RequiresMountsFor")


def _check_default_pipe_is_free() -> None:
    pipe_dir = units.DEFAULT_PIPE_DIR
    holder = files.lock_holder_at(pipe_dir / CONTROL_LOCK)
    # One that is still mounted from an earlier installation shows mpsd's own daemon.
    if holder is not None and manager.state_of(_PIPE_MOUNT).active != "active":
        raise HostError(
            f"{procfs.describe_holder(holder)} serves {pipe_dir}, and the "
            "mount would hide it; let its jobs finish, stop it, and run this again"
        )


def _for_the_default_pipe(directory: Path, wanted: dict[str, str]) -> list[str]:
    if not unit_files.differs(directory / _PIPE_MOUNT, wanted.get(_PIPE_MOUNT, ""), "What"):
        return []
    verb = "restart" if _PIPE_MOUNT in wanted else "stop"
    return [
        f"note: {units.DEFAULT_PIPE_DIR} stays as it is; after the next command, run "
        f"`systemctl {verb} {units.DEFAULT_PIPE_DIR}`, which disturbs no job"
    ]


def _settled_clean_up() -> str:
    """`systemctl stop mpsd` returns while the clean-up that it sets off is still running."""
    deadline = time.monotonic() + _CLEAN_UP_S
    while (state := manager.state_of(units.CLEAN_UP).active) == "deactivating":
        if time.monotonic() > deadline:
            break
        time.sleep(0.25)
    return state


def _beyond_a_restart(directory: Path, wanted: dict[str, str]) -> list[str]:
    """A restart keeps the daemons with the mounts that they have, and leaves the tmpfs alone."""
    notes = []
    for name, text in wanted.items():
        if name == units.SERVICE and unit_files.differs(directory / name, text, "BindPaths"):
            notes.append(
                "note: running daemons keep their /dev/shm; after the next command, run "
                "`systemctl stop mpsd && systemctl start mpsd`, which ends the MPS jobs"
            )
        if name.endswith(".mount") and unit_files.differs(directory / name, text, "Options"):
            notes.append(
                "note: the tmpfs keeps its size; after the next command, run "
                f"`systemctl reload {shlex.quote(name)}`, which disturbs no job"
            )
    return notes
