"""Label the directories that confined pods have to reach.

Pods can write in these directories, so every file is pinned by a descriptor before it is looked
at: a name can be swapped for a link at any moment, and a descriptor cannot.
"""

import errno
import os
import stat
from pathlib import Path

from mpsd.errors import HostError
from mpsd.nvidia import SELINUX_LABEL

DEFAULT_LABEL = SELINUX_LABEL
SELINUXFS = Path("/sys/fs/selinux")

_ATTRIBUTE = "security.selinux"
_MAX_DEPTH = 8  # the daemon makes no directories; a pod could nest them until we run out of stack
_OTHER_WAYS = "pass another --selinux-label, or --selinux-label off if no client is confined"


def enabled() -> bool:
    """Setting a label proves nothing: root can set any value while SELinux is off."""
    # A container often has no selinuxfs. /proc stores no labels, so only a policy gives it one.
    return os.path.exists(SELINUXFS / "enforce") or ":" in (label_of(Path("/proc")) or "")


def label_of(path: Path) -> str | None:
    """The label of a file (of the link, if it is one). None if there is none to read."""
    return _read(path, follow=False)


def canonical(label: str) -> str | None:
    """The policy's own spelling of a label, aliases resolved. None if the policy rejects it."""
    try:
        with open(SELINUXFS / "context", "r+b", buffering=0) as question:
            question.write(os.fsencode(label) + b"\0")
            return _text(question.read(4096))
    except OSError as error:
        # Where we may not ask, as on a read-only /sys, setting the label gives the verdict.
        return None if error.errno == errno.EINVAL else label


def ensure_label(path: Path, label: str, *, recursive: bool) -> None:
    """Give a directory this label, and with `recursive` what is in it. Nothing without SELinux."""
    if not enabled():
        return
    wanted = canonical(label)
    if wanted is None:  # a permissive kernel would take it, and treat the file as unlabelled
        raise _failure(path, label, label_of(path), errno.EINVAL)
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
        try:
            _set(fd, path, wanted)
            if recursive:
                _set_below(fd, path, wanted, _MAX_DEPTH)
        finally:
            os.close(fd)
    except OSError as error:
        raise HostError(
            f"cannot label {path}: {error.strerror}; it must be a directory, not a link to one, "
            "that mpsd may read"
        ) from None


def _set_below(directory: int, path: Path, label: str, depth: int) -> None:
    device = os.fstat(directory).st_dev
    for name in os.listdir(_through(directory)):
        try:
            fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
        except FileNotFoundError:
            continue
        try:
            found = os.fstat(fd)
            is_directory = stat.S_ISDIR(found.st_mode)
            has_another_name = found.st_nlink > 1 and not is_directory
            if stat.S_ISLNK(found.st_mode) or has_another_name or found.st_dev != device:
                continue  # each of these leads out of the directory
            _set(fd, path / name, label)
            if is_directory and depth > 1:
                _set_below(fd, path / name, label, depth - 1)
        finally:
            os.close(fd)


def _set(fd: int, path: Path, label: str) -> None:
    current = _read(_through(fd), follow=True)
    if current == label:
        return
    try:
        os.setxattr(_through(fd), _ATTRIBUTE, os.fsencode(label) + b"\0")
    except OSError as error:
        raise _failure(path, label, current, error.errno or 0) from None
    if (result := _read(_through(fd), follow=True)) != label:
        raise HostError(
            f"cannot label {path} {label}: the label was taken but reads back as "
            f"{result or 'none'}; {_OTHER_WAYS}"
        )


def _through(fd: int) -> str:
    """A name for exactly this file. Sockets cannot be opened, and fsetxattr refuses O_PATH."""
    return f"/proc/self/fd/{fd}"


def _read(path: Path | str, *, follow: bool) -> str | None:
    try:
        return _text(os.getxattr(path, _ATTRIBUTE, follow_symlinks=follow))
    except OSError:
        return None


def _text(raw: bytes) -> str:
    return os.fsdecode(raw.rstrip(b"\0"))


def _failure(path: Path, label: str, current: str | None, code: int) -> HostError:
    match code:
        case errno.EINVAL:
            cause = "the loaded SELinux policy does not know that label"
            fix = "install the policy that defines it (container-selinux has container_file_t)"
        case errno.EACCES:
            cause = "the SELinux policy denies it"
            fix = "allow mpsd's domain relabelfrom and relabelto (`ausearch -m avc` has the denial)"
        case errno.ENOTSUP:
            cause = "its file system is mounted with context=, or keeps no labels"
            fix = f"mount it with context={label} or without context="
        case _:
            cause = os.strerror(code)
            fix = "run mpsd as root with the MPS root writable"
    return HostError(
        f"cannot label {path} {label}: {cause} (its label is {current or 'none'}); "
        f"{fix}, {_OTHER_WAYS}"
    )
