"""The names of pods and their containers, from the names of the kubelet's log files.

PodResources has names, but neither a pod's UID nor a container's id, and a cgroup has only those.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mpsd.host.cgroup import Cgroup

KUBELET_LOGS = Path("/var/log")

_POD = re.compile(r"([^_]+)_([^_]+)_([^_]+)")  # namespace, pod, UID
_CONTAINER = re.compile(r"([^_]+)_([^_]+)_([^_]+)-([0-9a-f]{64})\.log")  # pod, namespace, name, id


class PodName(NamedTuple):
    namespace: str
    pod: str
    container: str | None = None


def name_pods(cgroups: Iterable[Cgroup], logs: Path = KUBELET_LOGS) -> dict[Cgroup, PodName]:
    """Those that this node's kubelet knows. It reads a disk, so it may block."""
    pods = {pod[3]: pod for pod in map(_POD.fullmatch, _entries(logs / "pods")) if pod}
    links = filter(None, map(_CONTAINER.fullmatch, _entries(logs / "containers")))
    containers = {link[4]: PodName(link[2], link[1], link[3]) for link in links}
    names = {}
    for cgroup in cgroups:
        if name := containers.get(cgroup.container_id):
            names[cgroup] = name
        elif pod := pods.get(cgroup.pod_uid):
            inside = _entries(logs / "pods" / pod[0])
            names[cgroup] = PodName(pod[1], pod[2], inside[0] if len(inside) == 1 else None)
    return names


def _entries(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
