import subprocess
import sys
from pathlib import Path

import pytest

from mpsd.slurm.jobs import job_from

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
