"""Starting and stopping a GPU's supervisor."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

from mpsd.config.model import WHOLE_GPU
from mpsd.errors import HostError
from mpsd.host.output import write_output
from mpsd.host.process import MPSD, Process
from mpsd.root.status_file import read_status
from mpsd.root.waiting import await_status, why_not_ready
from mpsd.slurm.jobs import SlurmState
from mpsd.spec import ALL_THREADS, MIN_REPLICAS
from mpsd.status import State, Status
from mpsd.systemd import manager
from mpsd.text import SAID_BY

# Out of slurmd's cgroup, so that a restart of slurmd leaves the jobs their daemon.
_OWN_CGROUP = ("systemd-run", "--quiet", "--scope", "--collect", "--description=MPS for Slurm")
# A user's process can cause either, so they fail that job's tasks and do not drain the node.
_HELD_UP = (State.WAITING, State.BLOCKED)


def config_for(uuid: str, *, multi_user: bool) -> str:
    """The daemon limits nothing, since each job has a share of its own size."""
    entry = {
        "name": WHOLE_GPU,
        "devices": [uuid],
        "replicas": MIN_REPLICAS,  # Slurm does the counting
        "activeThreadPercentage": ALL_THREADS,
        "pinnedDeviceMemoryLimit": "none",
    }
    mps = {"multiUser": multi_user, "resources": [entry]}
    return json.dumps({"version": "v1", "sharing": {"mps": mps}}, indent=2)


def ensure(state: SlurmState, gpu: int, config: str, program: Path, timeout_s: float) -> None:
    """Returns once the daemon is verified, or is waiting or blocked."""
    layout = state.layout(gpu)
    with ExitStack() as held:
        started = None
        if read_status(layout).pid is None:  # one that replaces a killed one adopts its daemon
            started = held.enter_context(_start(state, gpu, config, program))

        def is_final(status: Status) -> bool:
            return _is_sound(status) or bool(started and started.exited())

        status = await_status(layout, is_final, timeout_s)
    if not _is_sound(status):
        raise HostError(
            f"GPU {gpu} has no MPS daemon: {why_not_ready(status)}; {state.log(gpu)} has more"
        )


def was_started(state: SlurmState, gpu: int) -> bool:
    return state.layout(gpu).root.exists()


def stop(state: SlurmState, gpu: int) -> None:
    """Leaves the GPU without a daemon, and in the compute mode that it had."""
    if not was_started(state, gpu):
        return
    root = state.layout(gpu).root
    done = subprocess.run(
        [*MPSD, "stop", f"--root={root}"],  # it has a deadline of its own
        env=_environment(),
        cwd="/",
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix(SAID_BY)
        raise HostError(f"cannot free GPU {gpu} of MPS, by `mpsd stop --root {root}`: {cause}")
    shutil.rmtree(root)


def _is_sound(status: Status) -> bool:
    return status.ready or any(daemon.state in _HELD_UP for daemon in status.daemons)


def _start(state: SlurmState, gpu: int, config: str, program: Path) -> Process:
    root = state.layout(gpu).root
    write_output(config_file := root / "settings.yaml", config)
    flags = [f"--root={root}", f"--config-file={config_file}", "--standalone", "--no-watch"]
    prefix = _OWN_CGROUP if manager.is_running() else ()
    with open(state.log(gpu), "wb") as log:
        argv = [
            *prefix,
            *MPSD,
            "run",
            *flags,
            f"--control-binary={program}",
            "--selinux-label=off",
        ]
        return Process.spawn(argv, _environment(), output=log.fileno())


def _environment() -> dict[str, str]:
    """A supervisor outlives the job that it was started for."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "CUDA_"))}
