"""Faults of the control daemon, on NVIDIA's binaries."""

import os
import signal
import socket
import sys

import pytest

from integration.doubles.control import fetched, on, on_real
from integration.faults.scene import IMPATIENT, SERVE, TRAIN, config
from integration.waiting import alive, eventually, wait_gone
from mpsd.control.log import MAX_LOG_BYTES
from mpsd.status import State


@on_real
@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_daemon_is_replaced_without_a_probe_or_nvml(scene, node, signum):
    pid = scene.start("--probe-interval", "1h")
    for restarts in (1, 2):
        was_ready = scene.ready_file
        node.nvml.clear_calls()
        os.kill(pid, signum)
        pid = scene.converge(other_than=pid)
        assert not was_ready.in_place
        assert node.daemon(TRAIN).restarts == restarts
        assert node.nvml.calls() == []


@on_real
def test_a_daemon_that_someone_tells_to_quit_is_replaced(scene, node):
    pid = scene.start()
    eventually(lambda: node.control.call(node.pipe_dir(TRAIN), "quit") and not alive(pid))
    scene.converge(other_than=pid)


@on_real
def test_a_frozen_daemon_is_replaced(scene):
    pid = scene.start(*IMPATIENT)
    was_ready = scene.ready_file
    os.kill(pid, signal.SIGSTOP)
    scene.converge(other_than=pid)
    assert not alive(pid)
    assert not was_ready.in_place


@on_real
def test_a_stop_ends_a_frozen_daemon(scene):
    os.kill(scene.start(), signal.SIGSTOP)
    scene.stop()


def test_a_binary_that_goes_during_an_upgrade_costs_no_daemon(scene, node):
    binary = node.gate().path
    pid = scene.start()
    binary.rename(aside := node.base / "aside")
    scene.train(lambda daemon: "cannot run" in daemon.reason)
    assert scene.ready_file.in_place
    os.kill(pid, signal.SIGKILL)
    scene.down(State.BACKING_OFF, "is missing")
    aside.rename(binary)
    scene.converge()


def test_a_daemon_that_crashes_on_every_start_is_tried_until_it_works(scene, node):
    gate = node.gate()
    pid = scene.start()
    gate.crash(TRAIN)
    os.kill(pid, signal.SIGKILL)
    scene.down(State.BACKING_OFF, "simulated crash")
    eventually(lambda: len(gate.starts(TRAIN)) >= 5)
    assert not node.layout.ready.exists()
    assert node.layout.of(SERVE).started.exists()
    assert scene.mpsd.log.count("exited with status 3") == 1
    gate.crash(TRAIN, on=False)
    scene.converge()


def test_a_slow_start_is_waited_for_and_holds_up_no_other(scene, node):
    gate = node.gate()
    gate.hold(TRAIN)
    scene.launch()
    node.wait_daemon(resource=SERVE)
    scene.probes()
    scene.down(State.STARTING)
    assert "READY=1" not in node.notify.lines
    gate.hold(TRAIN, on=False)
    assert [scene.converge()] == gate.starts(TRAIN)


def test_a_stop_ends_a_daemon_that_is_still_starting(scene, node):
    gate = node.gate()
    gate.hold(TRAIN)
    scene.launch()
    eventually(lambda: gate.starts(TRAIN))
    scene.stop()
    wait_gone(*gate.starts(TRAIN))


@on_real
def test_a_front_end_held_by_someone_else_is_no_fault(scene, node):
    pid = scene.start()
    holder = node.hold_front_end(TRAIN)
    scene.train(lambda daemon: "front end" in daemon.reason)
    holder.finish()
    scene.train(lambda daemon: not daemon.reason)
    scene.undisturbed(pid)


def test_new_limits_wait_for_a_held_front_end(scene, node):
    pid = scene.start()
    holder = node.hold_front_end(TRAIN)
    node.configure(config(replicas=2))
    scene.train(lambda daemon: "front end" in daemon.reason)
    assert node.mpsd("wait", "--timeout", "1").returncode == 1
    holder.finish()
    assert scene.converge(replicas=2) == pid


