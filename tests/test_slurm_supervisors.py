import subprocess
import sys
from pathlib import Path

import pytest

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
