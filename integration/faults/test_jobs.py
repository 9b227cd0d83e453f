"""Faults with jobs running. NVIDIA's servers need a GPU, so these rest on the stand-in."""

import os
import signal
import socket

import pytest

from integration.doubles.control import STAND_IN
from integration.doubles.nvml import Error
from integration.faults.scene import BROKEN, TRAIN, config, connect
from integration.rig import standalone
from integration.waiting import alive, eventually, wait_gone
from mpsd.status import State

IMPATIENT = ("--probe-timeout", "3")  # the stand-in is slower to answer


@pytest.fixture
def control_kind():
    return STAND_IN


def test_a_job_runs_through_reloads_and_a_crash_of_mpsd(scene, node):
    pid = scene.start()
    job = connect(scene)
    assert node.mpsd("reload").returncode == 0
    node.configure(BROKEN)
    assert node.mpsd("reload").returncode == 2
    scene.kill_mpsd()
    assert node.connect(TRAIN).server == job.server
    assert scene.start() == pid
    assert job.undisturbed


def test_new_limits_reach_a_live_servers_next_client(scene, node):
    pid = scene.start()
    old = connect(scene)
    node.configure(config(replicas=2))
    assert scene.converge(replicas=2) == pid
    new = connect(scene)
    assert (old.threads, old.memory_mib) == (25, {0: 4096, 1: 4096})
    assert (new.threads, new.memory_mib, new.server) == (50, {0: 8192, 1: 8192}, old.server)
    marks = {client.pid: client.old_limits for client in node.daemon(TRAIN).clients}
    assert marks == {old.pid: True, new.pid: False}
    assert old.undisturbed


def test_a_server_started_under_raised_limits_is_put_right_too(scene, node):
    scene.start("--probe-interval", "1h")
    node.ask("set_default_active_thread_percentage 100", resource=TRAIN)
    assert node.connect(TRAIN).threads == 100
    scene.kill_mpsd()
    scene.start()
    assert node.connect(TRAIN).threads == 25


def test_a_daemon_hung_by_a_silent_connection_is_kept_for_its_clients(scene, node):
    pid = scene.start(*IMPATIENT)
    job = connect(scene)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(str(node.pipe_dir(TRAIN) / "control"))
        scene.down(State.BLOCKED, f"pid {job.pid}")
    assert scene.converge() == pid
    assert job.undisturbed


def test_a_frozen_daemon_with_clients_is_continued(scene):
    pid = scene.start(*IMPATIENT)
    job = connect(scene)
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: not scene.ready_file.in_place)
    assert scene.converge() == pid
    assert job.undisturbed


def test_an_unreachable_daemon_is_replaced_only_after_its_last_client(scene, node):
    pid = scene.start()
    job = connect(scene)
    (node.pipe_dir(TRAIN) / "control").unlink()
    scene.down(State.BLOCKED, f"pid {job.pid}")
    scene.probes()
    assert job.undisturbed
    job.leave()
    scene.converge(other_than=pid)
    assert not alive(job.server)


def test_an_orphaned_server_without_clients_is_ended(scene, node):
    node.control.switch("servers-stay")
    pid = scene.start()
    job = connect(scene)
    job.leave()
    os.kill(pid, signal.SIGKILL)
    scene.converge(other_than=pid)
    assert not alive(job.server)


@pytest.mark.parametrize("mpsd", ["running", "killed too", "killed, and its state lost"])
def test_an_orphaned_server_with_clients_is_left_to_finish(scene, node, mpsd):
    node.control.switch("servers-stay")
    pid = scene.start()
    job = connect(scene)
    if mpsd != "running":
        scene.kill_mpsd()
    os.kill(pid, signal.SIGKILL)
    if mpsd == "killed, and its state lost":
        node.layout.state_file.write_text("{")
        scene.modes_at_end[0] = scene.modes_at_end[1]
    if mpsd != "running":
        scene.launch()
    scene.down(State.WAITING, f"pid {job.pid}")
    scene.probes()
    assert job.undisturbed
    job.leave()
    scene.converge(other_than=pid)
    assert not alive(job.server)


