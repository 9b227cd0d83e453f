"""A private daemon's directory. It is locked while in use, so a leftover can be told."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpsd.errors import HostError

PREFIX = "mpsd-job-"

# Not TMPDIR, which may be too long for a socket, differ between ranks, or be shared between nodes.
_PLACES = (Path("/tmp"), Path("/dev/shm"))


def place() -> Path:
    for path in _PLACES:
        if os.access(path, os.W_OK | os.X_OK):
            return path
    raise HostError(
        f"cannot write to {' or '.join(map(str, _PLACES))}, for the daemon's sockets; "
        "mount a tmpfs on one of them"
    )


@contextmanager
def private_directory() -> Iterator[Path]:
    """Also removes what this user's killed jobs have left."""
    for leftover in place().glob(f"{PREFIX}*"):
        with suppress(OSError), _locked(leftover):
            shutil.rmtree(leftover)
    while True:
        path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=place()))
        try:
            held = _locked(path)
        except (BlockingIOError, FileNotFoundError):  # another job took it for a leftover
            continue
        with held:
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)
        return


def _locked(path: Path) -> ExitStack:
    """Raises OSError unless it is this user's own directory, and free."""
    with ExitStack() as undo:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        undo.callback(os.close, fd)
        if os.fstat(fd).st_uid != os.geteuid():
            raise PermissionError(path)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.lstat()  # whoever had the lock before may have removed it
        return undo.pop_all()
