"""`mpsd job` and `mpsd compare`, whose private daemons need no supervisor."""

import json
import sys

import pytest

from integration.gpu.rig import LIMIT_MIB, THREADS
from integration.rig import DOUBLES, MPSD

pytestmark = pytest.mark.gpu

LIMITS = (f"--threads={THREADS}", f"--memory={LIMIT_MIB}Mi")


def private_job(node, *flags, **env):
    return node.job_with({"CUDA_VISIBLE_DEVICES": "0", **env}, (*MPSD, "job", *flags, "--"))


def test_a_job_gets_the_limits_of_its_flags_and_leaves_no_server(node, check_share):
    check_share(job := private_job(node, *LIMITS))
    assert job.program.finish() == 0
    assert node.processes() == []


def test_a_job_without_flags_has_the_whole_gpu(node, multiprocessors):
    assert private_job(node)("multiprocessors") == multiprocessors


def test_a_rank_works_on_after_the_one_that_started_their_daemon(node, check_share):
    step = {"SLURM_JOB_ID": node.base.name, "SLURM_STEP_ID": "0"}
    first = private_job(node, *LIMITS, **step).working()
    second = private_job(node, *LIMITS, **step).working()
    first.leave()
    check_share(second)


def test_compare_runs_its_copies_time_sliced_and_then_under_mps(node, multiprocessors):
    """Each copy gives its count of multiprocessors as a timing."""
    script = 'echo multiprocessors | "$@" | sed "s/^ok/mpsd-ms/"'
    copy = ("sh", "-c", script, "sh", sys.executable, "-I", DOUBLES / "cuda_job.py")
    flags = ("--copies=2", f"--threads={THREADS}", "--rounds=1", "--json")
    done = node.mpsd("compare", *flags, "--", *copy, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert done.returncode == 0, done
    sliced, capped = (each["median_ms"]["median"] for each in json.loads(done.stdout)["results"])
    assert sliced == multiprocessors
    assert capped == pytest.approx(multiprocessors * THREADS / 100, abs=4)
    assert "no copy was seen to use the GPU" not in done.stderr
    assert node.processes() == []
