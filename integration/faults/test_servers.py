"""Faults of servers, and whose jobs they cost. These rest on the stand-in."""

import os
import signal
import subprocess
import sys

import pytest

from integration.doubles.control import STAND_IN
from integration.faults.scene import SERVE, TRAIN, config, connect
from integration.rig import DOUBLES, MPSD
from integration.waiting import alive, eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.status import State

NOBODY = 65534


@pytest.fixture
def control_kind():
    return STAND_IN


@pytest.fixture(params=["asked", "by its log"])
def noticed(request, node, libcuda):
    node.add_library(libcuda)
    node.control.switch("no-status", on=request.param != "asked")


def lost(node, resource=TRAIN):
    daemon = node.wait_daemon(lambda daemon: daemon.last_loss, resource)
    return {client.pid for client in daemon.last_loss.clients}


def test_the_jobs_of_a_dead_daemon_are_named_and_hold_up_no_repair(scene, node):
    pid = scene.start("--metrics-file", node.base / "mpsd.prom")
    finished, job = connect(scene), connect(scene)
    finished.leave()
    node.nvml.add_process(0, job.pid)
    os.kill(pid, signal.SIGKILL)
    scene.converge(other_than=pid)
    assert lost(node) == {job.pid}
    assert alive(job.pid)
    said = f"1 job lost, because the control daemon died: pid {job.pid} (python"
    scene.mpsd.wait_log(said)
    assert said in node.mpsd("status").stdout
    counted = f'mpsd_resource_lost_clients_total{{resource="{TRAIN}"}} 1.0'
    assert counted in (node.base / "mpsd.prom").read_text()


def test_a_job_that_came_after_the_last_probe_is_named_too(scene, node):
    pid = scene.start("--probe-interval", "1h")
    job = node.connect(TRAIN)
    os.kill(pid, signal.SIGKILL)
    assert lost(node) == {job.pid}


def test_jobs_lost_while_mpsd_was_away_are_named_and_not_waited_for(scene, node):
    pid = scene.start()
    job = connect(scene)
    scene.kill_mpsd()
    os.kill(pid, signal.SIGKILL)
    wait_gone(job.server)
    node.nvml.fail("nvmlDeviceGetMPSComputeRunningProcesses", 3)  # so it passes for any job
    node.nvml.add_process(0, job.pid)
    assert scene.start() != pid
    assert lost(node) == {job.pid}


def test_the_jobs_of_a_dead_server_are_named_though_they_exit_at_once(scene, node):
    scene.start()
    finished, crashed = connect(scene), connect(scene)
    scene.mpsd.send_signal(signal.SIGSTOP)
    finished.leave()
    eventually(lambda: f"process {finished.pid} disconnected" in node.daemon_log(TRAIN))
    os.kill(crashed.server, signal.SIGKILL)
    eventually(lambda: "exited with status 9" in node.daemon_log(TRAIN))
    crashed.leave()
    scene.mpsd.send_signal(signal.SIGCONT)
    assert lost(node) == {crashed.pid}


def test_a_server_in_fault_on_one_gpu_is_replaced_and_no_client_signalled(scene, node, noticed):
    scene.start()
    culprit, idle = connect(scene, SERVE), connect(scene, SERVE)
    culprit.use_bad_pointer()
    assert lost(node, SERVE) == {culprit.pid, idle.pid}
    wait_gone(idle.server)
    assert not scene.ready_file.in_place
    scene.converge()
    assert node.connect(SERVE).threads == 50
    assert all(map(alive, (culprit.pid, idle.pid)))
    assert node.daemon(SERVE).lost_clients == 2


def test_a_server_in_fault_on_several_gpus_is_kept_for_its_other_clients(scene, node, noticed):
    pid = scene.start()
    culprit, healthy = connect(scene), connect(scene)
    culprit.use_bad_pointer()
    assert "FAULT" in scene.down(State.BLOCKED, f"pid {culprit.pid}").reason
    scene.kill_mpsd()
    scene.launch()
    scene.down(State.BLOCKED, f"pid {healthy.pid}")
    culprit.leave()
    assert scene.converge() == pid
    assert healthy.undisturbed


def test_a_forged_line_about_a_fault_costs_no_server(scene, node, noticed):
    scene.start()
    job = connect(scene, SERVE)
    with node.layout.of(SERVE).control_log.open("a") as log:
        log.write("Server teardown in progress. Refusing to accept new client\nFAULT\n")
    scene.mpsd.wait_log("daemon log: Server teardown")
    scene.undisturbed(node.daemon_pid(TRAIN))
    assert job.undisturbed


def test_clients_that_a_fault_has_ended_hold_up_no_drain(scene, node, noticed):
    node.configure(config(gpus=[0]))
    scene.launch()
    scene.converge(gpus=1)
    job = connect(scene)
    node.configure(config(replicas=0))
    scene.train(State.DRAINING)
    job.use_bad_pointer()
    scene.converge(replicas=0)
    assert f"in FAULT: pid {job.pid}" in scene.mpsd.log
    assert alive(job.pid)


def test_limits_that_change_while_a_server_starts_are_not_in_force_until_it_has_them(scene, node):
    node.configure(config(replicas=2))
    scene.launch()
    scene.converge(replicas=2)
    node.control.switch("servers-slow")
    node.ask(f"start_server -uid {os.getuid()}", resource=TRAIN)
    node.configure(config(replicas=8))
    scene.train(lambda daemon: "once it has started" in daemon.reason and daemon.limits_pending)
    assert node.mpsd("reload", "--timeout", "0.5").returncode == 1
    reload = node.spawn(*MPSD, "reload")
    node.control.switch("servers-slow", on=False)
    assert reload.finish() == 0
    job = node.connect(TRAIN)
    assert (job.threads, job.memory_mib) == (12, {0: 2048, 1: 2048})


