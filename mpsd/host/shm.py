"""The tmpfs that the device plugin gives pods as /dev/shm."""

import errno
import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from mpsd.errors import HostError
from mpsd.host import files, linux
from mpsd.nvidia import DEV_SHM

DEFAULT_SIZE = "50%"

_MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_RELATIME = 2, 4, 8, 1 << 21
_MS_BIND, _MS_REC, _MS_PRIVATE, _MS_SLAVE = 1 << 12, 1 << 14, 1 << 18, 1 << 19
_CLONE_NEWNS = 1 << 17
_NEEDS_ROOT = "run this as root; a container has to be privileged"
_FIXES = {
    errno.EPERM: _NEEDS_ROOT,
    errno.EACCES: _NEEDS_ROOT,
    errno.ENOTDIR: "remove the file or link that is in the way",
    errno.EINVAL: "check --size",
}


def ensure_mounted(path: Path, size: str) -> bool:
    """Mount it with NVIDIA's options. False if something is mounted there: pods may be using it."""
    try:
        files.make_dirs(path)
        with ExitStack() as cleanup:
            parent = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, parent)
            fcntl.flock(parent, fcntl.LOCK_EX)  # or two callers would stack two mounts
            target = os.open(path.name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            cleanup.callback(os.close, target)
            if _is_mount_point(target, parent):
                return False
            flags = _MS_NOSUID | _MS_NODEV | _MS_NOEXEC | _MS_RELATIME
            where, options = f"/proc/self/fd/{target}", f"mode=1777,size={size}"
            linux.libc("mount", b"shm", where.encode(), b"tmpfs", flags, options.encode())
            return True
    except OSError as error:
        fix = _FIXES.get(error.errno or 0, "check that path, or pass another --root")
        raise HostError(f"cannot mount a tmpfs at {path}: {error.strerror}; {fix}") from None


def is_mounted(path: Path) -> bool:
    with suppress(FileNotFoundError), ExitStack() as cleanup:
        cleanup.callback(os.close, parent := os.open(path.parent, os.O_PATH))
        cleanup.callback(os.close, target := os.open(path, os.O_PATH | os.O_NOFOLLOW))
        return _is_mount_point(target, parent)
    return False


def is_dev_shm(path: Path, pid: int | None = None) -> bool:
    """Whether that process has this directory as its /dev/shm. This one, if that cannot be seen."""
    theirs = f"/proc/{pid}/root{DEV_SHM}"
    with suppress(OSError):
        return path.samefile(theirs if os.path.exists(theirs) else DEV_SHM)
    return False


def use_privately(path: Path) -> None:
    """Make it /dev/shm for this process and its children alone. Raises OSError without root."""
    unshare_mounts(follow_host=False)
    bind(path)


def unshare_mounts(*, follow_host: bool) -> None:
    """Our mounts stay ours. With `follow_host`, what the host mounts later still reaches us."""
    linux.libc("unshare", _CLONE_NEWNS)
    propagation = _MS_SLAVE if follow_host else _MS_PRIVATE
    linux.libc("mount", None, b"/", None, _MS_REC | propagation, None)


def bind(path: Path) -> None:
    """Make it /dev/shm. Only after `unshare_mounts`."""
    linux.libc("mount", os.fsencode(path), DEV_SHM.encode(), None, _MS_BIND, None)


def _is_mount_point(target: int, parent: int) -> bool:
    """Unlike `os.path.ismount`, this also sees a bind mount from the same file system."""
    return _mount_id(target) != _mount_id(parent)


def _mount_id(fd: int) -> str:
    with open(f"/proc/self/fdinfo/{fd}") as info:
        return next(line for line in info if line.startswith("mnt_id:"))
