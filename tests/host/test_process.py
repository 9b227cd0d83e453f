import os
import subprocess
import sys

import pytest

from mpsd.control import identity
from mpsd.control.identity import Identity
from mpsd.host import linux, procfs
from mpsd.host.process import Process


def test_a_wait_may_be_longer_than_poll_can_count():
    with subprocess.Popen([sys.executable, "-c", ""]) as child, Process(child.pid) as process:
        assert process.exited(within_s=1e9)


def test_a_signal_that_is_not_permitted_is_an_answer(monkeypatch):
    def refuse(*_):
        raise PermissionError

    with Process(os.getpid()) as process:
        assert process.send_signal(0)
        monkeypatch.setattr(linux, "pidfd_send_signal", refuse)
        assert not process.send_signal(0)


@pytest.mark.parametrize(("state", "found"), [("D", [8]), ("Z", [])])
def test_a_server_that_is_stuck_as_it_exits_still_counts(monkeypatch, state, found):
    stat = procfs.ProcessStat("nvidia-cuda-mps", state, parent=1, session=7, start_ticks=1)
    monkeypatch.setattr(procfs, "session_members", lambda session: [7, 8])
    monkeypatch.setattr(procfs, "stat", lambda pid: stat)
    monkeypatch.setattr(procfs, "_read", lambda path: "")
    assert [each.pid for each in identity.servers_of(Identity(7, 1, 7, "/pipe"))] == found


@pytest.mark.parametrize(("second", "is_found"), [("kthreadd", False), ("bash", True)])
def test_a_search_by_name_skips_only_the_kernels_threads(monkeypatch, second, is_found):
    own, read = os.getpid(), procfs._read
    staged = {"/proc/2/comm": f"{second}\n", "/proc/2/task/2/children": f"{own} "}
    monkeypatch.setattr(procfs, "_read", lambda path: staged.get(path) or read(path))
    assert (own in procfs.named(procfs.stat(own).name)) == is_found
