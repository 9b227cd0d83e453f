"""The labels and the device plugin follow the slices."""

import os
import signal
import sys

import pytest

from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import KINDS, DevicePlugin
from integration.mig_rig import configure, settings
from integration.rig import MPSD, sharing
from integration.waiting import eventually, wait_gone
from mpsd.mig.supervisor import supervisor_aside

# What a scheduler that makes slices on demand does: here, a 3g slice on GPU 0.
MAKE_SLICE = """
import pynvml as nvml
nvml.nvmlInit()
instance = nvml.nvmlDeviceCreateGpuInstance(nvml.nvmlDeviceGetHandleByIndex(0), 9)
nvml.nvmlGpuInstanceCreateComputeInstance(instance, nvml.NVML_COMPUTE_INSTANCE_PROFILE_3_SLICE)
"""


@pytest.fixture
def kubelet():
    with Kubelet() as kubelet:
        yield kubelet


def plugin_on(node, kind, kubelet):
    """A plugin on the rendered settings, which every `mpsd mig` is then told about."""
    rendered = node.base / "plugin.yaml"
    assert node.mpsd("render", "--output", rendered).returncode == 0
    plugin = DevicePlugin(kind, kubelet, node.root, rendered, node.nvml.env)
    node.env |= {"MPSD_PLUGIN_PROCESS": plugin.name, "MPSD_PLUGIN_CONFIG": str(rendered)}
    return plugin


def start(plugin, node):
    plugin.start()
    eventually(lambda: any(call.pid == plugin.process.pid for call in node.nvml.calls()))


def wait_for_looks(node, number=3):
    node.nvml.clear_calls()
    eventually(lambda: len(node.nvml.calls("nvmlInit")) >= number)


@pytest.mark.stock
def test_the_stock_plugin_advertises_a_slice_made_after_it_started(node, kubelet):
    configure(node, "h100:mig,t4", {"h100.80gb": "dynamic"})
    with plugin_on(node, "stock", kubelet) as plugin:
        plugin.start()
        kubelet.wait_for({"nvidia.com/gpu": 1})
        node.spawn(*MPSD, "mig", "watch", "--interval=0.2").wait_log("sent SIGHUP")
        assert node.spawn(sys.executable, "-c", MAKE_SLICE).finish() == 0
        kubelet.wait_for({"nvidia.com/gpu": 1, "nvidia.com/mig-3g.40gb": 1})
        node.nvml.reset()
        kubelet.wait_for({"nvidia.com/gpu": 1})
        assert plugin.alive


@pytest.mark.stock
def test_the_stock_plugin_follows_apply_and_sees_a_fault(node, kubelet):
    configure(node, "2xh100:7g.80gb", {"h100.80gb": "3"})
    with plugin_on(node, "stock", kubelet) as plugin:
        plugin.start()
        kubelet.wait_for({"nvidia.com/gpu": 2})
        assert node.mpsd("mig", "apply").returncode == 0
        kubelet.wait_for({"nvidia.com/gpu": 6})

        def marked_unhealthy():
            node.nvml.raise_xid(0)
            return "marking device as unhealthy" in plugin.log

        eventually(marked_unhealthy)


@pytest.mark.parametrize("kind", KINDS)
def test_apply_signals_once_and_makes_up_for_one_that_was_killed(node, kubelet, kind):
    configure(node, "h100:7g.80gb", {})
    with plugin_on(node, kind, kubelet) as plugin:
        assert node.mpsd("mig", "apply").returncode == 0
        start(plugin, node)
        assert "SIGHUP" not in node.mpsd("mig", "apply").stdout

        node.configure(settings({"h100.80gb": "2"}))
        node.nvml.pause_after(6)  # the last change
        killed = node.spawn(*MPSD, "mig", "apply")
        (paused,) = eventually(lambda: node.nvml.calls("paused"))
        killed.stop(signal.SIGKILL)
        wait_gone(paused.pid)
        node.nvml.pause_after(None)
        assert node.nvml.slices(0) == ["3g.40gb"] * 2

        assert "SIGHUP" in node.mpsd("mig", "apply").stdout
        assert "SIGHUP" not in node.mpsd("mig", "apply").stdout
        eventually(lambda: plugin.sighups == 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("value", "why"), [("2", "3g.40gb and 7g.80gb"), ("1", "GPU models")])
def test_a_plugin_that_would_exit_on_the_layout_is_not_signalled(node, kubelet, kind, value, why):
    configure(node, "h100:7g.80gb", {"h100.80gb": value})
    with plugin_on(node, kind, kubelet) as plugin:
        start(plugin, node)
        if kind == "stock":
            kubelet.wait_for({"nvidia.com/gpu": 1})
        node.nvml.set_gpus("h100:7g.80gb,a100.80gb:7g.80gb")
        result = node.mpsd("mig", "apply")
        assert (result.returncode, "SIGHUP" in result.stdout) == (0, False)
        assert "not signalled" in result.stderr and why in result.stderr
        if kind == "stock":  # and so it would have
            plugin.process.send_signal(signal.SIGHUP)
            eventually(lambda: not plugin.alive)


