"""The guest's disk and kernel, built from Debian's packages and cached by the hash of the recipe.

mpsd is not in the image, so a change of code needs no rebuild. Building takes root.
`python -m integration.vm.image` builds that of `make test-vm` ahead of a run.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from integration.cache import CACHE

RECIPE = Path(__file__).with_name("recipe")
SUITE = "bookworm"
PACKAGES = (
    "systemd",
    "systemd-sysv",
    "dbus",
    "kmod",
    "procps",
    "python3",
    "busybox",
    "policycoreutils",
    "selinux-policy-default",
)

CONTAINER_PACKAGES = ("podman", "crun")

# By absolute path in the guest: a file or directory of this machine, or the text of a file.
Files = Mapping[str, Path | str]


class Image(NamedTuple):
    kernel: Path
    disk: Path


def build_image(*, packages: Sequence[str] = (), files: Files | None = None) -> Image:
    """The image with these extra Debian packages and files. Built unless it is in the cache."""
    packages, files = sorted({*PACKAGES, *packages}), files or {}
    home = CACHE / f"guest-{_key(packages, files)}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(home.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a second builder waits, then finds the image
        if not home.exists():
            work = home.with_suffix(".building")
            shutil.rmtree(work, ignore_errors=True)
            try:
                _build(work, packages, files)
                (work / "image").rename(home)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    return Image(home / "kernel", home / "disk")


def lay_out(files: Files, tree: Path) -> None:
    """Write `files` below `tree`. A text that starts with `#!` is made executable."""
    tree.mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        target = tree / name.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, str):
            target.write_text(source)
            target.chmod(0o755 if source.startswith("#!") else 0o644)
        elif source.is_dir():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target)


def _key(packages: Sequence[str], files: Files) -> str:
    key = hashlib.sha256(repr((SUITE, packages)).encode())
    for name, source in sorted({**files, "": RECIPE}.items()):
        key.update(repr((name, source if isinstance(source, str) else None)).encode())
        for path in [] if isinstance(source, str) else [source, *sorted(source.rglob("*"))]:
            if path.is_file():
                key.update(bytes(path.relative_to(source)) + b"\0" + path.read_bytes())
    return key.hexdigest()[:16]


def _build(work: Path, packages: Sequence[str], files: Files) -> None:
    if os.geteuid() != 0:
        raise RuntimeError(f"the guest's image is not in {CACHE}, and building it takes root")
    lay_out(files, work / "extra")
    # The mounts of the build exist only in this namespace, however the build ends.
    command = ["unshare", "--mount", "--propagation=private", RECIPE / "build"]
    result = subprocess.run(
        [*command, SUITE, ",".join(packages)],
        cwd=work,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise RuntimeError(f"building the guest's image failed:\n{result.stdout[-4000:]}")


if __name__ == "__main__":
    print(build_image(packages=CONTAINER_PACKAGES).disk)
