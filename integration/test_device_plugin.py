"""mpsd with a device plugin: the stand-in, and NVIDIA's when NVIDIA_PLUGIN_BIN names it.

The kubelet's deadline is shorter than the plugin's own 30 s retry, so a test that sees an offer
has seen the effect of a signal. `make bench` has the times.
"""

import os
import random
import signal
import threading
import time

import pytest

from integration.doubles.control import STAND_IN, on
from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import KINDS, DevicePlugin
from integration.rig import GPU, sharing
from integration.waiting import eventually, wait_gone
from mpsd.stock_plugin.policy import LOOK_S

SHARED, WHOLE = {GPU: 8}, {GPU: 2}
SIGNALLED = "sent SIGHUP to the device plugin"


@pytest.fixture
def control_kind():
    return "550"


@pytest.fixture
def kubelet():
    with Kubelet() as kubelet:
        yield kubelet


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def plugin(kind, kubelet, node):
    del node.env["MPSD_PROBE_INTERVAL"]  # frequent probes would crowd out the plugin's one call
    with DevicePlugin.on(node, kind, kubelet) as plugin:
        node.env["MPSD_PLUGIN_PROCESS"] = plugin.name
        yield plugin


def start_without_mps(plugin):
    plugin.start()
    eventually(lambda: plugin.failed_starts, "the plugin to miss the daemon")


def serve(node, plugin, kubelet, *flags):
    """Start both, and return mpsd once the plugin's look is history."""
    start_without_mps(plugin)
    supervisor = node.start(*flags)
    node.wait_ready()
    eventually(lambda: time.monotonic() > kubelet.wait_for(SHARED) + LOOK_S)
    plugin.clear_log()  # on a busy machine, a slow start is signalled too
    return supervisor


def signals_after_one_more_change(node, plugin, kubelet):
    """A change that must be signalled shows that no other signal was on its way."""
    node.configure(sharing(replicas=6))
    kubelet.wait_for({GPU: 12})
    return plugin.sighups


# The quirks that mpsd works around, which hold the stand-in to the stock plugin.


def test_quirk_it_looks_only_at_its_start_and_on_sighup(node, plugin, kubelet):
    start_without_mps(plugin)
    daemon = node.start_daemon()
    assert not kubelet.registrations
    plugin.process.send_signal(signal.SIGHUP)
    kubelet.wait_for(SHARED)
    daemon.stop(signal.SIGKILL)
    assert kubelet.allocate(GPU).mounts
    plugin.process.send_signal(signal.SIGHUP)
    kubelet.wait_for({})
    eventually(lambda: plugin.failed_starts == 2)


def test_quirk_it_dies_of_an_early_sighup(plugin):
    def dies():
        plugin.stop()
        plugin.start()
        plugin.process.send_signal(signal.SIGHUP)
        eventually(lambda: not plugin.alive or plugin.sighups)
        return plugin.process.poll() == -signal.SIGHUP

    eventually(dies)


@pytest.mark.parametrize(
    "text",
    ["{", sharing(1), sharing() + "flags: {migStrategy: mixed}"],
    ids=["broken", "one", "mixed"],
)
def test_quirk_it_exits_on_a_config_that_it_refuses(node, plugin, text):
    start_without_mps(plugin)
    node.configure(text)
    plugin.process.send_signal(signal.SIGHUP)
    eventually(lambda: plugin.process.poll() == 1)


# With mpsd.


def test_started_before_mps_it_offers_as_soon_as_mps_is_ready(node, plugin, kubelet):
    start_without_mps(plugin)
    node.start()
    kubelet.wait_for(SHARED)
    assert node.layout.ready.exists()
    container = kubelet.allocate(GPU)
    pipe_dir = dict(container.envs)["CUDA_MPS_PIPE_DIRECTORY"]
    assert dict(container.mounts) == {
        pipe_dir: str(node.pipe_dir()),
        "/dev/shm": str(node.layout.shm),
    }