def test_apply_writes_the_labels(node):
    configure(node, "2xh100", {"h100.80gb": "7"})
    labels = node.base / "labels"
    assert node.mpsd("mig", "apply", "--labels-file", node.config_file).returncode == 2
    assert node.nvml.changing_calls() == []
    assert node.mpsd("mig", "apply", "--labels-file", labels).returncode == 0
    assert "nvidia.com/gpu.count=14\n" in labels.read_text()
    assert labels.read_text() == node.mpsd("labels").stdout


def test_watch_labels_the_gpu_that_the_supervisor_has_kept_for_a_count(node):
    def shared(devices):
        entry = f"{{name: gpu, rename: shared, replicas: 2, devices: {devices}}}"
        return f"version: v1\nsharing: {{mps: {{resources: [{entry}]}}}}\n"

    node.nvml.set_gpus("t4,a100.40gb")
    node.configure(shared([1]))
    gate = node.gate()
    node.start("--standalone")
    node.wait_ready()
    node.configure(shared(1))
    assert node.mpsd("reload").returncode == 0
    labels = node.base / "labels"

    def product():
        labels.unlink(missing_ok=True)
        watch = node.spawn(*MPSD, "mig", "watch", "--standalone", "--labels-file", labels)
        watch.wait_log("wrote")
        watch.stop()
        return labels.read_text().partition("shared.product=")[2].split()[0].split("-")[1]

    assert product() == "A100"
    gate.crash("nvidia.com/shared")
    os.kill(node.daemon_pid("nvidia.com/shared"), signal.SIGKILL)
    node.wait_status(lambda now: not now.daemons[0].limits)
    assert product() == "A100"
    assert node.mpsd("stop").returncode == 0
    assert product() == "T4"  # which the next supervisor will take


def test_watch_follows_slices_and_outlives_the_driver(node):
    configure(node, "h100:mig,t4", {"h100.80gb": "dynamic"})
    labels = node.base / "labels"
    node.nvml.unload_driver()
    watch = node.spawn(*MPSD, "mig", "watch", "--interval=0.05", "--labels-file", labels)
    wait_for_looks(node)
    assert watch.log.count("not loaded") == 1
    node.nvml.load_driver()
    watch.wait_log("wrote")
    assert "mig-3g" not in labels.read_text()

    assert node.spawn(sys.executable, "-c", MAKE_SLICE).finish() == 0
    eventually(lambda: "nvidia.com/mig-3g.40gb.count=1\n" in labels.read_text())
    node.nvml.lose(0)
    watch.wait_log("off the bus")
    assert "mig-3g" in labels.read_text()
    node.nvml.recover(0)
    node.nvml.reset()
    eventually(lambda: "mig-3g" not in labels.read_text())
    assert watch.stop() == 0


def test_sighup_makes_watch_look_at_once(node):
    configure(node, "h100:mig", {"h100.80gb": "dynamic"})
    watch = node.spawn(*MPSD, "mig", "watch", "--interval=1h")
    watch.wait_log("slices: none")
    assert node.spawn(sys.executable, "-c", MAKE_SLICE).finish() == 0
    watch.send_signal(signal.SIGHUP)
    watch.wait_log("slices: 1 x 3g.40gb")


def test_run_only_warns_of_a_gpu_without_slices(node):
    configure(node, "h100:mig", {"h100.80gb": "dynamic"})
    result = node.mpsd("run", "--when-idle=exit", "--labels-file", node.base / "labels")
    assert result.returncode == 0, result.stderr
    assert "no slices yet" in result.stderr


def test_watch_does_not_tell_the_plugin_of_whole_gpus_that_a_drain_still_has(node, kubelet):
    node.start()
    node.wait_ready()
    job = node.connect()
    node.configure("version: v1\n")
    node.wait_status(lambda status: status.turning_off)
    with plugin_on(node, KINDS[0], kubelet) as plugin:
        start(plugin, node)
        watch = node.spawn(*MPSD, "mig", "watch", "--interval=0.1")
        watch.wait_log("MPS is being turned off")
        assert "SIGHUP" not in watch.log
        job.leave()
        watch.wait_log("sent SIGHUP")


@pytest.mark.parametrize("flags", [(), ("--standalone",), ("--watch-xids",)])
def test_mig_apply_waits_for_just_the_supervisors_that_heed_it(node, flags):
    node.configure(sharing())
    node.start(*flags)
    node.wait_ready()
    with supervisor_aside(node.layout, uuids := node.nvml.uuids[:1]) as listens:
        if not listens:  # a status that is surely later
            assert node.mpsd("reload").returncode == 0
        assert node.status().partitioning == (tuple(uuids) if listens else ())
    assert listens == bool(flags)
