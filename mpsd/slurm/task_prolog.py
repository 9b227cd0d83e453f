"""The task prolog, which runs as the job's user before each task. If it fails, only the task does.

Slurm reads its output: `export` and `unset` change a variable, `print` reaches the user, and the
rest is dropped.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from mpsd.admission import why_no_start
from mpsd.control.connect import why_unreachable
from mpsd.errors import HostError
from mpsd.nvidia import MEMORY_VARIABLE
from mpsd.root.waiting import await_status
from mpsd.shares import client_setup, fewer_threads
from mpsd.slurm.jobs import Job, SlurmState, is_mps_job, number
from mpsd.spec import must_queue
from mpsd.status import Status
from mpsd.text import SAID_BY, printable


def say(text: str) -> str:
    return f"print {SAID_BY}{printable(text)}"


def task_prolog(
    state: SlurmState, environment: Mapping[str, str], timeout_s: float
) -> Iterator[str]:
    """Its lines. Raises HostError rather than let an `mps` job's task run without MPS."""
    if not is_mps_job(environment):
        return
    job = state.job(number(environment, "SLURM_JOB_ID"))
    if job and job.refusal:
        raise HostError(job.refusal)
    if job is None:
        raise HostError("mpsd's prolog has not run for this job; tell the node's administrator")
    if (share := job.share) is None:
        return
    layout = state.layout(job.gpus[0])
    socket = layout.of(share.daemon or "").control_socket

    def obstacle(status: Status) -> str:
        return why_no_start(status, share) or why_unreachable(socket)

    status = await_status(layout, lambda now: now.pid is None or not obstacle(now), timeout_s)
    if reason := obstacle(status):
        raise HostError(f"GPU {share.index}: {reason}; tell the node's administrator")
    if environment.get("SLURM_LOCALID", "0") == "0":
        with suppress(OSError):  # no task fails for want of a notice
            yield from map(say, _queue(state, job, status))
    setup = client_setup(share, root=str(layout.root), driver_version=job.driver_version)
    # Slurm sets the thread variable for each step, which may take a part of its job's share.
    # A memory variable is merely inherited, perhaps from the job that submitted this one.
    env = setup.env | fewer_threads(environment, share)
    yield from (f"export {name}={value}" for name, value in env.items())
    if MEMORY_VARIABLE not in env:
        yield f"unset {MEMORY_VARIABLE}"


def _queue(state: SlurmState, job: Job, status: Status) -> Iterator[str]:
    (gpu,) = job.gpus
    multi_user = any(daemon.multi_user for daemon in status.daemons)
    is_ahead = partial(must_queue, job.uid, multi_user=multi_user)
    if others := [str(o.id) for o in state.sharers_of(gpu) if is_ahead({o.uid})]:
        yield (
            f"GPU {gpu} serves one user at a time, as it runs without multiUser (driver "
            f"{job.driver_version}); this job waits in its first CUDA call while another user's "
            f"job is using the GPU: {', '.join(others)}"
        )
