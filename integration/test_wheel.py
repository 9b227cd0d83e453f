"""The wheel and the sdist are complete, and mpsd works when installed away from the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from integration.rig import CHECKOUT
from mpsd import __version__


def run(*argv, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files as they are now, committed or not."""
    source = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=source)
    return source


@pytest.fixture(scope="module")
def dist(source, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, cwd=source)
    return dist


@pytest.fixture
def wheel(dist):
    return dist / f"mpsd-{__version__}-py3-none-any.whl"


def files_of(source, *directories):
    return set(run("git", "ls-files", *directories, cwd=source).splitlines())


def test_the_wheel_has_the_package_the_units_and_the_schema(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    units = {f"mpsd/{name}" for name in files_of(source, "units")}
    assert names == files_of(source, "mpsd") | units
    assert {"mpsd/py.typed", "mpsd/units/mpsd.service"} <= names
    assert any(name.endswith("schema.json") for name in names)


def test_the_sdist_has_the_whole_project(source, dist):
    with tarfile.open(dist / f"mpsd-{__version__}.tar.gz") as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == files_of(source) | {"PKG-INFO"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_mpsd_works(origin, source, wheel, tmp_path):
    requirement = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", requirement, cwd=tmp_path)

    assert "ready" in run(programs / "mpsd", "demo", cwd=tmp_path)
    run(programs / "mpsd", "install", "--dest", "units", cwd=tmp_path)
    assert f"{programs}/" in (tmp_path / "units/mpsd.service").read_text()
    assert __version__ in run(programs / "mps-control-daemon", "--version", cwd=tmp_path)
