"""Upgrade and roll back under a live daemon: the release and the checkout, taking turns."""

import json
import signal

import pytest

from integration.doubles.control import on
from integration.rig import CHECKOUT, sharing
from integration.waiting import alive
from mpsd.host import procfs

DETACHED = 75


@pytest.fixture(params=["upgrade", "rollback"])
def sides(request, release):
    """The environments of the mpsd that runs first, and of the one that takes over."""
    old, new = ({"PYTHONPATH": str(tree)} for tree in (release, CHECKOUT))
    return (old, new) if request.param == "upgrade" else (new, old)


def succeed(node, side, *command):
    done = node.mpsd(*command, env=side)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def steer(node, side, supervisor, replicas):
    """Use one side's commands on the other's supervisor. Returns the daemon, as they show it."""
    succeed(node, side, "wait", "--timeout=60")
    node.configure(sharing(replicas))
    assert "applied" in succeed(node, side, "reload")
    assert node.limits() == [f"{100 // replicas}.0", *[f"{16 // replicas}G"] * 2]
    status = json.loads(succeed(node, side, "status", "--json"))
    (daemon,) = status["daemons"]
    assert (status["pid"], daemon["limits"]["replicas"]) == (supervisor.pid, replicas)
    return daemon


def start(node, side):
    return node.start("--on-term=detach", "--no-watch", env=side)


@on("550")
def test_the_daemon_outlives_the_change_and_each_side_steers_the_other(node, sides):
    first, second = sides
    node.nvml.set_compute_mode(1, 2)  # prohibited: only the saved state can bring this back
    modes = node.nvml.compute_modes()
    supervisor = start(node, first)
    pid = steer(node, second, supervisor, replicas=2)["pid"]
    born = procfs.stat(pid).start_ticks
    assert supervisor.stop() == DETACHED

    node.nvml.clear_calls()
    supervisor = start(node, second)
    daemon = steer(node, first, supervisor, replicas=8)
    assert (daemon["pid"], daemon["adopted"], daemon["restarts"]) == (pid, True, 0)
    assert (node.daemon_pid(), procfs.stat(pid).start_ticks) == (pid, born)
    assert node.nvml.changing_calls() == []

    succeed(node, first, "stop")
    assert supervisor.finish() == 0
    assert not alive(pid)
    assert node.nvml.compute_modes() == modes


@on("550")
def test_one_side_cleans_up_after_a_crash_of_the_other(node, sides):
    first, second = sides
    node.nvml.set_compute_mode(1, 2)
    modes = node.nvml.compute_modes()
    supervisor = start(node, first)
    pid = node.wait_daemon().pid
    supervisor.stop(signal.SIGKILL)
    succeed(node, second, "stop")
    assert not alive(pid)
    assert node.nvml.compute_modes() == modes
    assert not node.layout.ready.exists()
