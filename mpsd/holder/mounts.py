"""The /dev/shm of the holder's daemons."""

import os
from pathlib import Path

from mpsd.errors import HostError
from mpsd.host import linux

_CLONE_NEWNS, _MS_BIND, _MS_REC, _MS_SLAVE = 1 << 17, 1 << 12, 1 << 14, 1 << 19


class SharedMemory:
    """Servers must have the directory that their clients are given."""

    def __init__(self, shm: Path) -> None:
        self._shm = shm
        self._unshared = False

    def bind(self) -> None:
        """For this process and its children alone, unless it is so already. Raises HostError."""
        if not self._shm.is_dir():
            raise HostError(f"{self._shm} is missing; run `mpsd mount-shm` first")
        try:
            if os.path.samefile(self._shm, "/dev/shm"):
                return
            if not self._unshared:
                linux.libc("unshare", _CLONE_NEWNS)
                # Not private: what the host mounts and unmounts later must still reach us.
                linux.libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
                self._unshared = True
            linux.libc("mount", os.fsencode(self._shm), b"/dev/shm", None, _MS_BIND, None)
        except OSError as error:
            raise HostError(
                f"cannot mount {self._shm} at /dev/shm: {error.strerror}; run the holder as root, "
                "and in a container make it privileged or mount that directory there"
            ) from None
