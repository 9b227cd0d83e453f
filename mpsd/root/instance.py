"""One supervisor per root."""

import errno
import fcntl
import os
from typing import Self

from mpsd.errors import HostError
from mpsd.host import files
from mpsd.root.layout import Layout, root_error


class AlreadyRunningError(HostError):
    """Another mpsd has this root."""


class InstanceLock:
    """A POSIX lock: it names its holder, dies with it, and is not inherited by children."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._fd = self._acquire()

    def renew(self) -> None:
        """Take the lock again if its file has been deleted."""
        if not os.fstat(self._fd).st_nlink:
            fd = self._acquire()
            os.close(self._fd)
            self._fd = fd

    def _acquire(self) -> int:
        path = self._layout.instance_lock
        try:
            files.make_dirs(path.parent)
            # Whoever can open the file can lock it, so only its owner may.
            fd = files.open_lock(path)
        except OSError as error:
            raise root_error(f"create {path}", error) from None
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            holder = files.lock_holder(fd)
            os.close(fd)
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise root_error(f"lock {path}", error) from None
            who = f"pid {holder}" if holder else "in another PID namespace"
            raise AlreadyRunningError(
                f"another mpsd ({who}) is already running on {self._layout.root}; "
                "use `mpsd reload` or `mpsd stop`"
            ) from None
        return fd

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)