def test_it_withdraws_from_a_daemon_that_stays_down_and_returns_with_it(node, plugin, kubelet):
    gate = node.gate()
    serve(node, plugin, kubelet)
    gate.crash(GPU)
    killed_at = time.monotonic()
    os.kill(node.daemon_pid(), signal.SIGKILL)
    assert kubelet.wait_for({}) - killed_at >= 1
    eventually(lambda: plugin.failed_starts)
    gate.crash(GPU, on=False)
    kubelet.wait_for(SHARED)


def test_a_quick_repair_causes_no_flap(node, plugin, kubelet):
    gate = node.gate()
    serve(node, plugin, kubelet)
    offers = len(kubelet.offers)
    gate.hold(GPU)
    os.kill(node.daemon_pid(), signal.SIGKILL)
    threading.Timer(0.4, gate.hold, (GPU, False)).start()  # time enough to signal, if it would
    repaired = node.wait_daemon(lambda daemon: daemon.recovery_s is not None)
    count = signals_after_one_more_change(node, plugin, kubelet)
    if repaired.recovery_s < 0.9:  # as it is on any machine but an overwhelmed one
        assert count == 1
        assert [len(offer.devices) for offer in kubelet.offers[offers:]] == [0, 12]


def test_having_hung_on_a_frozen_daemon_it_returns_with_the_next(node, plugin, kubelet):
    serve(node, plugin, kubelet, "--probe-timeout=2")
    os.kill(frozen := node.daemon_pid(), signal.SIGSTOP)
    plugin.process.send_signal(signal.SIGHUP)  # as its config-manager might: now it hangs
    kubelet.wait_for({})
    wait_gone(frozen)
    kubelet.wait_for(SHARED)


def test_it_follows_the_replicas_and_mps_being_turned_off_and_on(node, plugin, kubelet):
    supervisor = serve(node, plugin, kubelet)
    node.configure(sharing(replicas=10))
    kubelet.wait_for({GPU: 20})
    assert node.limits()[0] == "10.0"
    node.configure("")
    kubelet.wait_for(WHOLE)
    assert supervisor.finish() == 0
    assert not kubelet.allocate(GPU).mounts
    node.configure(sharing())
    node.start()
    kubelet.wait_for(SHARED)


def test_an_edit_that_means_nothing_to_it_sends_nothing(node, plugin, kubelet):
    serve(node, plugin, kubelet)
    before = node.status().config_digest
    node.configure(f"# a comment\n{sharing()}")
    node.wait_status(lambda status: status.config_digest != before)
    assert signals_after_one_more_change(node, plugin, kubelet) == 1


def test_it_withdraws_when_mpsd_stops(node, plugin, kubelet):
    assert serve(node, plugin, kubelet).stop() == 0
    kubelet.wait_for({})
    eventually(lambda: plugin.failed_starts)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_of_mpsd_sends_nothing(node, plugin, kubelet, signum):
    serve(node, plugin, kubelet, "--on-term=detach").stop(signum)
    node.start()
    assert node.wait_ready().daemons[0].adopted
    assert signals_after_one_more_change(node, plugin, kubelet) == 1


def test_a_config_that_changed_while_mpsd_was_down_reaches_it(node, plugin, kubelet):
    serve(node, plugin, kubelet, "--on-term=detach").stop()
    node.configure(sharing(replicas=3))
    node.start()
    kubelet.wait_for({GPU: 6})


def test_the_restart_of_an_idle_mpsd_sends_nothing(node, plugin, kubelet):
    node.configure("")
    plugin.start()
    kubelet.wait_for(WHOLE)
    assert [SIGNALLED in node.mpsd("run").stderr for _ in range(2)] == [True, False]


def test_an_idle_status_says_why_it_was_not_signalled(node, plugin, kubelet):
    start_without_mps(plugin)
    node.configure(sharing(replicas=1))  # off to mpsd, and fatal to the plugin
    assert node.start().finish() == 0
    assert "not signalled" in node.status().notes["device plugin"]
    node.configure("")
    node.start()
    kubelet.wait_for(WHOLE)