def test_a_stop_does_not_need_the_front_end(scene, node):
    pid = scene.start()
    node.hold_front_end(TRAIN)
    scene.stop()
    assert not alive(pid)


@on_real
def test_a_daemon_hung_by_a_silent_connection_is_replaced_if_it_has_no_clients(scene, node):
    pid = scene.start(*IMPATIENT)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as silent:
        silent.connect(str(node.pipe_dir(TRAIN) / "control"))
        scene.converge(other_than=pid)
    assert not alive(pid)


@on("535")
@pytest.mark.root
def test_limits_raised_by_another_user_are_set_again(scene, node):
    pid = scene.start()
    assert node.ask_as(65534, "set_default_active_thread_percentage 100", TRAIN) == "100.0\n"
    scene.mpsd.wait_log("changed its limits")
    eventually(lambda: not scene.ready_file.in_place)
    assert scene.converge() == pid


@on_real
@pytest.mark.parametrize("limit", ["15G", "0M"])
def test_a_changed_memory_limit_is_set_again(scene, node, limit):
    pid = scene.start()
    node.ask(f"set_default_device_pinned_mem_limit 1 {limit}", resource=TRAIN)
    eventually(lambda: node.limits(TRAIN) == ["25.0", "4G", "4G"])
    assert scene.converge() == pid


@on_real
def test_a_daemon_whose_real_servers_cannot_start_is_not_ready(scene, node):
    node.add_library(fetched("libcuda"))
    scene.start()
    env = {"CUDA_MPS_PIPE_DIRECTORY": str(node.pipe_dir(TRAIN))}
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    node.spawn(sys.executable, "-c", code, env=env).wait_log("805")
    scene.down(State.BLOCKED, "cuInit returned 805")

    def degraded():
        """Exits that fall into mpsd's own trial are not counted, so one client may not do."""
        node.spawn(sys.executable, "-c", code, env=env).wait_log("805")
        return node.daemon(TRAIN).degraded

    eventually(degraded)


@on_real
def test_a_daemon_whose_server_hangs_as_it_starts_is_not_ready(scene, node):
    node.add_library(fetched("libcuda"))
    server = node.gate().path.with_name("nvidia-cuda-mps-server")
    server.unlink()
    server.write_text(f"#!{sys.executable}\nimport signal; signal.pause()\n")
    server.chmod(0o755)
    scene.start("--driver-timeout", "4")
    node.ask(f"start_server -uid {os.getuid()}", resource=TRAIN)
    scene.down(State.BLOCKED, "cuInit did not answer")


@on_real
def test_the_daemons_log_is_relayed_without_our_probes(scene, node):
    scene.start()
    node.ask(f"start_server -uid {os.getuid()}", resource=TRAIN)
    scene.mpsd.wait_log("exited with status 1")
    for noise in ("Cmd:", "NEW UI", "UI closed", "Accepting connection", "25.0", "4G"):
        assert not [line for line in scene.mpsd.log.splitlines() if f"log: {noise}" in line]


def test_a_flooded_log_is_kept_under_its_cap(scene, node):
    pid = scene.start()
    log = node.layout.of(TRAIN).control_log
    with log.open("a") as file:
        file.write("\x1b[2J flood\n" * MAX_LOG_BYTES)
    eventually(lambda: sum(f.stat().st_size for f in log.parent.glob("control*")) < MAX_LOG_BYTES)
    scene.undisturbed(pid)
    assert len(scene.mpsd.log) < 50_000
    assert "\x1b" not in scene.mpsd.log


@on_real
def test_nvidias_server_cannot_start_without_a_gpu_so_the_node_is_never_ready(node):
    mpsd = node.start("--warm-server", os.getuid(), "--probe-interval", "0.05")
    mpsd.wait_log(f"the server of --warm-server {os.getuid()} cannot start")
    assert ": ready" not in mpsd.log
