"""The checks, in the order in which their faults cause each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from mpsd.doctor import check_kubelet, check_neighbours, check_node, check_paths, check_serving
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Finding, Findings, fail, ok, warn
from mpsd.errors import HostError
from mpsd.host import linux
from mpsd.host.child import ChildCall


class Check(NamedTuple):
    look: Callable[[NodeFacts], Findings]
    when_quiet: str = ""  # for a check that reports only faults


CHECKS = {
    "config": Check(check_node.check_config),
    "driver": Check(check_node.check_driver),
    "binaries": Check(check_node.check_binaries),
    "mig": Check(check_node.check_mig, "no GPU is kept from MPS by MIG mode"),
    "compute-mode": Check(check_node.check_compute_mode, "no GPU is left exclusive"),
    "pid-namespace": Check(check_node.check_pid_namespace, "the host's"),
    "permissions": Check(
        check_paths.check_permissions, "every user can reach the pipe directories"
    ),
    "label": Check(check_paths.check_label, "confined pods can reach the pipe directories"),
    "shm": Check(check_paths.check_shm, "mounted"),
    "other-daemons": Check(check_neighbours.check_other_daemons, "no stray control daemon"),
    "nvidia-daemon": Check(
        check_neighbours.check_nvidia_daemon, "NVIDIA's supervisor is not on this root"
    ),
    "supervisor": Check(check_serving.check_supervisor, "mpsd is running and ready"),
    "plugin": Check(check_kubelet.check_plugins),
    "descriptors": Check(check_node.check_descriptors, "the daemons may open enough files"),
    "servers": Check(check_serving.check_servers, "no server keeps failing"),
    "queue": Check(check_serving.check_queue, "no client waits for another user's server"),
    "client": Check(check_serving.check_client),
}


def examine(facts: NodeFacts) -> Iterator[tuple[str, Finding]]:
    """At least one finding for each check, by its name.

    Each runs in a child with a deadline: on a sick node even reading /proc can block.
    """
    try:
        linux.require_pidfds()
    except HostError as error:  # then no check can run
        yield "kernel", fail(str(error), "uname -r; grep Seccomp /proc/self/status")
        return
    cuda_calls = len(facts.resources) if facts.settings.client else 0
    timeout_s = facts.settings.timeout_s * (1 + cuda_calls)
    for name, check in CHECKS.items():
        try:
            findings = ChildCall(
                partial(_collect, check, facts),
                what="this check",
                timeout_s=timeout_s,
                fix="look for processes that are stuck in the driver",
            ).result()
        except HostError as error:
            findings = [warn(f"not checked: {error}", "sudo " + facts.mpsd("doctor"))]
        yield from ((name, finding) for finding in findings)


def _collect(check: Check, facts: NodeFacts) -> list[Finding]:
    return list(check.look(facts)) or [ok(check.when_quiet)]