@pytest.mark.parametrize(
    "order", ["set_active_thread_percentage {} 100", "set_device_pinned_mem_limit {} 1 0M"]
)
def test_limits_raised_on_a_live_server_are_set_again(scene, node, order):
    scene.start()
    node.ask(order.format(connect(scene).server), resource=TRAIN)
    scene.mpsd.wait_log("someone changed its limits: it reports on server")
    # That is logged before it is published, so the status may still be the one from before.
    eventually(lambda: f"{TRAIN}: ready" in scene.mpsd.log.partition("someone changed")[2])
    scene.converge()
    job = node.connect(TRAIN)
    assert (job.threads, job.memory_mib) == (25, {0: 4096, 1: 4096})


def test_a_healthy_client_leaves_no_line_in_the_log(scene, node):
    scene.start()
    connect(scene)
    scene.probes(resource=TRAIN)
    before = scene.mpsd.log
    connect(scene).leave()
    eventually(lambda: "recevie" in node.daemon_log(TRAIN))
    scene.probes(9, resource=TRAIN)
    assert scene.mpsd.log == before


@pytest.mark.root
def test_a_client_queued_behind_another_user_is_reported_until_it_is_served(scene, node):
    scene.start("--metrics-file", node.base / "mpsd.prom")
    first = connect(scene)
    argv = (sys.executable, "-IS", DOUBLES / "client.py", node.pipe_dir(TRAIN), NOBODY)
    queued = node.spawn(*argv, stdin=subprocess.PIPE)
    hazards = scene.train(lambda daemon: daemon.hazards).hazards
    assert f"pid {queued.pid} (python" in hazards["queued-client"]
    scene.mpsd.wait_log(f"of uid {NOBODY} waits for the clients of uid 0")
    series = f'mpsd_resource_hazard{{kind="queued-client",resource="{TRAIN}"}} 1.0'
    eventually(lambda: series in (node.base / "mpsd.prom").read_text())
    first.leave()
    assert scene.train(lambda daemon: not daemon.hazards).last_loss is None


def test_off_is_announced_only_once_the_gpus_are_free(scene, node):
    rendered = node.base / "plugin.yaml"
    scene.start("--plugin-config", rendered, "--when-idle", "wait")
    job, before = connect(scene), rendered.read_text()
    node.configure("")
    assert node.mpsd("reload").returncode == 1
    scene.down(State.DRAINING, f"pid {job.pid}")
    refusal = node.mpsd("wait", "--timeout", "0")
    assert (refusal.returncode, "MPS is being turned off" in refusal.stderr) == (1, True)
    assert rendered.read_text() == before
    job.leave()
    node.wait_ready()
    assert ComputeMode.EXCLUSIVE_PROCESS not in node.nvml.compute_modes()
    assert "mps:" not in rendered.read_text()
    scene.bystander = None


def test_a_restart_gives_a_drain_no_more_time(scene, node):
    pid = scene.start()
    job = connect(scene)
    node.configure(config(replicas=0))
    since = scene.train(lambda daemon: "waiting for" in daemon.reason).since
    scene.kill_mpsd()
    scene.launch()
    assert scene.train(State.DRAINING).since == pytest.approx(since, abs=0.1)
    job.leave()
    wait_gone(pid)


@pytest.mark.root
def test_a_server_whose_memory_cannot_be_read_does_not_block_the_loop(mount, scene, node):
    """A FIFO blocks its reader as the files of a process that is stuck in the driver do."""
    node.control.switch("servers-stay")
    pid = scene.start()
    job = connect(scene)
    os.mkfifo(fifo := node.base / "stuck")
    files = [
        f"/proc/{each}/{name}" for each in (job.server, job.pid) for name in ("cmdline", "environ")
    ]
    for path in files:
        mount("--bind", fifo, path)
    try:
        os.kill(pid, signal.SIGKILL)
        scene.down(State.WAITING, f"pid {job.pid}")
        scene.kill_mpsd()
        node.layout.state_file.write_text("{")
        scene.modes_at_end[0] = ComputeMode.DEFAULT
        scene.launch()
        scene.down(State.WAITING, "left to finish its work")
    finally:
        subprocess.run(["umount", "--lazy", *files], check=True)
    assert procfs.is_alive(job.server)
    job.leave()
    scene.converge(other_than=pid)


def test_a_warm_server_that_dies_comes_back_and_ends_readiness_while_it_cannot(node):
    node.start("--warm-server", os.getuid(), "--probe-interval", "0.05")
    before = node.wait_daemon()
    node.control.switch("servers-fail")
    logged = len(node.daemon_log())
    os.kill(before.servers[0], signal.SIGKILL)
    assert "no CUDA-capable device" in node.wait_daemon(State.BLOCKED).reason
    until_asked = node.daemon_log()[logged:].partition("start_server")[0]
    assert "valid credentials" not in until_asked  # no probe has passed over the idle daemon
    node.control.switch("servers-fail", on=False)
    after = node.wait_daemon(lambda daemon: daemon.state is State.READY and daemon.servers)
    assert after.pid == before.pid
