"""Fixtures for the tests of `mpsd install`."""

import pytest

from mpsd.cli import install
from mpsd.cli.main import main
from mpsd.systemd import manager


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "system"


@pytest.fixture
def run(dest):
    return lambda *flags: main(["install", f"--dest={dest}", "--executable=/usr/bin/mpsd", *flags])


@pytest.fixture
def systemd(dest, monkeypatch):
    """A running systemd whose unit directory is `dest`."""
    answers = {"--version": "systemd 252 (252.39-1)\n", "show": "ActiveState=inactive\n"}
    monkeypatch.setattr(install, "_UNIT_DIRECTORY", dest)
    monkeypatch.setattr(manager, "is_running", lambda: True)
    monkeypatch.setattr(manager, "systemctl", lambda verb, *_: answers[verb])
    monkeypatch.setenv("MPSD_EXECUTABLE", "/usr/bin/mpsd")
    return answers
