"""Which pod or container a process is in, going by the names of its cgroups."""

import re
from typing import NamedTuple

# The kubelet's cgroupfs driver writes pod<uid>; its systemd driver writes
# kubepods-<class>-pod<uid>.slice with underscores. A static pod's uid is a hash without dashes.
_POD = r"(?:.*kubepods.*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice.*)?"
# The bare id, or <runtime>-<id>[.scope], or <slice>:<runtime>:<id>.
_CONTAINER = r"(?:.*[-:])?([0-9a-f]{64})(?:\.scope)?"


class Workload(NamedTuple):
    pod_uid: str | None = None
    container_id: str | None = None


def workload_of(cgroups: str) -> Workload:
    """From the text of /proc/PID/cgroup, in the form of cgroup v1 or v2.

    The outermost match counts: a container can name the cgroups below its own as it likes.
    """
    for line in cgroups.split("\n"):
        pod_uid = None
        for name in line.split(":", 2)[-1].split("/"):
            if pod_uid is None and (pod := re.fullmatch(_POD, name)):
                pod_uid = pod[1].replace("_", "-")
            if container := re.fullmatch(_CONTAINER, name):
                return Workload(pod_uid, container[1])
        if pod_uid:
            return Workload(pod_uid)
    return Workload()
