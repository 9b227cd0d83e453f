"""The walk and the messages, with labels kept in a table. integration/vm has the real kernel."""

import errno
import os
import socket

import pytest

from mpsd.errors import HostError
from mpsd.host import selinux

LABEL = selinux.DEFAULT_LABEL
BEFORE = "system_u:object_r:var_run_t:s0"


class Kernel:
    def __init__(self):
        self.labels, self.writes = {}, 0
        self.refuses, self.forgets = None, False

    def getxattr(self, path, _name, *, follow_symlinks=True):
        inode = os.stat(path, follow_symlinks=follow_symlinks).st_ino
        return self.labels.get(inode, BEFORE.encode() + b"\0")

    def setxattr(self, path, _name, value, *, follow_symlinks=True):
        self.writes += 1
        if self.refuses:
            raise OSError(self.refuses, os.strerror(self.refuses))
        if not self.forgets:
            self.labels[os.stat(path, follow_symlinks=follow_symlinks).st_ino] = value


@pytest.fixture
def kernel(monkeypatch, tmp_path_factory):
    kernel, selinuxfs = Kernel(), tmp_path_factory.mktemp("selinuxfs")
    (selinuxfs / "enforce").write_text("1")
    monkeypatch.setattr(selinux, "SELINUXFS", selinuxfs)
    monkeypatch.setattr(os, "getxattr", kernel.getxattr)
    monkeypatch.setattr(os, "setxattr", kernel.setxattr)
    return kernel


@pytest.fixture
def pipe(tmp_path, monkeypatch):
    pipe = tmp_path / "pipe"
    (pipe / "nested").mkdir(parents=True)
    (pipe / "nested/file").touch()
    os.mkfifo(pipe / "log")
    monkeypatch.chdir(pipe)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("control")
    return pipe


def test_nothing_is_touched_without_selinux(kernel, pipe):
    (selinux.SELINUXFS / "enforce").unlink()
    kernel.labels[os.stat("/proc").st_ino] = b""  # no policy has labelled it
    selinux.ensure_label(pipe, LABEL, recursive=True)
    assert kernel.writes == 0


def test_a_container_without_selinuxfs_labels_all_the_same(kernel, pipe):
    (selinux.SELINUXFS / "enforce").unlink()
    kernel.labels[os.stat("/proc").st_ino] = b"system_u:object_r:proc_t:s0\0"
    selinux.ensure_label(pipe, LABEL, recursive=False)
    assert selinux.label_of(pipe) == LABEL


def test_every_kind_of_file_is_labelled_once(kernel, pipe):
    for _ in range(2):
        selinux.ensure_label(pipe, LABEL, recursive=True)
    assert {selinux.label_of(path) for path in [pipe, *pipe.rglob("*")]} == {LABEL}
    assert kernel.writes == 5


def test_contents_are_left_unless_recursive(kernel, pipe):
    selinux.ensure_label(pipe, LABEL, recursive=False)
    assert (selinux.label_of(pipe), selinux.label_of(pipe / "log")) == (LABEL, BEFORE)


def test_no_link_leads_out(kernel, pipe, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for name in ("soft", "hard"):
        (outside / name).touch()
    (pipe / "directory").symlink_to(outside)
    (pipe / "soft").symlink_to(outside / "soft")
    (pipe / "hard").hardlink_to(outside / "hard")
    selinux.ensure_label(pipe, LABEL, recursive=True)
    with pytest.raises(HostError, match="not a link"):
        selinux.ensure_label(pipe / "directory", LABEL, recursive=True)
    assert {selinux.label_of(path) for path in [outside, *outside.iterdir()]} == {BEFORE}


def test_deep_nesting_is_cut_short_and_leaks_no_descriptor(kernel, pipe):
    deepest = pipe.joinpath(*"d" * 100)
    deepest.mkdir(parents=True)
    before = len(os.listdir("/proc/self/fd"))
    selinux.ensure_label(pipe, LABEL, recursive=True)
    assert (selinux.label_of(pipe / "d/d"), selinux.label_of(deepest)) == (LABEL, BEFORE)
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (errno.EACCES, "policy denies"),
        (errno.EINVAL, "does not know"),
        (errno.ENOTSUP, "mounted with context="),
        (errno.EROFS, "Read-only"),
    ],
)
def test_each_refusal_has_its_cause_the_current_label_and_a_way_out(kernel, pipe, code, cause):
    kernel.refuses = code
    with pytest.raises(HostError) as refusal:
        selinux.ensure_label(pipe, LABEL, recursive=True)
    for part in (str(pipe), cause, BEFORE, "--selinux-label off"):
        assert part in str(refusal.value)


def test_a_label_that_does_not_stick_is_an_error(kernel, pipe):
    kernel.forgets = True
    with pytest.raises(HostError, match=f"reads back as {BEFORE}"):
        selinux.ensure_label(pipe, LABEL, recursive=False)
