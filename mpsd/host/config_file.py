"""The bytes of a config file, and their digest."""

import os
import stat
import sys
from pathlib import Path

from mpsd.errors import ConfigError
from mpsd.host import descriptors
from mpsd.spec import MAX_CONFIG_BYTES
from mpsd.startup import hashlib

DEFAULT_CONFIG_FILE = Path("/etc/nvidia-k8s-device-plugin/settings.yaml")
STANDARD_INPUT = Path("-")

_FIX = "check --config-file (an empty file turns MPS off)"
_READ_LIMIT = MAX_CONFIG_BYTES + 1  # so that the readers refuse a longer file
_RENDERED_FROM = "# mpsd overwrites this file. It renders the config with SHA-256 "


def path_or_default(given: Path | None) -> Path:
    return given or DEFAULT_CONFIG_FILE


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def is_plain_file(path: Path) -> bool:
    """Or /dev/null, where NVIDIA's config-manager links for a node that has no config."""
    return stat.S_ISREG(os.stat(path).st_mode) or path.samefile(os.devnull)


def read_bytes(
    path: Path, *, absent_is_off: bool = False, regular_only: bool = False, fix: str = _FIX
) -> bytes:
    """`regular_only` is for the supervisor, which must not block on a pipe and reads again."""
    if path == STANDARD_INPUT and not regular_only:
        if sys.stdin is None:
            raise ConfigError("standard input is closed; pipe the config in, or name its file")
        return sys.stdin.buffer.read(_READ_LIMIT)
    try:
        if regular_only and not is_plain_file(path):
            raise ConfigError(f"{path}: not a regular file; point --config-file at one")
        with open(path, "rb") as file:
            return file.read(_READ_LIMIT)
    except OSError as error:
        if absent_is_off and isinstance(error, FileNotFoundError):
            return b""
        fix = descriptors.fix_for(error, fix)
        raise ConfigError(f"{path}: cannot read the config: {error.strerror}; {fix}") from None


def digest(data: bytes) -> str:
    """What `sha256sum` prints, so that a script can compare a file with the status."""
    return hashlib.sha256(data).hexdigest()


def rendered_header(source_digest: str) -> str:
    """The first line of the file that `run --plugin-config` keeps."""
    return f"{_RENDERED_FROM}{source_digest}\n"


def source_digest(data: bytes) -> str | None:
    """Of the config that this file was rendered from, if `run --plugin-config` wrote it."""
    _, found, rest = data.partition(b"\n")[0].decode(errors="replace").partition(_RENDERED_FROM)
    return rest if found else None
