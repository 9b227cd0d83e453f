"""An idle daemon is asked in full only when its log says that something has happened."""

import os
import signal

import pytest

from integration.doubles.control import GET_THREADS, on_real
from integration.faults.scene import TRAIN
from integration.rig import GPU
from integration.waiting import eventually
from mpsd.control import quiet
from mpsd.gpu.model import ComputeMode


def front_ends(node):
    return node.daemon_log(TRAIN).count("NEW UI")


@on_real
def test_an_idle_daemon_is_asked_at_one_probe_in_twelve(scene, node):
    scene.start("--probe-interval", "0.05")
    scene.probes(resource=TRAIN)
    before = front_ends(node)
    scene.probes(39, resource=TRAIN)
    assert 2 <= front_ends(node) - before < 13  # a busy machine makes it doubt now and then


@on_real
def test_a_glance_waits_for_the_log_line_that_it_causes(node, monkeypatch):
    for patience in ("GLANCE_S", "LOG_DELAY_S"):
        monkeypatch.setattr(quiet, patience, 10.0)  # for a busy machine
    watch = quiet.QuietWatch(node.layout.of(GPU))
    # With no supervisor, whose own reading would be news.
    (log := node.layout.of(GPU).control_log).parent.mkdir(parents=True)
    node.pipe_dir().mkdir()
    daemon = 'exec "$0" -f >> "$1" 2>&1'
    node.spawn(
        "sh", "-c", daemon, node.control.path, log, env=node.control.environment(node.pipe_dir())
    )
    node.ask()
    eventually(lambda: (text := log.read_text()).count("NEW UI") == text.count("UI closed") > 0)
    before = node.daemon_log().count("valid credentials")
    for glances in range(before + 1, before + 100):
        watch.begin()
        assert watch.nothing_happened()
        eventually(lambda due=glances: node.daemon_log().count("valid credentials") >= due)


def test_a_gpu_that_is_exclusive_already_leaves_no_spare_process(node):
    for gpu in range(2):
        node.nvml.set_compute_mode(gpu, ComputeMode.EXCLUSIVE_PROCESS)
    mpsd = node.start()
    node.wait_ready()
    eventually(lambda: set(node.processes()) == {mpsd.pid, node.daemon_pid()})


def test_a_command_from_anyone_else_brings_a_full_probe_at_once(scene, node):
    scene.start()
    scene.probes(resource=TRAIN)
    for _ in range(3):
        node.ask("set_default_active_thread_percentage 99", resource=TRAIN)
        eventually(lambda: "25.0" in node.daemon_log(TRAIN).rpartition("percentage 99")[2])
        until_set = node.daemon_log(TRAIN).rpartition("percentage 99")[2].partition("25.0")[0]
        assert until_set.count("valid credentials") <= 1


@pytest.mark.parametrize("fault", ["deleted", "forged"])
def test_limits_changed_behind_a_log_that_does_not_show_it_are_set_again(scene, node, fault):
    pid = scene.start("--probe-interval", "0.1")
    scene.probes(resource=TRAIN)
    log = node.layout.of(TRAIN).control_log
    scene.mpsd.send_signal(signal.SIGSTOP)
    size = log.stat().st_size
    node.ask("set_default_active_thread_percentage 99", resource=TRAIN)
    if fault == "deleted":
        log.unlink()
    else:
        os.truncate(log, size)
    scene.mpsd.send_signal(signal.SIGCONT)
    if fault == "forged":
        scene.probes(14, resource=TRAIN)
    else:
        scene.mpsd.wait_log("someone changed its limits")
        eventually(lambda: scene.mpsd.log.count(f"{TRAIN}: ready") == 2)
        scene.converge()
    assert (node.ask(GET_THREADS, resource=TRAIN), node.daemon_pid(TRAIN)) == (["25.0"], pid)