def test_an_orphaned_server_is_left_alone_while_nvml_cannot_list_its_clients(scene, node):
    node.control.switch("servers-stay")
    pid = scene.start()
    job = connect(scene)
    node.nvml.fail("nvmlDeviceGetMPSComputeRunningProcesses", Error.NOT_SUPPORTED)
    os.kill(pid, signal.SIGKILL)
    scene.down(State.WAITING, f"server {job.server}")
    scene.probes()
    assert job.undisturbed
    os.kill(job.server, signal.SIGKILL)
    scene.converge(other_than=pid)


def test_a_stop_ends_an_orphaned_server_at_its_deadline(scene, node):
    node.control.switch("servers-stay")
    pid = scene.start("--stop-timeout", "3")
    job = connect(scene)
    os.kill(pid, signal.SIGKILL)
    scene.down(State.WAITING)
    scene.stop()
    assert not alive(job.server)


def test_a_killed_server_does_not_cost_the_daemon(scene, node, libcuda):
    node.add_library(libcuda)
    pid = scene.start()
    job = connect(scene)
    os.kill(job.server, signal.SIGKILL)
    scene.train(lambda daemon: daemon.server_exits == 1)
    scene.undisturbed(pid)
    assert node.connect(TRAIN).threads == 25


def test_servers_that_fail_end_readiness_until_one_starts(scene, node, libcuda):
    node.add_library(libcuda)
    pid = scene.start()
    node.control.switch("servers-fail")
    with pytest.raises(AssertionError, match="805"):
        node.connect(TRAIN)
    assert scene.down(State.BLOCKED, "cuInit returned 805").degraded
    node.control.switch("servers-fail", on=False)
    assert scene.converge() == pid


def test_a_server_that_hangs_as_it_starts_ends_readiness_until_it_is_gone(scene, node, libcuda):
    node.add_library(libcuda)
    pid = scene.start("--driver-timeout", "4")
    node.control.switch("servers-hang")
    node.ask(f"start_server -uid {os.getuid()}", resource=TRAIN)
    (server,) = scene.down(State.BLOCKED, "cuInit did not answer").servers
    node.control.switch("servers-hang", on=False)
    os.kill(server, signal.SIGKILL)
    assert scene.converge() == pid


def test_a_renamed_resource_drains_before_its_successor_starts(scene, node):
    pid = scene.start()
    job = connect(scene)
    node.configure(standalone(tune=(4, [0, 1]), serve=(2, [2])))
    scene.down(State.DRAINING, f"pid {job.pid}")
    node.wait_daemon(State.WAITING, "nvidia.com/tune")
    scene.probes()
    assert job.undisturbed
    job.leave()
    node.wait_ready()
    wait_gone(pid, job.server)


def test_reverting_the_config_cancels_a_drain(scene, node):
    pid = scene.start()
    job = connect(scene)
    node.configure(config(gpus=[0]))
    scene.down(State.DRAINING, f"pid {job.pid}")
    node.configure(config())
    assert scene.converge() == pid
    assert job.undisturbed


def test_a_drain_outlasts_a_crash_of_mpsd(scene, node):
    pid = scene.start()
    job = connect(scene)
    node.configure(config(replicas=0))
    scene.train(State.DRAINING)
    scene.kill_mpsd()
    scene.launch()
    scene.train(lambda daemon: daemon.state is State.DRAINING and f"{job.pid}" in daemon.reason)
    assert job.undisturbed
    job.leave()
    scene.converge(replicas=0)
    wait_gone(pid, job.server)


def test_a_client_that_will_not_leave_is_terminated_at_the_drain_timeout(scene, node):
    pid = scene.start("--drain-timeout", "1")
    job = connect(scene)
    node.configure(config(gpus=[0]))
    scene.converge(gpus=1, other_than=pid)
    eventually(lambda: job.terminated)
    assert alive(job.pid)


def test_a_stop_waits_for_a_job_that_is_about_to_finish(scene):
    scene.start("--stop-timeout", "10m")
    job = connect(scene)
    scene.mpsd.terminate()
    scene.down(State.DRAINING, f"pid {job.pid}")
    assert job.undisturbed
    job.leave()
    assert scene.mpsd.finish() == 0


@pytest.mark.parametrize("obeys", [True, False])
def test_a_client_that_will_not_leave_cannot_hold_up_a_stop(scene, node, obeys):
    node.control.switch("clients-stay", on=not obeys)
    scene.start("--stop-timeout", "9" if obeys else "3")
    job = connect(scene)
    scene.stop()
    job.program.wait_log("lost")
    assert job.terminated == obeys
    assert alive(job.pid)
