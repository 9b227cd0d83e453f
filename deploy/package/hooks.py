"""What the package manager runs, with the package's own Python: hooks.py installed|removing

Python imports lazily, and so do the supervisor's forks. A process whose files are replaced would
mix two versions. So nothing runs from the packaged files: each installation hard-links them into
a directory of its own, which stays for as long as a process runs from it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from mpsd import __version__
from mpsd.control.leftovers import has_leftovers
from mpsd.errors import HostError, MpsdError
from mpsd.host.shm import is_mounted
from mpsd.root.layout import DEFAULT_ROOT, KINDS, Layout
from mpsd.systemd import manager, unit_files, units
from mpsd.text import say

HOME = Path("/usr/lib/mpsd")
PACKAGED = HOME / "packaged"
PYTHON = HOME / "python"  # a link into the newest copy; Python resolves it once, as it starts
PROGRAM = Path("/usr/bin/mpsd")
UNITS = units.PACKAGE_DIRECTORY

_COPY = "run-"


def installed() -> None:
    """After a first installation, an upgrade or a rollback. Starts nothing that is not running."""
    copy = Path(tempfile.mkdtemp(prefix=f"{_COPY}{__version__}-", dir=HOME))
    shutil.copytree(PACKAGED, copy, copy_function=os.link, dirs_exist_ok=True)
    os.symlink(f"{copy.name}/bin/python3", copy / "link")
    os.replace(copy / "link", PYTHON)
    try:
        _update_services()
    except MpsdError as error:  # the package is in place, whatever is wrong with the node
        say(f"{error}; then run `systemctl daemon-reload && systemctl try-restart mpsd`")
    _remove_unused_copies(keep=copy)


def removing() -> None:
    """Before the files go. A failure keeps the package, and with it the means to clean up."""
    if _units_are_ours():
        setup = units.recorded(units.DIRECTORY)
        if manager.is_running():
            _stop(services())
        _systemctl("disable", "--quiet", *services("[Install]"))
        unit_files.synchronise(units.DIRECTORY, {})
        if manager.is_running():
            _systemctl("daemon-reload")
            if setup and setup.default_pipe:
                _unmount(units.DEFAULT_PIPE_DIR)
            _clear(Layout(setup.root if setup else DEFAULT_ROOT))
    PYTHON.unlink(missing_ok=True)
    for copy in _remove_unused_copies():
        say(f"a process still runs from {copy}; remove {HOME} once it has ended")


def _update_services() -> None:
    if not _units_are_ours():
        say(f"the units in {units.DIRECTORY} are another mpsd's; `{PROGRAM} install` takes over")
        return
    if setup := units.recorded(units.DIRECTORY):
        unit_files.synchronise(units.DIRECTORY, units.render(setup))
    if manager.is_running():
        units.check_systemd(manager.version())
        _systemctl("daemon-reload")
        # Only what stays running: a restart of mpsd-mig would partition the GPUs.
        _systemctl("try-restart", *services("Restart="))


def _units_are_ours() -> bool:
    """Not so if a unit from a checkout, or a hand-written one, hides the package's."""
    unit = units.DIRECTORY / units.SERVICE
    return not unit.is_file() or f'ExecStart="{PROGRAM}"' in unit.read_text(errors="replace")


def services(line: str = "") -> list[str]:
    """The package's, and those that only a flag of `mpsd install` writes, that have such a line."""
    written = [units.DIRECTORY / name for name in unit_files.installed(units.DIRECTORY)]
    paths = [path for path in (*UNITS.iterdir(), *written) if path.match("mpsd*.service")]
    return sorted({path.name for path in paths if f"\n{line}" in path.read_text()})


def _stop(names: list[str]) -> None:
    _systemctl("stop", *names)
    if manager.state_of(units.CLEAN_UP).active == "failed":
        raise HostError(units.CLEAN_UP_FAILED)
    manager.systemctl("reset-failed", "mpsd*")


def _clear(layout: Layout) -> None:
    """Unless the root is in use outside the units, as by NVIDIA's daemon or by a pod."""
    if not layout.own_dir.is_dir() or layout.ready.exists() or has_leftovers(layout):
        return
    _unmount(layout.shm)
    for directory in (layout.own_dir, *(layout.root / kind for kind in KINDS)):
        shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):
        layout.root.rmdir()


def _unmount(path: Path) -> None:
    with suppress(MpsdError):  # not mounted, or busy
        manager.systemctl("stop", units.mount_unit_at(path))
    if is_mounted(path):
        say(f"{path} is still in use; run `umount {path}` once it is not")
    with suppress(OSError):
        path.rmdir()


def _remove_unused_copies(keep: Path | None = None) -> list[Path]:
    """Returns those that are in use."""
    running = set()
    for program in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            running.add((program / "exe").readlink().parent.parent)
    copies = set(HOME.glob(f"{_COPY}*")) - {keep}
    for copy in copies - running:
        shutil.rmtree(copy)
    return sorted(copies & running)


def _systemctl(*arguments: str) -> None:
    """With the units' own deadlines, and systemd's own words for a failure."""
    if shutil.which("systemctl") and subprocess.call(["systemctl", *arguments]) != 0:
        raise HostError(f"`systemctl {' '.join(arguments)}` failed; see `systemctl status mpsd`")


if __name__ == "__main__":
    try:
        {"installed": installed, "removing": removing}[sys.argv[1]]()
    except MpsdError as error:
        say(str(error))
        sys.exit(1)
