"""Both packages, unpacked on this machine."""

import os
import subprocess

import pytest

from deploy.package import elf
from deploy.package.hooks import PACKAGED, UNITS
from deploy.package.tree import below
from mpsd.cli.main import COMMANDS

pytestmark = pytest.mark.packages

UNPACK = {"deb": 'dpkg-deb --extract "$1" .', "rpm": 'rpm2archive -n - < "$1" | tar -x'}


@pytest.fixture(scope="module", params=UNPACK)
def root(request, old, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    command = ["sh", "-c", UNPACK[request.param], "sh", getattr(old, request.param)]
    subprocess.run(command, cwd=root, check=True)
    return root


def python(root, *arguments):
    command = [below(root, PACKAGED) / "bin/python3", "-IB", *arguments]
    return subprocess.check_output(command, env={"PATH": os.defpath}, text=True)


def test_no_elf_file_needs_more_than_glibc_2_28(root):
    names = {path.name.partition(".")[0] for path in elf.files(root)}
    assert {"python3", "libssl", "_ctypes", "_yaml", "_psutil_linux"} <= names
    assert elf.beyond_glibc(root) == []


def test_every_module_imports_with_only_the_declared_libraries_of_the_host(root):
    code = """if True:
        import importlib, pkgutil, ssl, mpsd
        for module in pkgutil.walk_packages(mpsd.__path__, "mpsd."):
            if not module.name.startswith(("mpsd.__main__", "mpsd.dra.")):  # an extra
                importlib.import_module(module.name)
        print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line})"""
    foreign = [path for path in python(root, "-c", code).split() if not path.startswith(str(root))]
    assert [path for path in foreign if not elf.HOST_LIBRARIES.search(path)] == []


def test_the_demo_runs_and_the_version_is_the_packages(root, old):
    assert python(root, "-m", "mpsd", "--version") == f"mpsd {old.version}\n"
    assert "serving again" in python(root, "-m", "mpsd", "demo")


def test_nothing_names_the_directory_that_it_was_built_in(root, scratch):
    found = subprocess.run(["grep", "-rlF", scratch, root], capture_output=True, check=False)
    assert (found.returncode, found.stdout) == (1, b"")


def test_only_root_can_write_to_it(root):
    assert [path for path in (root / "usr").rglob("*") if path.stat().st_mode & 0o6022] == []


def test_no_unit_is_enabled_or_hooked_to_another(root):
    assert (below(root, UNITS) / "mpsd.service").is_file()
    assert [path for path in below(root, UNITS).iterdir() if path.is_dir()] == []


def test_the_man_page_and_the_completions_have_every_command(root):
    share = root / "usr/share"
    page = subprocess.check_output(["zcat", share / "man/man1/mpsd.1.gz"], text=True)
    others = ("bash-completion/completions/mpsd", "zsh/site-functions/_mpsd")
    for text in (page.replace("\\-", "-"), *((share / name).read_text() for name in others)):
        assert [name for name in COMMANDS if name not in text] == []
