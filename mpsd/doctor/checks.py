"""The checks, in the order in which their faults cause each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from mpsd.doctor import neighbours, node, paths, serving
from mpsd.doctor.finding import Finding, Findings, ok, warn
from mpsd.doctor.scene import Scene
from mpsd.errors import HostError
from mpsd.host.child import ChildCall


class Check(NamedTuple):
    look: Callable[[Scene], Findings]
    when_quiet: str = ""  # for a check that reports only faults


CHECKS = {
    "config": Check(node.check_config),
    "driver": Check(node.check_driver),
    "binaries": Check(node.check_binaries),
    "mig": Check(node.check_mig, "no GPU is in MIG mode"),
    "compute-mode": Check(node.check_compute_mode, "no GPU is left exclusive"),
    "pid-namespace": Check(node.check_pid_namespace, "the host's"),
    "permissions": Check(paths.check_permissions, "every user can reach the pipe directories"),
    "label": Check(paths.check_label, "confined pods can reach the pipe directories"),
    "shm": Check(paths.check_shm, "mounted"),
    "other-daemons": Check(neighbours.check_other_daemons, "no stray control daemon"),
    "nvidia-daemon": Check(
        neighbours.check_nvidia_daemon, "NVIDIA's supervisor is not on this root"
    ),
    "supervisor": Check(serving.check_supervisor, "mpsd is running and ready"),
    "plugin": Check(neighbours.check_plugin),
    "descriptors": Check(node.check_descriptors, "the daemons may open enough files"),
    "servers": Check(serving.check_servers, "no server keeps failing"),
    "queue": Check(serving.check_queue, "no client waits for another user's server"),
    "client": Check(serving.check_client),
}


def examine(scene: Scene) -> Iterator[tuple[str, Finding]]:
    """At least one finding for each check, by its name.

    Each runs in a child with a deadline: on a sick node even reading /proc can block.
    """
    cuda_calls = len(scene.resources) if scene.settings.client else 0
    timeout_s = scene.settings.timeout_s * (1 + cuda_calls)
    for name, check in CHECKS.items():
        try:
            findings = ChildCall(
                partial(_collect, check, scene),
                what="this check",
                timeout_s=timeout_s,
                fix="look for processes that are stuck in the driver",
            ).result()
        except HostError as error:
            findings = [warn(f"not checked: {error}", "sudo " + scene.mpsd("doctor"))]
        yield from ((name, finding) for finding in findings)


def _collect(check: Check, scene: Scene) -> list[Finding]:
    return list(check.look(scene)) or [ok(check.when_quiet)]
