import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from mpsd.errors import HostError
from mpsd.nvidia import THREADS_VARIABLE
from mpsd.slurm.jobs import SlurmState, job_from
from mpsd.slurm.task_prolog import task_prolog

STOP = """
import pathlib, subprocess, sys
sys.path.insert(0, sys.argv[1])
from mpsd.slurm import jobs, supervisors
subprocess.run = lambda argv, **_: sys.exit(print(*argv))
supervisors.stop(jobs.SlurmState(pathlib.Path(sys.argv[2])), 0)
"""


@pytest.mark.parametrize("flags", [[], ["-I"]])
def test_the_mpsd_that_a_prolog_runs_is_as_isolated_as_the_prolog(tmp_path, flags):
    (tmp_path / "gpu0").mkdir()
    argv = [sys.executable, *flags, "-c", STOP, Path(__file__).parents[1], tmp_path]
    words = subprocess.check_output(argv, text=True).split()
    assert words[1 : words.index("stop")] == [*flags, "-m", "mpsd"]


@pytest.mark.parametrize("name", ["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "NEITHER"])
def test_the_prolog_script_skips_just_the_jobs_in_which_mpsd_finds_no_gpu(name):
    script = (Path(__file__).parents[1] / "deploy/slurm/prolog").read_text()
    guard = script[: script.index("\nset -a")]
    env = {"SLURM_JOB_ID": "7", "SLURM_JOB_UID": "1000", name: "1"}
    goes_on = subprocess.check_output(["/bin/sh", "-c", f"{guard}\necho on"], env=env)
    assert bool(goes_on) == bool(job_from(env).gpus)


@pytest.mark.parametrize("more", [{}, {THREADS_VARIABLE: "25"}])
def test_the_task_prolog_script_skips_just_the_gpu_tasks_that_mpsd_would(tmp_path, more):
    script = (Path(__file__).parents[1] / "deploy/slurm/task-prolog").read_text()
    guard = script[: script.index("\n\n")]
    env = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "0"} | more
    goes_on = subprocess.check_output(["/bin/sh", "-c", f"{guard}\necho on"], env=env)
    with pytest.raises(HostError, match="prolog has not run") if goes_on else nullcontext():
        assert not list(task_prolog(SlurmState(tmp_path), env, 0))
