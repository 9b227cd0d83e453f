"""Build the .deb and the .rpm for this machine's architecture."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from deploy.package import formats, tree

_TOOLS = {
    "dpkg-deb": "the package dpkg",
    "rpmbuild": "the package rpm (on Fedora, rpm-build)",
    "readelf": "the package binutils",
    "micromamba": "micromamba",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m deploy.package", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("dist"), help="(default: dist)")
    out = parser.parse_args().out.absolute()
    if missing := [source for tool, source in _TOOLS.items() if not shutil.which(tool)]:
        sys.exit(f"cannot build the packages; install {', and '.join(missing)}")
    version = tree.version()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = tree.build(Path(scratch), version)
        print(formats.deb(root, version, out))
        print(formats.rpm(root, version, out))


main()
