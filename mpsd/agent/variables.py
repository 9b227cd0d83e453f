"""The variables that steer a hand-started control daemon, and that mpsd does not follow."""

from collections.abc import Mapping, Sequence

from mpsd.config import hints
from mpsd.gpu import visible
from mpsd.nvidia import (
    LOG_VARIABLE,
    MEMORY_VARIABLE,
    MPS_PREFIX,
    PIPE_VARIABLE,
    PRIORITY_VARIABLE,
    THREADS_VARIABLE,
)
from mpsd.spec import DaemonSpec
from mpsd.text import printable

_INSTEAD = {
    visible.VARIABLE: "to share only some GPUs, list them in `devices`",
    THREADS_VARIABLE: "set `activeThreadPercentage` in the config",
    MEMORY_VARIABLE: "set `pinnedDeviceMemoryLimit` in the config",
    PRIORITY_VARIABLE: "set `priority` in the config",
    PIPE_VARIABLE: "the pipes are under --root, and `mpsd exec` points a job at them",
    LOG_VARIABLE: "the logs are under --root, and mpsd copies their notable lines into its own",
}
_OFF_AT_ZERO = (
    PRIORITY_VARIABLE,
    "CUDA_MPS_ENABLE_PER_CTX_DEVICE_MULTIPROCESSOR_PARTITIONING",
)


def ignored_variables(
    environment: Mapping[str, str],
    standalone: bool,
    daemons: Sequence[DaemonSpec] | None = None,
    root: str | None = None,
) -> list[str]:
    """A warning for each variable that asks for something else than mpsd will do.

    Given the planned `daemons` and the `root`, a variable that agrees with them draws none.
    NVIDIA_VISIBLE_DEVICES never does: the container runtime has applied it before mpsd starts.
    """
    if daemons is not None and not daemons:
        return []
    warnings = []
    for name, value in sorted(environment.items()):
        is_ours = name == visible.VARIABLE or (name.startswith(MPS_PREFIX) and value != "")
        if is_ours and not _agrees(name, value, daemons or (), root):
            instead = _INSTEAD.get(name, "it does not reach the daemon, so set it for the jobs")
            if name == visible.VARIABLE and not standalone:
                instead += " and pass --standalone"
            warnings.append(f"{printable(name)}={hints.quoted(value)} is ignored; {instead}")
    return warnings


def _agrees(name: str, value: str, daemons: Sequence[DaemonSpec], root: str | None) -> bool:
    if name in (PIPE_VARIABLE, LOG_VARIABLE):
        return root is not None and value.startswith(root.rstrip("/") + "/")
    if name == THREADS_VARIABLE:
        return {str(daemon.active_thread_percentage) for daemon in daemons} == {value}
    if name == PRIORITY_VARIABLE and daemons:
        return {daemon.priority.number for daemon in daemons} == {value}
    if name == visible.VARIABLE:
        shared = {gpu for daemon in daemons for gpu in daemon.gpus}
        seen = {
            gpu for word in visible.words_of({name: value}) for gpu in visible.named(word, shared)
        }
        return value == "all" or (bool(shared) and seen == shared)
    return name in _OFF_AT_ZERO and value == "0"
