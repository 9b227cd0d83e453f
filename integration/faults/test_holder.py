"""Faults of the holder and around it, on NVIDIA's binaries."""

import os
import shutil
import signal

import pytest

from integration.doubles.control import on_real
from integration.faults.scene import IMPATIENT, ORIGINAL_MODES, SERVE, TRAIN
from integration.holding import NO_HOLDER, children, start_holder, wait_holder
from integration.waiting import wait_stopped
from mpsd.agent.start import EXIT_DETACHED
from mpsd.holder.messages import socket_path
from mpsd.host import procfs
from mpsd.status import State

AS_IN_A_POD = ("--holder", "--on-term", "detach", "--when-idle", "wait")


@on_real
def test_a_held_daemon_that_dies_is_reaped_and_replaced_and_its_end_is_named(scene, node):
    holder = start_holder(node)
    pid = scene.start("--holder")
    assert children(holder.pid) == sorted([pid, scene.bystander])
    os.kill(pid, signal.SIGKILL)
    successor = scene.converge(other_than=pid)
    assert "the control daemon was killed by signal 9" in scene.mpsd.log
    assert children(holder.pid) == sorted([successor, scene.bystander])


def test_a_held_daemon_that_crashes_as_it_starts_is_quoted(scene, node):
    gate = node.gate()
    gate.crash(TRAIN)
    start_holder(node)
    scene.launch("--holder")
    scene.down(State.BACKING_OFF, "exited with status 3 as it started, saying 'simulated crash'")
    gate.crash(TRAIN, on=False)
    scene.converge()


def test_without_a_holder_mpsd_waits_and_touches_no_gpu(scene, node):
    scene.launch(*AS_IN_A_POD)
    scene.down(State.BACKING_OFF, NO_HOLDER)
    node.wait_status(lambda status: NO_HOLDER in status.notes.get("holder", ""))
    assert node.nvml.changing_calls() == []
    start_holder(node)
    scene.converge()
    assert "holder" not in node.status().notes


@on_real
def test_a_holder_that_is_killed_with_its_daemons_is_followed_by_the_next(scene, node):
    holder = start_holder(node)
    pid = scene.start(*AS_IN_A_POD)
    holder.stop(signal.SIGKILL)
    for daemon in (pid, scene.bystander):  # as the end of its container does
        os.kill(daemon, signal.SIGKILL)
    scene.bystander = None
    scene.down(State.BACKING_OFF, NO_HOLDER)
    holder = start_holder(node)
    assert procfs.stat(scene.converge(other_than=pid)).parent == holder.pid


def test_daemons_that_outlive_their_holder_stay_ready_also_for_a_new_mpsd(scene, node):
    holder = start_holder(node)
    pid = scene.start(*AS_IN_A_POD)
    holder.stop(signal.SIGKILL)
    wait_holder(node, pid=None)
    scene.undisturbed(pid)
    scene.kill_mpsd()
    assert scene.start(*AS_IN_A_POD) == pid


def test_a_frozen_holder_holds_up_only_starts_and_makes_none_late(scene, node):
    holder = start_holder(node)
    pid = scene.start("--holder", *IMPATIENT)
    holder.send_signal(signal.SIGSTOP)
    wait_stopped(holder.pid)
    os.kill(pid, signal.SIGKILL)
    scene.down(State.BACKING_OFF, "the holder does not answer")
    scene.probes()
    assert node.daemon(SERVE).state is State.READY
    holder.send_signal(signal.SIGCONT)
    successor = scene.converge(other_than=pid)
    assert children(holder.pid) == sorted([successor, scene.bystander])


def test_a_holder_whose_socket_is_deleted_makes_another(scene, node):
    holder = start_holder(node)
    pid = scene.start("--holder")
    shutil.rmtree(socket_path(node.layout).parent)
    os.kill(pid, signal.SIGKILL)
    assert procfs.stat(scene.converge(other_than=pid)).parent == holder.pid


@on_real
@pytest.mark.parametrize("supervisor", ["serving", "detaching", "gone"])
def test_a_holder_that_is_ended_leaves_the_node_as_it_was(scene, node, supervisor):
    holder = start_holder(node, env={"MPSD_CONFIG_FILE": "", "MPSD_STANDALONE": ""})
    daemons = scene.start(*AS_IN_A_POD), scene.bystander
    if supervisor == "gone":
        assert scene.mpsd.stop() == EXIT_DETACHED
    elif supervisor == "detaching":
        scene.mpsd.send_signal(signal.SIGTERM)
    assert holder.stop() == 0
    assert [procfs.stat(pid) for pid in daemons] == [None, None]
    assert not socket_path(node.layout).exists()
    scene.mpsd.finish()
    scene.check_stopped()
    node.nvml.clear_calls()
    scene.launch(*AS_IN_A_POD)  # as the kubelet may, before it ends that pod too
    scene.down(State.BACKING_OFF, NO_HOLDER)
    assert node.nvml.changing_calls() == []
    assert node.nvml.compute_modes() == ORIGINAL_MODES


def test_a_supervisor_waits_for_the_one_that_is_still_leaving(scene, node):
    start_holder(node)
    pid = scene.start(*AS_IN_A_POD)
    old = scene.mpsd
    scene.launch(*AS_IN_A_POD, "--stop-timeout", "1m").wait_log("waiting up to 60 s")
    third = node.start(*AS_IN_A_POD, "--stop-timeout", "1h")
    third.wait_log("waiting up to")
    assert third.stop() == 1
    assert old.stop() == EXIT_DETACHED
    assert scene.converge() == pid
