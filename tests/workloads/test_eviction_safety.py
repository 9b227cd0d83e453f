"""Whom an eviction may signal."""

import subprocess

import anyio
import pytest

from mpsd.control.neighbours import who
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.status import Client, LostClient
from mpsd.workloads.eviction import evict
from mpsd.workloads.members import Members
from tests.statuses import with_client


@pytest.fixture
def layout(tmp_path):
    (tmp_path / ".mpsd").mkdir()
    return Layout(tmp_path)


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("restart", [False, True])
def test_a_reused_pid_is_never_signalled(layout, process, monkeypatch, restart):
    """The daemon still lists the pid, and would confirm, but it was an older process's."""
    members, now = Members(layout), procfs.stat(process.pid)
    with monkeypatch.context() as earlier:
        earlier.setattr(procfs, "stat", lambda _: now._replace(start_ticks=now.start_ticks - 1))
        members.follow(with_client(process.pid).daemons)
    members.save()
    members = Members(layout) if restart else members
    members.follow(with_client(process.pid, restarts=1).daemons)
    answer = anyio.run(evict, list(members), lambda *_: anyio.sleep(0))
    assert "no signal was sent" in answer.error
    assert process.poll() is None


def test_nobody_is_signalled_until_all_are_safe(layout, process):
    async def terminate(_, client):
        confirmed.append(client)
        if len(confirmed) == 2:
            raise OSError("no confirmation")

    members, confirmed = Members(layout), []
    members.follow(with_client(process.pid).daemons)
    (member,) = members
    answer = anyio.run(evict, [member, member._replace(client=Client(process.pid, 9))], terminate)
    assert (len(answer.done), answer.error) == (1, "no confirmation; no signal was sent")
    assert process.poll() is None


def test_a_reused_pid_is_not_taken_for_a_lost_client(process):
    now = who(process.pid)
    assert now._replace(command="renamed", container_id="moved").lives(who)
    assert now._replace(start_ticks=None).lives(who)  # as an older mpsd saved it
    assert not LostClient(process.pid).lives(who)  # one that ended unseen
    assert not now._replace(start_ticks=now.start_ticks - 1).lives(who)
