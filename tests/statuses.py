"""Statuses for the tests of whatever reads one."""

import os

from mpsd.gpu.model import Gpu, GpuProcess, Node
from mpsd.spec import DaemonSpec, GpuShare
from mpsd.status import Client, DaemonStatus, Phase, Reload, ReloadResult, State, Status

RESOURCE = "nvidia.com/gpu"
HOSTILE = 'a"b\\c\nmpsd_ready 1\x1b[2J\x9b\udcff'
SPEC = DaemonSpec(RESOURCE, 4, 25, (GpuShare(0, "GPU-aa", 10240), GpuShare(2, "GPU-cc", None)))


def status_with(**changes):
    """A node with one daemon, which is ready unless `changes` give it another state."""
    daemon = DaemonStatus(RESOURCE, State.READY, pid=4321, since=1e3, started_at=1e3, limits=SPEC)
    daemon = daemon._replace(**changes)
    return Status(
        ready=daemon.state is State.READY,
        daemons=(daemon,),
        phase=Phase.RUNNING,
        reason=daemon.reason,
        pid=os.getpid(),
        config_file="/etc/mps.yaml",
        last_reload=Reload(ReloadResult.APPLIED, "", 1e3, "digest"),
        reloads={"applied": 1},
    )


def with_client(pid, **changes):
    return status_with(clients=(Client(pid, 4400),), **changes)


def node_with_client(pid, memory_mib=512):
    gpu = Gpu(0, "GPU-aa", "A100", 40960, 8, 0, mps_clients=(GpuProcess(pid, memory_mib),))
    return Node("550.163.01", (gpu,))
