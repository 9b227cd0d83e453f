"""Atomic writes, and locks that say whether a process is alive."""

import errno
import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

UNTRUSTED = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # for a file that a pod can replace
# What is gone, is no file or does not parse counts as no record. Any other error may hide one.
NO_RECORD = (FileNotFoundError, IsADirectoryError, ValueError)
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def make_dirs(path: Path) -> None:
    """Create what is missing of a path so that any user can traverse it, whatever the umask."""
    if not path.is_dir():
        make_dirs(path.parent)
        with suppress(FileExistsError):
            path.mkdir()
            path.chmod(0o755)


def entries(directory: Path, suffix: str = "") -> list[Path]:
    """Sorted, and none if it is not there. Raises OSError where `Path.glob` would find nothing."""
    try:
        return sorted(directory / name for name in os.listdir(directory) if name.endswith(suffix))
    except FileNotFoundError:
        return []


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Replace a file in one step. `durable` is for files that must survive a power cut."""
    os.close(_replace(path, data, durable=durable, locked=False))


def write_and_hold(path: Path, data: bytes) -> int:
    """Replace a file with one that `lock_holder` sees as held until the result is closed."""
    return _replace(path, data, durable=False, locked=True)


class HeldFile:
    """A file that this process has locked for as long as it is true. Writing raises OSError."""

    def __init__(self, path: Path, *, is_a_claim: bool = False) -> None:
        """A claim stays locked when it cannot be brought up to date; any other file is let go."""
        self.path, self._is_a_claim = path, is_a_claim
        self._fd: int | None = None
        self._stamp: tuple[int, ...] = ()

    @property
    def is_as_written(self) -> bool:
        return self._fd is not None and stamp(self.path) == self._stamp

    def write(self, data: bytes) -> None:
        try:
            make_dirs(self.path.parent)
            fd = write_and_hold(self.path, data)
        except OSError as error:
            if self._is_a_claim:
                raise
            self._let_go()
            if error.errno != errno.EMFILE:
                raise
            fd = write_and_hold(self.path, data)  # with the descriptor that has just come free
        self._let_go()
        self._fd, self._stamp = fd, stamp(fd)

    def remove(self) -> None:
        self._let_go()
        if os.path.lexists(self.path):  # a read-only file system refuses even an absent file
            self.path.unlink(missing_ok=True)

    def _let_go(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


def read_held(path: Path) -> tuple[bytes, int | None]:
    """What `write_and_hold` wrote last, and its `lock_holder`. Raises OSError.

    A read lock, which any user can take, does not count. Not for the writer's own process, where
    closing the file would drop the lock.
    """
    while True:
        with open(path, "rb") as file:
            data, holder = file.read(), lock_holder(file.fileno())
            if holder is not None or os.fstat(file.fileno()).st_nlink:  # else: just replaced
                return data, holder


def write_if_different(path: Path, data: bytes, *, durable: bool = False) -> bool:
    """Write atomically unless the file holds these bytes already. True if it wrote."""
    with suppress(OSError):
        if path.is_file() and path.read_bytes() == data:
            return False
    write_atomically(path, data, durable=durable)
    return True


def stamp(file: Path | int) -> tuple[int, ...]:
    """Differs once anyone has touched the file. It opens nothing, which would drop a lock."""
    try:
        found = os.stat(file)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_mode


def _replace(path: Path, data: bytes, *, durable: bool, locked: bool) -> int:
    # A dot file with another suffix: Node Feature Discovery and node_exporter both skip it.
    scratch = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    scratch.unlink(missing_ok=True)
    fd = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if locked:  # before anyone else can open the file and take a read lock on it
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
        os.fchmod(fd, 0o644)
        if durable:
            os.fsync(fd)
        os.replace(scratch, path)
    except BaseException:
        os.close(fd)
        with suppress(OSError):
            scratch.unlink()
        raise
    return fd


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)


def lock_holder(fd: int, *, readers_too: bool = False, at: int | None = None) -> int | None:
    """The pid with a POSIX lock on this file: 0 if outside our PID namespace, None if nobody.

    `at` asks about one byte.
    """
    span = (0, 0) if at is None else (at, 1)
    query = _FLOCK.pack(fcntl.F_WRLCK if readers_too else fcntl.F_RDLCK, os.SEEK_SET, *span, 0)
    kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, query))
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)


def lock_holder_at(path: Path) -> int | None:
    """`lock_holder` of a file that a pod may have replaced with a link or a FIFO.

    Never use it on a file that this process has locked: closing any descriptor drops the lock.
    """
    try:
        fd = os.open(path, UNTRUSTED)
    except OSError:
        return None
    try:
        return lock_holder(fd, readers_too=True)
    finally:
        os.close(fd)
