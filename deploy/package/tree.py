"""The files of the packages: conda-forge's Python, mpsd, the units, the man page, completion."""

import gzip
import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from deploy.package import elf, reference
from deploy.package.hooks import PACKAGED, PROGRAM, PYTHON, UNITS
from mpsd import __version__
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.systemd.units import PLUGIN_UNIT

CHECKOUT = Path(__file__).parents[2]
PYTHON_VERSION = "3.13"

_STDLIB = f"lib/python{PYTHON_VERSION}"
_UNUSED = (
    *("__pycache__", "site-packages", "config-*", "ensurepip", "venv", "pydoc_data", "_pyrepl"),
    *("test", "_test*", "_ctypes_test*", "xx*", "_xx*", "idlelib", "turtle*", "*tkinter*"),
    *("*curses*", "readline*", "*sqlite3*", "dbm"),
)
_OLDEST_GLIBC = ".".join(map(str, elf.GLIBC))


def version(checkout: Path = CHECKOUT, declared: str = __version__) -> str:
    """The declared version at its tag, or in an sdist. Any other build names its commit."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=checkout, text=True).strip()

    if not (checkout / ".git").exists():
        return declared
    edited = ".dirty" if git("status", "--porcelain") else ""
    if not edited and f"v{declared}" in git("tag", "--points-at").split():
        return declared
    count, commit = git("rev-list", "--count", "HEAD"), git("rev-parse", "--short", "HEAD")
    release, developing, _ = declared.partition(".dev")
    return f"{release}{developing or '.post'}{count}+g{commit}{edited}"


def build(scratch: Path, version: str) -> Path:
    """Returns the directory that stands for `/`."""
    root, conda = scratch / "root", scratch / "conda"
    prefix = below(root, PACKAGED)
    # The prefix is compiled into OpenSSL, which would read its config from the builder's /tmp.
    _run(
        *("micromamba", "create", "--quiet", "--yes", "--no-pyc", "--always-copy"),
        *("--prefix", conda, "--relocate-prefix", PACKAGED),
        *("--override-channels", "--channel", "conda-forge", f"python={PYTHON_VERSION}", "pip"),
        CONDA_OVERRIDE_GLIBC=_OLDEST_GLIBC,
    )
    _copy_python(conda, prefix, root / "usr/share/doc/mpsd/licenses")
    _install_mpsd(conda / "bin/python3", prefix / _STDLIB / "site-packages", scratch / "wheels")
    stamp(root, version)
    if needs := elf.beyond_glibc(root):
        sys.exit("\n  ".join([f"the packages would not run on glibc {_OLDEST_GLIBC}:", *needs]))
    _add_host_files(root, version)
    for path in [root, *root.rglob("*")]:  # whatever the builder's umask is
        path.chmod(0o755 if path.is_dir() or path.parent.name in ("bin", "slurm") else 0o644)
    return root


def below(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def stamp(root: Path, version: str) -> None:
    """Set what `mpsd --version` says, and compile: nothing is written under /usr at run time."""
    prefix = below(root, PACKAGED)
    module = prefix / _STDLIB / "site-packages/mpsd/__init__.py"
    head, mark, rest = module.read_text().partition("__version__ = ")
    module.write_text(f'{head}{mark}"{version}"' + rest[rest.index("\n") :])
    _run(
        *(prefix / "bin/python3", "-IB", "-m", "compileall", "-qf", "-s", root, "-p", "/"),
        *("--invalidation-mode=unchecked-hash", prefix / "lib"),
    )


def _copy_python(conda: Path, prefix: Path, licences: Path) -> None:
    shutil.copytree(conda / _STDLIB, prefix / _STDLIB, ignore=shutil.ignore_patterns(*_UNUSED))
    (prefix / "bin").mkdir()
    shutil.copy(conda / "bin/python3", prefix / "bin")
    taken, pending = {"bin/python3"}, list(elf.files(prefix))
    for path in pending:
        for library in {f"lib/{name}" for name in elf.libraries(path)} - taken:
            taken.add(library)
            pending.append(Path(shutil.copy(conda / library, prefix / library)))
    _run("strip", "--strip-unneeded", *pending)
    for record in (json.loads(path.read_text()) for path in conda.glob("conda-meta/*.json")):
        if not taken.isdisjoint(record["files"]):
            home = licences / f"{record['name']}-{record['version']}"
            texts = Path(record["extracted_package_dir"], "info/licenses")
            _write(home / "SPDX", record["license"] + "\n")
            if texts.is_dir():
                shutil.copytree(texts, home, dirs_exist_ok=True)


def _install_mpsd(python: Path, target: Path, wheels: Path) -> None:
    """In two steps, since pip chooses wheels for another glibc only if it need build none."""
    pip = (str(python), "-I", "-m", "pip", "--quiet", "--disable-pip-version-check")
    _run(*pip, "wheel", "--wheel-dir", wheels, CHECKOUT)
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, elf.GLIBC[1] + 1))]
    _run(
        *(*pip, "install", "--no-compile", "--root-user-action=ignore", "--only-binary=:all:"),
        *(f"--platform={tag}_{platform.machine()}" for tag in tags),
        *("--find-links", wheels, "--target", target, *wheels.glob("mpsd-*.whl")),
    )
    shutil.rmtree(target / "bin")
    for path in target.glob("*.dist-info/direct_url.json"):  # has the builder's path
        path.unlink()


def launcher(program: str) -> str:
    """-I: neither PYTHONPATH nor a user's own packages may reach a program that root runs."""
    scripts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts[program].split(":")
    return f"#!{PYTHON} -IB\nfrom {module} import {function}\n\nraise SystemExit({function}())\n"


def _add_host_files(root: Path, version: str) -> None:
    prefix, share, units = below(root, PACKAGED), root / "usr/share", below(root, UNITS)
    _write(below(root, PROGRAM), launcher("mpsd"))
    # Not in /usr/bin, where it would replace NVIDIA's.
    _write(prefix.parent / "bin/mps-control-daemon", launcher("mps-control-daemon"))
    shutil.copy(Path(__file__).with_name("hooks.py"), prefix)
    subprocess.run(
        [
            *(prefix / "bin/python3", "-IB", "-m", "mpsd", "install"),
            *(f"--root={DEFAULT_ROOT}", f"--dest={units}", f"--executable={PROGRAM}"),
        ],
        env={},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    # With the drop-in, the plugin's next start would start an mpsd that nobody has enabled.
    shutil.rmtree(units / f"{PLUGIN_UNIT}.d")
    for unit in units.iterdir():  # without the line that marks a file as `mpsd install`'s
        unit.write_text(unit.read_text().partition("\n")[2])
    _write(share / "bash-completion/completions/mpsd", reference.completion("bash"))
    for directory in ("vendor-completions", "site-functions"):  # Debian's, and everyone else's
        _write(share / "zsh" / directory / "_mpsd", reference.completion("zsh"))
    (share / "man/man1").mkdir(parents=True)
    page = gzip.compress(reference.man_page(version).encode(), mtime=0)
    (share / "man/man1/mpsd.1.gz").write_bytes(page)
    shutil.copy(CHECKOUT / "LICENSE", share / "doc/mpsd/copyright")
    for pattern, home in (("docs/*.md", "doc/mpsd"), ("deploy/slurm/*", "mpsd/slurm")):
        (share / home).mkdir(parents=True, exist_ok=True)
        for path in CHECKOUT.glob(pattern):
            shutil.copy(path, share / home)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, env=os.environ | variables, check=True)
