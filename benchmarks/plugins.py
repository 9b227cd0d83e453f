"""Samples of mpsd's device plugin and of NVIDIA's, each over mpsd's supervisor."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import quantiles

import psutil

from benchmarks.node import Node, Who, running_s, when
from benchmarks.samples import SETTLED_S
from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import DevicePlugin
from integration.rig import GPU, sharing

GPUS, PODS = 8, 16
FEW, MANY = 32, 10_000  # devices
ALLOCATIONS = 500
IDLE_WINDOW_S = 120
_MOST_MPS_REPLICAS = 48


@contextmanager
def _serving(bin_dir: Path, who: Who, devices: int) -> Iterator[tuple[Node, Kubelet, int]]:
    """The node, its kubelet once that has the devices, and the plugin's pid."""
    with Kubelet() as kubelet, Node(bin_dir, GPUS) as node, ExitStack() as plugins:
        replicas = devices // GPUS
        kind = "mps" if replicas <= _MOST_MPS_REPLICAS else "timeSlicing"
        node.configure(sharing(replicas).replace("mps:", f"{kind}:"))
        node.gated = node.gate()
        if who is Who.MPSD:
            node.serve(Who.MPSD, "--standalone", "--when-idle=wait")
            sockets = (
                f"--kubelet-dir={kubelet.directory}",
                f"--pod-resources={kubelet.pod_resources}",
            )
            pid = node.spawn(bin_dir / "mpsd", "device-plugin", *sockets).pid
        else:
            plugin = plugins.enter_context(DevicePlugin.on(node, "stock", kubelet))
            node.serve(Who.MPSD, f"--plugin-process={plugin.name}", "--when-idle=wait")
            plugin.start()
            pid = plugin.process.pid
        kubelet.wait_for({GPU: devices}, timeout_s=40)
        time.sleep(SETTLED_S)
        yield node, kubelet, pid


def _hold_down(node: Node, kubelet: Kubelet) -> float:
    node.gated.crash(GPU)
    killed_at = time.monotonic()
    os.kill(node.daemon_pid(), signal.SIGKILL)
    return kubelet.wait_for({}) - killed_at


def _admit_pods(kubelet: Kubelet) -> None:
    for number in range(PODS):
        kubelet.start_container(kubelet.admit(f"pod-{number}", GPU))


def withdraws(bin_dir: Path, who: Who) -> float:
    with _serving(bin_dir, who, FEW) as (node, kubelet, _):
        return _hold_down(node, kubelet)


def offers_again(bin_dir: Path, who: Who) -> float:
    """From the marker of the repaired daemon until the kubelet has the shares."""
    with _serving(bin_dir, who, FEW) as (node, kubelet, _):
        _hold_down(node, kubelet)
        time.sleep(SETTLED_S)
        node.gated.crash(GPU, on=False)
        repaired_at = when(node.layout.of(GPU).started.exists)
        return max(kubelet.wait_for({GPU: FEW}, timeout_s=40) - repaired_at, 0.0)


def allocate(bin_dir: Path, who: Who, devices: int) -> float:
    """The 99th percentile, as the kubelet sees it."""
    with _serving(bin_dir, who, devices) as (_, kubelet, _):
        ids, seconds = kubelet.offers[-1].devices, []
        for number in range(ALLOCATIONS):
            started_at = time.perf_counter()
            kubelet.admit(f"pod-{number % PODS}", GPU, ids=[ids[number % PODS * len(ids) // PODS]])
            seconds.append(time.perf_counter() - started_at)
        return quantiles(seconds, n=100)[98]


def memory(bin_dir: Path, who: Who, devices: int) -> float:
    """After pods have been admitted, each with a request for a preference among all devices."""
    with _serving(bin_dir, who, devices) as (_, kubelet, pid):
        _admit_pods(kubelet)
        time.sleep(2 * SETTLED_S)
        return psutil.Process(pid).memory_info().rss


def idle_cpu(bin_dir: Path, who: Who, devices: int) -> float:
    """With pods running, which is when mpsd's plugin polls the kubelet."""
    with _serving(bin_dir, who, devices) as (_, kubelet, pid):
        _admit_pods(kubelet)
        time.sleep(2 * SETTLED_S)
        before = running_s(pid)
        time.sleep(IDLE_WINDOW_S)
        return (running_s(pid) - before) / IDLE_WINDOW_S
