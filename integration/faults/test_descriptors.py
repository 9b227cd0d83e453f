"""mpsd runs out of descriptors for a while. With jobs, so these rest on the stand-in."""

import os
import resource
import signal
from contextlib import contextmanager

import pytest

from integration.doubles.control import STAND_IN
from integration.faults.scene import TRAIN, connect
from integration.waiting import eventually


@pytest.fixture
def control_kind():
    return STAND_IN


@contextmanager
def starved(mpsd):
    soft, hard = resource.prlimit(mpsd.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(mpsd.pid, resource.RLIMIT_NOFILE, (3, hard))
    yield
    resource.prlimit(mpsd.pid, resource.RLIMIT_NOFILE, (soft, hard))


def wait_for_tasks(mpsd, number):
    """Until that many have run out."""
    eventually(lambda: mpsd.poll() or mpsd.log.count("waits for a file descriptor") >= number)
    assert mpsd.poll() is None


def test_a_job_runs_through_a_shortage_of_descriptors(scene, node):
    files = ("--metrics-file", node.base / "metrics.prom", "--labels-file", node.base / "labels")
    pid = scene.start("--watch-xids", *files)
    job = connect(scene)
    eventually((node.layout.own_dir / "clients.json").exists)  # it is known, and so measured
    with starved(scene.mpsd):
        wait_for_tasks(scene.mpsd, 2)  # the workloads' memory, and the search for other daemons
    scene.undisturbed(pid)
    assert job.undisturbed
    job.leave()
    scene.train(lambda daemon: not daemon.clients)


@pytest.mark.parametrize("has_job", [False, True])
def test_a_daemon_that_dies_in_a_shortage_is_withdrawn_and_then_replaced(scene, node, has_job):
    pid = scene.start()
    jobs = [connect(scene).pid] if has_job else []
    with starved(scene.mpsd):
        os.kill(pid, signal.SIGKILL)
        wait_for_tasks(scene.mpsd, 1)
        eventually(lambda: not node.layout.ready.exists())
        assert not node.layout.of(TRAIN).started.exists()
    scene.converge(other_than=pid)
    loss = scene.train().last_loss
    assert [client.pid for client in (loss.clients if loss else ())] == jobs
