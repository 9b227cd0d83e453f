"""A resource's directories. Pods bind-mount the pipe directory, so it is never made anew."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from mpsd.host import files, selinux
from mpsd.nvidia import CONTROL_BINARY, CONTROL_LOCK, SOCKETS
from mpsd.root.layout import Layout, root_error
from mpsd.startup import shell

_DAEMON_FILES = (*SOCKETS, CONTROL_LOCK, "log", f"{CONTROL_BINARY}.pid")
_EVERYONE = 0o111  # times a bit of the others'. The group is root's, and that of many a pod


def prepare(layout: Layout, resource: str, label: str | None) -> None:
    """Create and label the directories. A server runs as its client's user, and must get in."""
    paths = layout.of(resource)
    for directory in (layout.root, paths.base.parent, paths.base, paths.pipe_dir, paths.log_dir):
        try:
            files.make_dirs(directory)
            mode = stat.S_IMODE(directory.stat().st_mode)
            if _is_closed(mode):
                directory.chmod(mode | stat.S_IXOTH * _EVERYONE)
        except OSError as error:
            raise root_error(f"prepare {directory}", error) from None
    if label is not None:
        for directory in labelled(layout, [resource]):
            selinux.ensure_label(directory, label, recursive=directory != layout.shm)


def labelled(layout: Layout, resources: Iterable[str]) -> list[Path]:
    """The directories that a confined pod must be able to use."""
    pipe_dirs = [layout.of(resource).pipe_dir for resource in resources]
    return [*pipe_dirs, layout.shm] if os.path.isdir(layout.shm) else pipe_dirs


def clear_daemon_files(pipe_dir: Path) -> None:
    """The daemon follows links at its own file names, as root, so nothing may be left there."""
    directory = os.open(pipe_dir, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for name in _DAEMON_FILES:
            with suppress(FileNotFoundError):
                try:
                    os.unlink(name, dir_fd=directory)
                except IsADirectoryError:  # a pod's, and not ours to walk
                    aside = f"{name}.aside-{time.time_ns()}"
                    os.rename(name, aside, src_dir_fd=directory, dst_dir_fd=directory)
    finally:
        os.close(directory)


def closed_directories(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Those on the way to these that other users cannot enter, and what follows from that."""
    steps = {"/"}  # as text, since pathlib's cost shows in an idle supervisor's
    ends = [end for path in paths for end in (str(path), os.path.realpath(path))]
    while ends:
        if (end := ends.pop()) and end not in steps:
            steps.add(end)
            ends.append(os.path.dirname(end))
    for directory in sorted(steps):
        with suppress(OSError):
            mode = os.lstat(directory).st_mode
            if stat.S_ISDIR(mode) and _is_closed(mode):
                yield (
                    Path(directory),
                    f"other users cannot enter {directory} (mode {stat.S_IMODE(mode):04o}), so "
                    "their servers cannot start, or their jobs run without MPS",
                )


def open_command(closed: Path) -> str:
    return shell.shell("chmod", "a+x", closed)


def lets_everyone(mode: int, bit_of_others: int) -> bool:
    wanted = bit_of_others * _EVERYONE
    return mode & wanted == wanted


def _is_closed(mode: int) -> bool:
    return not lets_everyone(mode, stat.S_IXOTH)
