"""The files under the root that are true for as long as their writer has them locked."""

import errno
import os
import subprocess
import sys
from contextlib import ExitStack

import anyio
import pytest

from mpsd.host import files
from mpsd.kubelet.offers import LiveOffers
from mpsd.root.holds import DRA
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned, partitioning, partitioning_file
from mpsd.root.served import ServedRecord, read_served, served_dir

LOCKER = """
import fcntl, sys
file = open(sys.argv[1], "r+")
for line in sys.stdin:
    fcntl.lockf(file, getattr(fcntl, line.strip()))
    print(flush=True)
"""


@pytest.fixture
def layout(tmp_path):
    served_dir(Layout(tmp_path)).mkdir(parents=True)
    return Layout(tmp_path)


@pytest.fixture
def lock():
    """In another process, as nobody is shown their own locks."""
    lockers = {}

    def lock(path, kind):
        if path not in lockers:
            argv, pipe = [sys.executable, "-c", LOCKER, path], subprocess.PIPE
            lockers[path] = stack.enter_context(subprocess.Popen(argv, stdin=pipe, stdout=pipe))
        lockers[path].stdin.write(f"{kind}\n".encode())
        lockers[path].stdin.flush()
        assert lockers[path].stdout.readline()

    with ExitStack() as stack:
        yield lock


def test_a_reader_does_not_revive_a_finished_mig_apply(layout, lock):
    with partitioning(layout, ["GPU-1"]):
        pass
    lock(partitioning_file(layout), "LOCK_EX")
    assert being_partitioned(layout) == ("GPU-1",)
    lock(partitioning_file(layout), "LOCK_SH")
    assert being_partitioned(layout) == ()


def test_a_reader_does_not_pass_for_a_server(layout, lock):
    (path := served_dir(layout) / "dra.json").write_text("{}")
    lock(path, "LOCK_EX")
    assert (list(read_served(layout)), ServedRecord(layout, DRA).begin()) == ([DRA], False)
    lock(path, "LOCK_SH")
    assert (list(read_served(layout)), ServedRecord(layout, DRA).begin()) == ([], True)


def test_a_reader_does_not_hide_the_supervisors_death(layout, lock):
    async def follow():
        offers = LiveOffers(layout, ServedRecord(layout, DRA), (), bool)
        for kind, is_alive in (("LOCK_EX", True), ("LOCK_SH", False)):
            lock(layout.status_file, kind)
            offers.refresh()
            assert bool(offers.status.pid) == is_alive

    layout.status_file.write_text('{"ready": false, "phase": "running"}')
    anyio.run(follow)


def test_a_server_that_is_just_replacing_its_record_still_runs(layout, lock, monkeypatch):
    (path := served_dir(layout) / "dra.json").write_text("{}")
    (newer := layout.root / "newer").write_text('{"uuids": ["GPU-1"]}')
    lock(newer, "LOCK_EX")

    def after_the_replacement(fd, ask=files.lock_holder, **how):
        if newer.exists():
            newer.replace(path)
        return ask(fd, **how)

    monkeypatch.setattr(files, "lock_holder", after_the_replacement)
    assert read_served(layout)[DRA].uuids == ("GPU-1",)


@pytest.mark.parametrize("is_a_claim", [False, True])
def test_only_a_claim_stays_locked_when_it_cannot_be_written(tmp_path, monkeypatch, is_a_claim):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    (file := files.HeldFile(tmp_path / "held", is_a_claim=is_a_claim)).write(b"old")
    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(OSError, match="full"):
        file.write(b"new")
    ask = "import sys, mpsd.host.files as f; print(f.read_held(sys.argv[1]))"
    seen = subprocess.check_output([sys.executable, "-c", ask, file.path], text=True)
    assert seen.strip() == repr((b"old", os.getpid() if is_a_claim else None))
    file.remove()


def test_removing_an_absent_file_is_no_error_on_a_read_only_root(tmp_path, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "read-only")

    monkeypatch.setattr(os, "unlink", read_only)
    (file := files.HeldFile(tmp_path / "held")).remove()
    file.path.touch()
    with pytest.raises(OSError, match="read-only"):
        file.remove()
