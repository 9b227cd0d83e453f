"""Which pod, container or job a process is in, going by the names of its cgroups."""

import re
from typing import NamedTuple

from mpsd import keep_released_names

keep_released_names(__name__)

# The kubelet's cgroupfs driver writes pod<uid>; its systemd driver writes
# kubepods-<class>-pod<uid>.slice with underscores. A static pod's uid is a hash without dashes.
_POD = r"(?:.*kubepods.*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice.*)?"
# The bare id, or <runtime>-<id>[.scope], or <slice>:<runtime>:<id>.
_CONTAINER = r"(?:.*[-:])?([0-9a-f]{64})(?:\.scope)?"
# Slurm's cgroup v1 and v2 plugins. Either may add the node's name.
_JOB = (
    r":/(?:slurm[^/]*/uid_[0-9]+|(?:[^/]+\.slice/)*[^/]*slurmstepd[^/]*\.scope)/job_([0-9]+)(?:/|$)"
)


class Cgroup(NamedTuple):
    pod_uid: str | None = None
    container_id: str | None = None


def workload_of(cgroups: str) -> Cgroup:
    """From the text of /proc/PID/cgroup, in the form of cgroup v1 or v2.

    The outermost match counts: a container can name the cgroups below its own as it likes. The
    exception is a container that is a node of kind, whose kubelet has a cgroup of its own.
    """
    outer, *inner = nested_in(cgroups) or (Cgroup(),)
    is_node = re.search(rf"{outer.container_id}(?:\.scope)?/(?:container/)?kubelet[./]", cgroups)
    return inner[0] if inner and inner[0].pod_uid and is_node and not outer.pod_uid else outer


def nested_in(cgroups: str) -> tuple[Cgroup, ...]:
    """Each container that the process is in, the outermost first."""
    for line in cgroups.split("\n"):
        found, pod_uid = [], None
        for name in line.split(":", 2)[-1].split("/"):
            if pod_uid is None and (pod := re.fullmatch(_POD, name)):
                pod_uid = pod[1].replace("_", "-")
            if container := re.fullmatch(_CONTAINER, name):
                found.append(Cgroup(pod_uid, container[1]))
                pod_uid = None
        if found := found + ([Cgroup(pod_uid)] if pod_uid else []):
            return tuple(found)
    return ()


def slurm_job_of(cgroups: str) -> str | None:
    job = re.search(r"(?m)^[0-9]+:[^:]*" + _JOB, cgroups)
    return job[1] if job else None
