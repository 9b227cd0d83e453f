"""The variables that steer a hand-started control daemon, and that mpsd does not follow."""

from collections.abc import Mapping, Sequence

from mpsd.config import hints
from mpsd.spec import DaemonSpec
from mpsd.text import printable

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_THREADS = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
_PIPE = "CUDA_MPS_PIPE_DIRECTORY"
_LOG = "CUDA_MPS_LOG_DIRECTORY"
_INSTEAD = {
    _VISIBLE: "to share only some GPUs, list them in `devices`",
    _THREADS: "set `activeThreadPercentage` in the config",
    "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "set `pinnedDeviceMemoryLimit` in the config",
    "CUDA_MPS_CLIENT_PRIORITY": "set `priority` in the config",
    _PIPE: "the pipes are under --root, and `mpsd exec` points a job at them",
    _LOG: "the logs are under --root, and mpsd copies their notable lines into its own",
}
_OFF_AT_ZERO = (
    "CUDA_MPS_CLIENT_PRIORITY",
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
        is_ours = name == _VISIBLE or (name.startswith("CUDA_MPS_") and value != "")
        if is_ours and not _agrees(name, value, daemons or (), root):
            instead = _INSTEAD.get(name, "it does not reach the daemon, so set it for the jobs")
            if name == _VISIBLE and not standalone:
                instead += " and pass --standalone"
            warnings.append(f"{printable(name)}={hints.quoted(value)} is ignored; {instead}")
    return warnings


def _agrees(name: str, value: str, daemons: Sequence[DaemonSpec], root: str | None) -> bool:
    if name in (_PIPE, _LOG):
        return root is not None and value.startswith(root.rstrip("/") + "/")
    if name == _THREADS:
        return {str(daemon.active_thread_percentage) for daemon in daemons} == {value}
    if name == _VISIBLE:
        words = [word.strip() for word in value.split(",")]
        shared = [_is_named(gpu.index, gpu.uuid, words) for d in daemons for gpu in d.gpus]
        return value == "all" or (bool(shared) and all(shared))
    return name in _OFF_AT_ZERO and value == "0"


def _is_named(index: int, uuid: str, words: Sequence[str]) -> bool:
    """CUDA takes an index, or the start of a UUID."""
    return any(
        word == str(index) if word.isdigit() else word and uuid.startswith(word) for word in words
    )
