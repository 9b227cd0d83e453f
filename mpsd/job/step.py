"""Telling which step of which launcher this process is a rank of."""

import os
from collections.abc import Iterator, Mapping, Sequence

from mpsd.host import procfs

# Any of these makes a rank. A batch script has none, and so counts as a command on its own.
_STEP = ("SLURM_STEP_ID", "SLURM_STEPID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
# Open MPI 4 gives each mpirun a random key, where its job's number has only 16 bits of its own.
_JOB = ("SLURM_JOB_ID", "OMPI_MCA_orte_precondition_transports")
_HYDRA = "MPI_LOCALRANKID"  # MPICH's launcher, which gives a job no name


def step_of(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The same for the ranks of one step on this node, and for no one else. Empty for no rank."""
    proxy = (_hydra_proxy(),) if _HYDRA in environment else ()
    if not (proxy or any(map(environment.get, _STEP))):
        return ()
    return (*(environment.get(name, "") for name in _STEP + _JOB), *proxy)


def misplaced_launcher(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[str]:
    """A warning, if the command is one that may start ranks where the daemon is not."""
    name = os.path.basename(command[0])
    if name in ("srun", "mpirun", "mpiexec") and environment.get("SLURM_JOB_NUM_NODES", "1") != "1":
        yield f"ranks on other nodes will run without MPS; write `{name} ... mpsd job -- COMMAND`"


def _hydra_proxy() -> str:
    """The nearest ancestor that is no rank: a wrapper script may stand in between."""
    pid = os.getppid()
    while (found := procfs.stat(pid)) and _HYDRA in procfs.environment(pid):
        pid = found.parent
    return f"{pid} {found and found.start_ticks}"
