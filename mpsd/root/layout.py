"""The files under the root. All but `.mpsd/` are where NVIDIA's programs put them."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mpsd import nvidia
from mpsd.errors import ConfigError, HostError
from mpsd.host import files
from mpsd.host.descriptors import fix_for
from mpsd.spec import DEVICES_DIRECTORY, device_name_in

DEFAULT_ROOT = Path(nvidia.HOST_ROOT)

# The daemon's longest socket name must fit sockaddr_un. Past this it exits without a word.
MAX_PIPE_DIR_BYTES = 87

KINDS = (nvidia.RESOURCE_DOMAIN, DEVICES_DIRECTORY)  # they hold the daemons' directories
_FIXES = {
    errno.ENOSPC: "free some space on that file system",
    errno.EROFS: "mount that file system read-write, or pass another --root",
    errno.EACCES: "run mpsd as root, or pass a --root that this user owns",
    errno.EPERM: "run mpsd as root, or pass a --root that this user owns",
}
_LOG_DIRECTORY, _CONTROL_LOG = "log", "control.log"
SEE_ITS_LOG = f"see its {_LOG_DIRECTORY}/{_CONTROL_LOG}"


def is_daemon_name(name: str) -> bool:
    """Whether it leads to a daemon's directory under the root, and nowhere else."""
    kind, _, leaf = name.partition("/")
    return kind in KINDS and name.isprintable() and "/" not in leaf and leaf not in ("", ".", "..")


def root_error(action: str, error: OSError) -> HostError:
    """For a failure on a file under the root."""
    fix = _FIXES.get(error.errno or 0, "check that path, or pass another --root")
    return HostError(f"cannot {action}: {error.strerror}; {fix_for(error, fix)}")


@contextmanager
def reading() -> Iterator[None]:
    """Files under the root, where one that cannot be read must not pass for none."""
    try:
        yield
    except OSError as error:
        raise root_error(f"read {error.filename or 'a file under the root'}", error) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A file under the root, whose directory may not be there yet."""
    try:
        files.make_dirs(path.parent)
        yield
    except OSError as error:
        raise root_error(f"write to {path.parent}", error) from None


class ResourceLayout(NamedTuple):
    base: Path

    @property
    def started(self) -> Path:
        return self.base / ".started"

    @property
    def pipe_dir(self) -> Path:
        return self.base / nvidia.PIPE_DIRECTORY

    @property
    def control_socket(self) -> Path:
        return self.pipe_dir / nvidia.CONTROL_SOCKET

    @property
    def control_lock(self) -> Path:
        return self.pipe_dir / nvidia.CONTROL_LOCK

    @property
    def log_dir(self) -> Path:
        return self.base / _LOG_DIRECTORY

    @property
    def control_log(self) -> Path:
        return self.log_dir / _CONTROL_LOG


class Layout(NamedTuple):
    root: Path

    @property
    def ready(self) -> Path:
        return self.root / ".ready"

    @property
    def shm(self) -> Path:
        return self.root / nvidia.SHM_DIRECTORY

    @property
    def own_dir(self) -> Path:
        return self.root / ".mpsd"

    @property
    def instance_lock(self) -> Path:
        return self.own_dir / "lock"

    @property
    def state_file(self) -> Path:
        return self.own_dir / "state.json"

    @property
    def status_file(self) -> Path:
        return self.own_dir / "status.json"

    def of(self, resource: str) -> ResourceLayout:
        return ResourceLayout(self.root / resource)

    def resources_on_disk(self) -> list[str]:
        """The name of every daemon that has a directory here, whoever made it."""
        return sorted(
            f"{kind}/{name}" for kind in KINDS for name in _real_entries(self.root / kind)
        )

    def check_fits(self, resource: str) -> None:
        pipe_dir = self.of(resource).pipe_dir
        excess = len(os.fsencode(pipe_dir)) - MAX_PIPE_DIR_BYTES
        named = "" if device_name_in(resource) else " or the resource's name"
        if excess > 0:
            raise ConfigError(
                f"the pipe directory {pipe_dir} is longer than the {MAX_PIPE_DIR_BYTES} bytes that "
                f"{nvidia.CONTROL_BINARY} can use; shorten --root{',' if named else ' or'} "
                f"flags.mpsRoot{named} by {excess}"
            )


def _real_entries(directory: Path) -> list[str]:
    """All but the links from one to another."""
    parent = os.path.realpath(directory)
    try:
        targets = {name: os.path.realpath(f"{parent}/{name}") for name in os.listdir(parent)}
    except OSError:
        return []
    return [
        name
        for name, target in targets.items()
        if os.path.dirname(target) != parent or os.path.basename(target) == name
    ]


class PipeOwner(NamedTuple):
    root: Path
    name: str


def owner_of(pipe_dir: str) -> PipeOwner | None:
    """`Layout.of`, backwards. None for a pipe directory that is laid out otherwise."""
    path = Path(pipe_dir)
    if not (
        path.is_absolute()
        and any(path.match(f"{kind}/*/{nvidia.PIPE_DIRECTORY}") for kind in KINDS)
    ):
        return None
    return PipeOwner(path.parents[2], "/".join(path.parts[-3:-1]))