@pytest.mark.parametrize(
    "refused", ["sharing: [", sharing("'4'"), None], ids=["broken", "quoted", "gone"]
)
def test_a_signal_is_held_while_it_would_refuse_its_file(node, plugin, kubelet, refused):
    gate = node.gate()
    serve(node, plugin, kubelet)
    if refused is None:
        node.config_file.unlink()
    else:
        node.configure(refused)
    gate.crash(GPU)
    os.kill(node.daemon_pid(), signal.SIGKILL)
    note = node.wait_status(lambda status: status.notes).notes["device plugin"]
    assert "not signalled" in note
    assert str(node.config_file) in note
    assert (plugin.alive, plugin.sighups) == (True, 0)

    node.configure(sharing())
    kubelet.wait_for({})
    node.wait_status(lambda status: not status.notes)
    assert plugin.alive


def test_a_signal_is_held_while_it_has_no_mps_root(node, plugin, kubelet):
    node.configure("")
    del plugin.env["MPS_ROOT"]
    plugin.start()
    kubelet.wait_for(WHOLE)
    node.configure(sharing())
    node.start()
    assert "mpsRoot" in node.wait_status(lambda status: status.notes).notes["device plugin"]
    node.configure(sharing() + f"flags: {{mpsRoot: {node.root}}}")
    kubelet.wait_for(SHARED)


def test_a_file_that_it_read_ahead_of_the_plan_is_corrected(node, plugin, kubelet):
    gate = node.gate()
    serve(node, plugin, kubelet, "--no-watch")
    node.configure("")
    gate.crash(GPU)
    os.kill(node.daemon_pid(), signal.SIGKILL)
    kubelet.wait_for(WHOLE)
    node.configure(sharing())
    kubelet.wait_for({})


def test_it_is_found_through_its_unit_once_systemd_answers(node, plugin, kubelet):
    start_without_mps(plugin)
    main_pid, systemctl = node.base / "main-pid", node.base / "systemctl"
    systemctl.write_text(f"#!/bin/sh\nexec cat {main_pid}\n")
    systemctl.chmod(0o755)
    environment = {"PATH": f"{node.base}:{os.defpath}", "MPSD_PLUGIN_PROCESS": ""}
    node.start("--plugin-unit=plugin.service", env=environment)
    status = node.wait_status(lambda status: status.notes)
    assert status.ready
    assert "cannot ask systemctl" in status.notes["device plugin"]
    main_pid.write_text(str(plugin.process.pid))
    kubelet.wait_for(SHARED)
    node.wait_status(lambda status: not status.notes)


def test_racing_starts_never_kill_it(node, plugin, kubelet, kind):
    gate, delays = node.gate(), random.Random(0)
    for race in range(100 if kind == "stock" else 5):
        gate.hold(GPU)
        supervisor = node.start()
        eventually(lambda race=race: len(gate.starts(GPU)) > race)
        release = threading.Timer(delays.uniform(0, 0.1), gate.hold, (GPU, False))
        release.start()
        started_at = time.monotonic()
        plugin.start()
        release.join()
        node.wait_ready()
        kubelet.wait_for(SHARED)
        assert supervisor.stop() == 0
        assert kubelet.wait_for({}) - started_at > 0.98  # /proc rounds a start down to 10 ms
        assert plugin.alive
        plugin.stop()


@on(STAND_IN)
def test_whole_gpus_are_not_offered_while_a_job_keeps_them_exclusive(node, plugin, kubelet):
    supervisor = serve(node, plugin, kubelet)
    job = node.connect()
    node.configure("version: v1\n")
    assert node.mpsd("reload").returncode == 1
    began = time.monotonic()
    eventually(lambda: time.monotonic() > began + 2 * LOOK_S)  # when a signal would be overdue
    assert (plugin.sighups, node.status().ready) == (0, False)
    job.leave()
    kubelet.wait_for(WHOLE)
    assert supervisor.finish() == 0
