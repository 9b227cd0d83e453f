"""Each function takes one sample on a node of its own: seconds, bytes or a share of a core."""

import os
import random
import signal
import time
from math import inf
from pathlib import Path

from benchmarks.node import FLOOR, PROBE_INTERVAL_S, Node, Who, when
from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import DevicePlugin
from integration.rig import GPU, sharing, standalone

SETTLED_S = 1.2  # past the first second, in which a plugin is fragile and a daemon is on trial
IDLE_WINDOW_S = 330  # long enough for one of the periodic surveys of the driver


def plugin_kind() -> str:
    return "stock" if os.environ.get("NVIDIA_PLUGIN_BIN") else "stand-in"


def floor_time(bin_dir: Path) -> float:
    with Node(bin_dir) as node:
        return node.time_to_exit("python", "-c", FLOOR.format("pass"))


def exec_to_ready(bin_dir: Path, who: Who, gpus: int = 1, driver_delay_s: float = 0.0) -> float:
    with Node(bin_dir, gpus, driver_delay_s) as node:
        seconds = node.serve(who)
        assert node.limits(gpus=gpus) == ["25.0", *["10G"] * gpus]
        return seconds


def plugin_first(bin_dir: Path, who: Who, head_start_s: float = SETTLED_S) -> float:
    """From the supervisor's exec until the kubelet has the shares."""
    with (
        Node(bin_dir) as node,
        Kubelet() as kubelet,
        DevicePlugin.on(node, plugin_kind(), kubelet) as plugin,
    ):
        plugin.start()
        time.sleep(head_start_s)
        when(lambda: plugin.failed_starts)
        started_at = node.launch(who, f"--plugin-process={plugin.name}")
        return kubelet.wait_for({GPU: 4}, timeout_s=40) - started_at


def plugin_withdraws(bin_dir: Path) -> float:
    """From the death of a daemon that cannot start again until the kubelet has no shares."""
    with (
        Node(bin_dir) as node,
        Kubelet() as kubelet,
        DevicePlugin.on(node, plugin_kind(), kubelet) as plugin,
    ):
        gate = node.gate()
        node.serve(Who.MPSD, f"--plugin-process={plugin.name}")
        plugin.start()
        kubelet.wait_for({GPU: 4}, timeout_s=40)
        time.sleep(SETTLED_S)
        gate.crash(GPU)
        killed_at = time.monotonic()
        os.kill(node.daemon_pid(), signal.SIGKILL)
        return kubelet.wait_for({}) - killed_at


def repair(bin_dir: Path, who: Who, signum: int, patience_s: float) -> float:
    """From a signal to the control daemon until another one is marked ready."""
    with Node(bin_dir) as node:
        node.serve(who)
        phase_s = random.uniform(0, PROBE_INTERVAL_S) if signum == signal.SIGSTOP else 0
        time.sleep(SETTLED_S + phase_s)
        old = node.daemon_pid()
        hit_at = time.monotonic()
        os.kill(old, signum)
        # In this order: the marker of the old daemon is gone before a new one starts.
        serving_at = when(
            lambda: node.daemon_pid() not in (None, old) and node.layout.ready.exists(), patience_s
        )
        assert serving_at == inf or node.limits(gpus=1) == ["25.0", "10G"]
        return serving_at - hit_at


def standalone_time(bin_dir: Path, resources: int) -> float:
    with _standalone_node(bin_dir, resources) as node:
        return node.serve(Who.MPSD, "--standalone")


def standalone_memory(bin_dir: Path, resources: int) -> float:
    with _standalone_node(bin_dir, resources) as node:
        node.serve(Who.MPSD, "--standalone")
        return node.resident_bytes()


def slices_time(bin_dir: Path, gpus: int, slices: int) -> float:
    with _sliced_node(bin_dir, gpus, slices) as node:
        seconds = node.serve(Who.MPSD, "--standalone")
        assert len(node.wait_ready().daemons) == gpus * slices
        return seconds


def slices_memory(bin_dir: Path, gpus: int, slices: int) -> float:
    with _sliced_node(bin_dir, gpus, slices) as node:
        node.serve(Who.MPSD, "--standalone")
        # The fork that would set compute modes has no work here, and leaves at the first tick.
        when(lambda: len(node.own_processes()) == 1)
        return node.resident_bytes()


def off_time(bin_dir: Path, who: Who) -> float:
    """Until mpsd has exited, or NVIDIA's daemon, which stays, has written `.ready`."""
    with Node(bin_dir) as node:
        node.configure("version: v1\n")
        return node.time_to_exit("mpsd", "run") if who is Who.MPSD else node.serve(who)


def off_memory(bin_dir: Path, who: Who) -> float:
    with Node(bin_dir) as node:
        node.configure("version: v1\n")
        node.serve(who)
        if who is Who.MPSD:
            when(lambda: node.supervisor.poll() is not None, within_s=10)
        return node.resident_bytes()


def serving_memory(bin_dir: Path, who: Who) -> float:
    with Node(bin_dir) as node:
        node.serve(who)
        return node.resident_bytes()


def idle_cpu(bin_dir: Path, who: Who, daemons: int = 1) -> float:
    time.sleep(random.uniform(0, PROBE_INTERVAL_S))  # in step, samples would share warm caches
    with Node(bin_dir) if daemons == 1 else _standalone_node(bin_dir, daemons) as node:
        node.serve(who, *["--standalone"] * (daemons > 1))
        time.sleep(SETTLED_S)
        before = node.cpu_s()
        time.sleep(IDLE_WINDOW_S)
        return (node.cpu_s() - before) / IDLE_WINDOW_S


def command_time(bin_dir: Path, command: str) -> float:
    with Node(bin_dir) as node:
        node.serve(Who.MPSD)
        del node.env["CONFIG_FILE"]  # with it, `wait` would also compare the config
        return node.time_to_exit("mpsd", command)


def _standalone_node(bin_dir: Path, resources: int) -> Node:
    node = Node(bin_dir, gpus=resources)
    node.configure(standalone(**{f"pool-{gpu}": (4, [gpu]) for gpu in range(resources)}))
    return node


def _sliced_node(bin_dir: Path, gpus: int, slices: int) -> Node:
    node = Node(bin_dir)
    node.nvml.set_gpus(",".join([f"a100.40gb:{slices}x1g.5gb"] * gpus))
    node.configure("flags: {migStrategy: mixed}\n" + sharing(2).replace(GPU, "mig-1g.5gb"))
    return node
