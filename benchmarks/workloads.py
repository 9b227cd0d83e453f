"""`mpsd status` on a full node. Only the stand-in for the control daemon can have clients."""

import sys
from pathlib import Path
from statistics import median

from benchmarks.node import Node, Who
from integration.doubles.control import STAND_IN, Control
from integration.rig import standalone
from integration.waiting import eventually
from mpsd.workloads.usage import read_usage

GPUS, RUNS = 8, 15

# Forks, which cost far less memory than as many interpreters. They end with their server.
_CLIENTS = """
import os, socket, sys
for _ in range(int(sys.argv[2])):
    if not os.fork():
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect(sys.argv[1] + "/control")
        connection.send(b"CLIENT")
        while connection.recv(4096):
            pass
        os._exit(0)
"""


def status_time(bin_dir: Path, clients: int) -> float:
    """The median of several runs, as such a node is slow to set up."""
    with Node(bin_dir, gpus=GPUS) as node:
        node.control = Control(STAND_IN, node.base / "stand-in")
        node.configure(standalone(**{f"pool-{gpu}": (48, [gpu]) for gpu in range(GPUS)}))
        flags = ("--standalone", f"--control-binary={node.control.path}", "--stop-timeout=4")
        node.serve(Who.MPSD, *flags)
        for daemon in node.wait_ready().daemons:
            pipe_dir = node.pipe_dir(daemon.resource)
            node.spawn(sys.executable, "-ISc", _CLIENTS, pipe_dir, clients // GPUS)
        full = node.wait_status(lambda now: sum(len(d.clients) for d in now.daemons) == clients)
        for gpu, daemon in enumerate(full.daemons):
            node.nvml.set_mps_clients(gpu, {client.pid: 512 for client in daemon.clients})

        def measured() -> bool:
            return sum(bool(w.memory_mib) for w in read_usage(node.layout).workloads) == clients

        eventually(measured)
        return median(node.time_to_exit("mpsd", "status") for _ in range(RUNS))
