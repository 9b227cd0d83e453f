"""Keep a unit directory in step with the rendered units, touching only files that are ours."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mpsd.errors import ConfigError, HostError
from mpsd.host import files

# How a file is known to be ours, by every version.
_HEADER = b"# Written by `mpsd install`, which overwrites it. Make changes with `systemctl edit`.\n"


def installed(directory: Path) -> list[str]:
    """The files that an earlier `mpsd install` wrote, whatever its flags were."""
    candidates = sorted([*directory.glob("*"), *directory.glob("*.d/*")])
    return [str(path.relative_to(directory)) for path in candidates if _is_ours(path)]


def differs(path: Path, text: str, setting: str) -> bool:
    """Whether the unit at `path`, if there is one, has this setting otherwise than `text` has."""
    lines = re.compile(rf"(?m)^{setting}=.*")
    with suppress(OSError):
        return lines.findall(path.read_text(errors="replace")) != lines.findall(text)
    return False


def synchronise(directory: Path, units: Mapping[str, str]) -> list[str]:
    """Make `units` the only files of ours in the directory. Returns a line for each change."""
    changes = []
    try:
        ours = installed(directory)
        for name in units:
            if name not in ours and os.path.lexists(directory / name):
                raise ConfigError(
                    f"{directory / name} was not written by `mpsd install`, so nothing was "
                    "changed; move it away (or unmask it) and run this again"
                )
        for name, text in units.items():
            files.make_dirs((directory / name).parent)
            if files.write_if_different(directory / name, _HEADER + text.encode(), durable=True):
                changes.append(f"wrote {directory / name}")
        for name in ours:
            if name not in units:
                changes += [f"removed {path}" for path in _remove(directory, name)]
    except OSError as error:
        raise HostError(
            f"cannot change {error.filename or directory}: {error.strerror}; run this as root, "
            "or pass a --dest that is writable"
        ) from None
    return changes


def _remove(directory: Path, name: str) -> list[Path]:
    """Along with the links that enable it, which would dangle."""
    links = [folder / name for folder in directory.glob("*.wants") if (folder / name).is_symlink()]
    paths = [*links, directory / name]
    for path in paths:
        path.unlink()
        if path.parent != directory:
            with suppress(OSError):
                path.parent.rmdir()
    return paths


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with open(path, "rb") as file:
                return file.read(len(_HEADER)) == _HEADER
    return False
