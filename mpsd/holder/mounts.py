"""The /dev/shm of the holder's daemons."""

from pathlib import Path

from mpsd.errors import HostError
from mpsd.host.shm import bind, is_dev_shm, unshare_mounts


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
            if is_dev_shm(self._shm):
                return
            if not self._unshared:
                unshare_mounts(follow_host=True)
                self._unshared = True
            bind(self._shm)
        except OSError as error:
            raise HostError(
                f"cannot mount {self._shm} at /dev/shm: {error.strerror}; run the holder as root, "
                "and in a container make it privileged or mount that directory there"
            ) from None
