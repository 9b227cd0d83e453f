"""One tree of files, as a .deb and as an .rpm."""

import hashlib
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from deploy.package.elf import GLIBC
from deploy.package.hooks import PACKAGED

_SUMMARY = "Supervisor for NVIDIA's Multi-Process Service"
_DESCRIPTION = "Runs, verifies and repairs the MPS control daemons of a GPU node."
_HOOK = f"{PACKAGED}/bin/python3 -IB {PACKAGED}/hooks.py"
# Once the files have gone, and the hook's Python with them.
_FORGET_UNITS = "[ ! -d /run/systemd/system ] || systemctl daemon-reload || :"
_GLIBC = ".".join(map(str, GLIBC))
_DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}

_CONTROL = f"""\
Package: mpsd
Version: {{version}}
Architecture: {{architecture}}
Maintainer: The mpsd project
Installed-Size: {{kib}}
Depends: libc6 (>= {_GLIBC}), libstdc++6
Section: admin
Priority: optional
Description: {_SUMMARY}
 {_DESCRIPTION}
"""
_DEBIAN_SCRIPTS = {
    "postinst": f'[ "$1" != configure ] || exec {_HOOK} installed',
    "prerm": f'[ "$1" != remove ] || exec {_HOOK} removing',
    "postrm": f'[ "$1" != remove ] || {_FORGET_UNITS}',
}

# gzip and SHA-256, which the oldest rpm of such a glibc reads, in FIPS mode too. rpm's own
# processing is off: it would strip, recompile, and offer the private libraries to other packages.
_SPEC = f"""\
%global __os_install_post %nil
%global debug_package %nil
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8
Name: mpsd
Version: {{version}}
Release: 1
Summary: {_SUMMARY}
License: MIT
AutoReqProv: no
Requires: glibc >= {_GLIBC}, libstdc++
%description
{_DESCRIPTION}
%install
cp -a "{{root}}/." "%buildroot"
%posttrans
{_HOOK} installed
%preun
[ "$1" != 0 ] || exec {_HOOK} removing
%postun
[ "$1" != 0 ] || {_FORGET_UNITS}
%files
%defattr(-,root,root,-)
{{files}}
"""


def package_version(version: str) -> str:
    """Both formats sort `~` before the release, as Python does `.dev`."""
    return version.replace(".dev", "~dev")


def deb(root: Path, version: str, out: Path) -> Path:
    version, architecture = package_version(version), _DEBIAN_ARCHITECTURES[platform.machine()]
    files = _files(root)
    kib = sum(path.stat().st_size for path in files) // 1024
    sums = "".join(
        f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(root)}\n"
        for path in files
    )
    control, package = root / "DEBIAN", out / f"mpsd_{version}_{architecture}.deb"
    control.mkdir()
    try:
        control.chmod(0o755)
        text = _CONTROL.format(version=version, architecture=architecture, kib=kib)
        (control / "control").write_text(text)
        (control / "md5sums").write_text(sums)
        for name, line in _DEBIAN_SCRIPTS.items():
            (control / name).write_text(f"#!/bin/sh\n{line}\n")
            (control / name).chmod(0o755)
        command = ["dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build"]
        subprocess.run([*command, root, package], stdout=subprocess.DEVNULL, check=True)
    finally:
        shutil.rmtree(control)
    return package


def rpm(root: Path, version: str, out: Path) -> Path:
    names = [f"/{path.relative_to(root)}" for path in _files(root)]
    # A directory of our own stands for all that is in it.
    listed = "\n".join(sorted({re.sub(r"(?<=/mpsd)/.*", "", name) for name in names}))
    text = _SPEC.format(version=package_version(version), root=root, files=listed)
    with tempfile.TemporaryDirectory() as top:
        (spec := Path(top, "mpsd.spec")).write_text(text)
        command = ["rpmbuild", "--quiet", "-bb", "--define", f"_topdir {top}", str(spec)]
        subprocess.run(command, check=True)
        (built,) = Path(top).glob("RPMS/*/*.rpm")
        return Path(shutil.copy(built, out))


def _files(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file())
