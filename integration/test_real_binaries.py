"""The main job on each of NVIDIA's control binaries that can be had, and what only 555 has."""

import os
import signal
import subprocess
import sys

import pytest

from integration.doubles.control import on
from integration.rig import CHECKOUT, sharing
from integration.waiting import alive
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs

MULTI_USER = sharing().replace("  mps:\n", "  mps:\n    multiUser: true\n")


def kill_and_heal(node, pid):
    os.kill(pid, signal.SIGKILL)
    node.wait_daemon(lambda daemon: daemon.pid not in (None, pid))
    return node.wait_daemon()


@on("535", "550", "555")
def test_start_edit_in_place_heal_and_stop(node):
    modes = node.nvml.compute_modes()
    mpsd = node.start()
    node.wait_ready()
    pid = node.daemon_pid()
    assert node.limits() == ["25.0", "4G", "4G"]
    assert node.nvml.compute_modes() == [ComputeMode.EXCLUSIVE_PROCESS] * 2

    node.configure(sharing(replicas=8))
    assert node.mpsd("reload").returncode == 0
    assert (node.daemon_pid(), node.limits()) == (pid, ["12.0", "2G", "2G"])

    healed = kill_and_heal(node, pid)
    assert (healed.pid, healed.restarts) == (node.daemon_pid(), 1)
    assert node.limits() == ["12.0", "2G", "2G"]

    assert node.mpsd("stop").returncode == 0
    assert mpsd.finish() == 0
    assert not alive(healed.pid)
    assert not node.layout.ready.exists()
    assert node.nvml.compute_modes() == modes


@on("555")
@pytest.mark.root
def test_a_multi_user_daemon_starts_heals_and_is_adopted(node):
    node.configure(MULTI_USER)
    mpsd = node.start()
    pid = kill_and_heal(node, node.wait_daemon().pid).pid
    assert "-multiuser-server" in procfs.command_line(pid)
    assert node.limits() == ["25.0", "4G", "4G"]

    mpsd.stop(signal.SIGKILL)
    node.start()
    adopted = node.wait_daemon()
    assert (adopted.pid, adopted.adopted, adopted.limits.multi_user) == (pid, True, True)

    node.configure(sharing())
    node.wait_daemon(lambda daemon: daemon.limits and not daemon.limits.multi_user)
    assert "-multiuser-server" not in procfs.command_line(node.wait_daemon().pid)


def test_without_555_its_tests_are_deselected_and_that_is_said(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--collect-only", "-q", __file__],
        env=os.environ | {"MPSD_TEST_CACHE": str(tmp_path)},
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "[550]" in done.stdout
    assert "[555]" not in done.stdout
    assert "555 are deselected" in done.stdout
