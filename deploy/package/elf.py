"""What the packages' programs and libraries ask of the host."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

GLIBC = (2, 28)
# With the C++ runtime of GCC 8, which RHEL 8 and Debian 10 have beside that glibc.
_NEWEST = {"GLIBC": GLIBC, "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
# Every other library has to be in the package.
HOST_LIBRARIES = re.compile(r"(ld-linux[\w-]*|lib(c|dl|m|pthread|rt|util|stdc\+\+|gcc_s))\.so\.\d")


def files(root: Path) -> Iterator[Path]:
    for path in sorted(root.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with open(path, "rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def libraries(path: Path) -> list[str]:
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", _read(path, "--dynamic"))
    return [name for name in needed if not HOST_LIBRARIES.fullmatch(name)]


def beyond_glibc(root: Path) -> list[str]:
    """A line for each need that the oldest host would not meet."""
    ours = {path.name for path in root.rglob("*.so*")}
    found = []
    for path in files(root):
        needs = [name for name in libraries(path) if name not in ours]
        symbols = _read(path, "--version-info")
        for family, name in re.findall(rf"Name: ({'|'.join(_NEWEST)})_(\S+)", symbols):
            # One without a number, such as ABI_DT_RELR, is newer too.
            if not name[0].isdigit() or tuple(map(int, name.split("."))) > _NEWEST[family]:
                needs.append(f"{family}_{name}")
        found += [f"{path.relative_to(root)} needs {need}" for need in needs]
    return found


def _read(path: Path, part: str) -> str:
    return subprocess.check_output(["env", "LC_ALL=C", "readelf", "--wide", part, path], text=True)
