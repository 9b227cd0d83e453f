"""Samples of the DRA driver. The API server is a stand-in, whose own time is counted too."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import quantiles

import psutil

from benchmarks.node import Node, Who
from benchmarks.samples import SETTLED_S
from integration.doubles.api_server import ApiServer
from integration.dra.rig import ANY_SIZE, DraSite

GPUS, CLAIMS_PER_GPU = 8, 16


@contextmanager
def _prepared(bin_dir: Path) -> Iterator[tuple[list[float], int]]:
    """How long each claim of a full node took, and the driver's pid."""
    with Node(bin_dir, GPUS) as node, ApiServer() as api:
        node.configure(ANY_SIZE.replace("replicas: 4", f"replicas: {CLAIMS_PER_GPU}"))
        node.serve(Who.MPSD, "--standalone")
        site = DraSite(node, api.kubeconfig(node.base))
        plugin, seconds = site.start(program=[bin_dir / "mpsd"]), []
        site.wait_problem("")
        time.sleep(SETTLED_S)
        for number, uuid in enumerate([*node.nvml.uuids] * CLAIMS_PER_GPU):
            claim = api.allocate(f"claim-{number}", uuid.lower(), threads="5")
            started_at = time.perf_counter()
            (prepared,) = plugin.prepare(claim)
            seconds.append(time.perf_counter() - started_at)
            assert not prepared.error, prepared.error
        yield seconds, site.driver.pid


def prepare(bin_dir: Path) -> float:
    """The 99th percentile, as the kubelet sees it, on a new connection each time."""
    with _prepared(bin_dir) as (seconds, _):
        return quantiles(seconds, n=100)[98]


def memory(bin_dir: Path) -> float:
    with _prepared(bin_dir) as (_, pid):
        time.sleep(2 * SETTLED_S)
        return psutil.Process(pid).memory_info().rss
