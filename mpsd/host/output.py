"""Files that mpsd writes for other programs, at paths that the operator chose."""

import os
from contextlib import suppress
from pathlib import Path

from mpsd.errors import HostError
from mpsd.host import descriptors, files


def write_output(path: Path, text: str, *, durable: bool = False, flag: str = "") -> bool:
    """Write atomically, and only if the file differs. True if it wrote.

    A link is followed, and only a regular file is replaced: as root, `/dev/null` could be.
    """
    check = flag and f"check {flag}, and "
    try:
        if (target := _target(path)) is None:
            raise HostError(f"cannot write {path}: it is not a regular file; {check}name a file")
        files.make_dirs(target.parent)
        return files.write_if_different(target, text.encode(), durable=durable)
    except OSError as error:
        fix = descriptors.fix_for(
            error,
            f"{check}choose a directory that mpsd can write to (under systemd, one in the unit's "
            "ReadWritePaths=)",
        )
        raise HostError(f"cannot write {path}: {error.strerror}; {fix}") from None


def can_write_output(path: Path) -> bool:
    """For a check ahead of long work. Its directory has to exist."""
    with suppress(OSError):
        return (target := _target(path)) is not None and os.access(f"{target.parent}/", os.W_OK)
    return False


def _target(path: Path) -> Path | None:
    target = Path(os.path.realpath(path))
    return None if path.exists() and not target.is_file() else target


def remove_output(path: Path, *, flag: str) -> None:
    try:
        if os.path.lexists(path):  # a read-only file system refuses even a file that is not there
            path.unlink(missing_ok=True)
    except OSError as error:
        raise HostError(f"cannot remove {path}: {error.strerror}; check {flag}") from None
