"""Faults of the driver and the GPUs, on the NVML stand-in."""

import os
import signal

import pytest

from integration.doubles.nvml import Error
from integration.faults.scene import ORIGINAL_MODES, SERVE, TRAIN, config
from integration.waiting import eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.status import State

SET_MODE = "nvmlDeviceSetComputeMode"


def test_a_driver_that_arrives_late_is_waited_for(scene, node):
    node.nvml.unload_driver()
    scene.launch()
    reason = node.wait_status(lambda status: "driver" in status.reason and status.pid).reason
    eventually(lambda: len(node.nvml.calls("nvmlInit")) >= 4)
    assert not node.layout.ready.exists()
    assert scene.mpsd.log.count(reason[-40:]) == 1
    node.nvml.load_driver()
    scene.converge()


@pytest.mark.parametrize("function", ["nvmlInit", SET_MODE])
def test_nvml_that_hangs_at_start_is_given_up_on_and_tried_again(scene, node, function):
    node.nvml.hang(function)
    scene.launch("--driver-timeout", "3").wait_log("did not answer within 3 s")
    wait_gone(node.nvml.calls(function)[0].pid)
    assert not node.layout.ready.exists()
    node.nvml.heal()
    scene.converge()


def test_nvml_that_hangs_holds_up_neither_a_repair_nor_the_watchdog(scene, node):
    node.env["WATCHDOG_USEC"] = "400000"
    pid = scene.start("--driver-timeout", "1h")
    node.nvml.clear_calls()
    node.nvml.hang("nvmlInit")
    node.configure(config(replicas=2))
    eventually(lambda: node.nvml.calls("nvmlInit"))
    os.kill(pid, signal.SIGKILL)
    pid = scene.converge(other_than=pid)
    pings = node.notify.lines.count("WATCHDOG=1")
    eventually(lambda: node.notify.lines.count("WATCHDOG=1") > pings + 2)
    node.nvml.heal()
    scene.undisturbed(pid, replicas=2)


def test_a_stop_that_nvml_hangs_says_so_and_the_next_restores_the_modes(scene, node):
    scene.start("--driver-timeout", "1h", "--stop-timeout", "2")
    node.nvml.hang("nvmlInit")
    assert scene.mpsd.stop() == 1
    assert "mpsd stop" in scene.mpsd.log
    assert (node.daemon_pid(TRAIN), node.daemon_pid(SERVE)) == (None, None)
    node.nvml.heal()
    assert node.mpsd("stop").returncode == 0


def test_a_driver_fault_during_a_reload_is_not_read_as_a_change(scene, node):
    pid = scene.start()
    node.nvml.fail("nvmlInit", Error.VERSION_MISMATCH)
    node.configure(config(replicas=2))
    scene.undisturbed(pid, replicas=2)
    node.nvml.heal()


def test_a_lost_gpu_degrades_its_daemon_until_it_is_back(scene, node):
    pid = scene.start()
    node.nvml.lose(1)
    scene.mpsd.send_signal(signal.SIGHUP)
    assert "GPU 1" in scene.train(lambda daemon: daemon.degraded).degraded_reason
    scene.undisturbed(pid)
    os.kill(pid, signal.SIGKILL)
    pid = scene.converge(gpus=1, other_than=pid)
    node.nvml.recover(1)
    scene.converge(gpus=2, other_than=pid)
    assert not node.daemon(TRAIN).degraded


def test_a_resource_that_has_lost_all_of_its_gpus_is_not_ready(scene, node):
    pid = scene.start()
    for gpu in (0, 1):
        node.nvml.lose(gpu)
    scene.mpsd.send_signal(signal.SIGHUP)
    scene.down(State.BLOCKED, "is lost")
    for gpu in (0, 1):
        node.nvml.recover(gpu)
    assert scene.converge() == pid


def test_a_gpu_held_by_an_ordinary_job_is_waited_for(scene, node):
    job = node.spawn("sleep", "600")
    node.nvml.add_process(1, job.pid)
    scene.launch()
    scene.down(State.WAITING, f"pid {job.pid}")
    node.wait_daemon(resource=SERVE)
    assert node.nvml.compute_modes()[:2] == ORIGINAL_MODES[:2]
    assert job.stop() == -signal.SIGTERM
    scene.converge()


def test_a_daemon_from_an_older_driver_is_replaced(scene, node):
    pids = scene.start(), scene.bystander
    scene.kill_mpsd()
    node.nvml.load_driver("999.1")
    scene.bystander = None
    scene.launch()
    wait_gone(*pids)
    scene.converge()


def test_a_gpu_reset_while_mpsd_was_away_is_made_exclusive_again(scene, node):
    pid = scene.start()
    scene.kill_mpsd()
    node.nvml.set_compute_mode(0, ComputeMode.DEFAULT)
    scene.launch()
    eventually(lambda: node.nvml.compute_modes()[0] is ComputeMode.EXCLUSIVE_PROCESS)
    assert scene.converge() == pid
