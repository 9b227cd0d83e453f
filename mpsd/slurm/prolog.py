"""The prolog and the epilog, which slurmd runs as root. If either fails, the node drains."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mpsd.config.reader import read_config
from mpsd.control.binary import find_binary
from mpsd.errors import HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host import files
from mpsd.nvidia import THREADS_VARIABLE
from mpsd.plan import make_plan
from mpsd.plan.limits import has_multi_user, part_of
from mpsd.shares import narrowed
from mpsd.slurm import supervisors
from mpsd.slurm.jobs import Job, SlurmState, is_mps_job, job_from, number
from mpsd.spec import ALL_THREADS, MIN_THREADS


class PrologOptions(NamedTuple):
    state: SlurmState
    timeout_s: float
    control_binary: Path | None
    one_user: bool
    limit_memory: bool


def prolog(options: PrologOptions, environment: Mapping[str, str]) -> None:
    job, state = job_from(environment), options.state
    with _alone(state):
        if not is_mps_job(environment):
            for gpu in job.gpus:
                # Slurm never gives a GPU as both, so these have ended without their epilog.
                with suppress(OSError):
                    for earlier in state.sharers_of(gpu):
                        state.forget(earlier.id)
                supervisors.stop(state, gpu)
        elif len(job.gpus) == 1:
            job = _with_share(job, number(environment, THREADS_VARIABLE), options)
        elif job.gpus:
            job = job._replace(
                refusal=f"its `mps` share is spread over {len(job.gpus)} GPUs, and a process can "
                "use only one daemon; ask for a share that fits on one GPU"
            )
        state.save(job)


def epilog(state: SlurmState, environment: Mapping[str, str]) -> None:
    job = job_from(environment)
    with _alone(state):
        state.forget(job.id)
        for gpu in job.gpus:
            if supervisors.was_started(state, gpu) and not state.sharers_of(gpu):
                supervisors.stop(state, gpu)


def _with_share(job: Job, percentage: int, options: PrologOptions) -> Job:
    (index,) = job.gpus
    node = call_driver(NvmlDriver().survey).result()
    gpu = next((gpu for gpu in node.gpus if gpu.index == index), None)
    if gpu is None:
        raise HostError(
            "; ".join(node.faults)
            or f"the driver has no GPU {index}; compare gres.conf with `nvidia-smi -L`"
        )
    multi_user = has_multi_user(gpu, node.driver_version) and not options.one_user
    config = supervisors.config_for(gpu.uuid, multi_user=multi_user)
    plan = make_plan(read_config(config.encode(), "gres.conf's mps"), [gpu], standalone=True)
    share = plan.offers[0].devices[0]
    if share.has_limits:
        percentage = min(max(percentage, MIN_THREADS), ALL_THREADS)
        total = gpu.memory_mib if options.limit_memory else None
        share = narrowed(share, percentage, part_of(total, percentage * 100) if total else None)
    program = find_binary(options.control_binary)
    supervisors.ensure(options.state, index, config, program, options.timeout_s)
    return job._replace(share=share, driver_version=node.driver_version)


@contextmanager
def _alone(state: SlurmState) -> Iterator[None]:
    """Jobs start and end at once. The wait is bounded, since all that a holder does is."""
    try:
        files.make_dirs(state.path)
        # Whoever can open the file can lock it, so only its owner may.
        with open(files.open_lock(state.path / "lock"), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise HostError(f"{error}; run this as root, with a --state-dir that has room") from None
