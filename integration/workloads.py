"""Clients that seem to be in pods, containers and jobs.

In the test's own mount namespace, a file is mounted over each one's /proc/PID/cgroup, and a
directory over /var/log. mpsd reads both as it would on a node.
"""

import hashlib
import json
import subprocess
import sys
import uuid

from integration.rig import DOUBLES, GPU, Client
from integration.waiting import eventually
from mpsd.workloads.incidents import read_incidents
from mpsd.workloads.usage import read_usage


def container_id(name):
    return hashlib.sha256(name.encode()).hexdigest()


class Tenants:
    def __init__(self, node, mount):
        self.node, self._mount = node, mount
        self.logs = node.base / "var-log"
        for name in ("pods", "containers"):
            (self.logs / name).mkdir(parents=True)
        mount("--bind", self.logs, "/var/log")
        self._memory = {}

    def pod(self, name, container="main", namespace="team"):
        """The cgroup of a container, which the kubelet now knows."""
        uid, its_id = uuid.uuid5(uuid.NAMESPACE_DNS, name), container_id(f"{name}/{container}")
        (self.logs / f"pods/{namespace}_{name}_{uid}/{container}").mkdir(parents=True)
        (self.logs / f"containers/{name}_{namespace}_{container}-{its_id}.log").touch()
        return f"/kubepods/burstable/pod{uid}/{its_id}"

    def connect(self, cgroup, mib=None, *, gpu=0, daemon=GPU):
        """A client that mpsd has seen."""
        node = self.node
        script = 'read go; exec "$@"'
        argv = (sys.executable, "-IS", DOUBLES / "client.py", node.pipe_dir(daemon))
        program = node.spawn("sh", "-c", script, "sh", *argv, stdin=subprocess.PIPE, bufsize=0)
        (file := node.base / f"cgroup-{program.pid}").write_text(f"0::{cgroup}\n")
        self._mount("--bind", file, f"/proc/{program.pid}/cgroup")
        program.stdin.write(b"\n")
        client = Client(program)
        if mib:
            self.uses(client, mib, gpu)
        self.of(client, lambda workload: not mib or workload.memory_mib)
        return client

    def uses(self, client, mib, gpu=0):
        self._memory.setdefault(gpu, {})[client.pid] = mib
        self.node.nvml.set_mps_clients(gpu, self._memory[gpu])

    def of(self, client, check=bool):
        """Its workload, once that passes the check."""

        def passing():
            workloads = read_usage(self.node.layout).workloads
            found = [each for each in workloads if client.pid in each.pids and check(each)]
            assert found, workloads
            return found[0]

        return eventually(passing)

    def measurements(self, number=4):
        """Let mpsd judge a few times: the way to see that something does not happen."""
        seen = set()
        eventually(lambda: seen.add(read_usage(self.node.layout).measured_at) or len(seen) > number)


def serve(node, *flags):
    mpsd = node.start(*flags)
    node.wait_ready()
    return mpsd


def incidents(node, kind):
    return [each for each in read_incidents(node.layout) if each.kind == kind]


def shown(node, *command):
    return json.loads(node.mpsd(*command, "--json").stdout)
