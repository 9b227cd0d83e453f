"""What `mpsd job` adds to a command's start, beside the wrapper that sites hand out."""

import time
from pathlib import Path

from benchmarks.node import Node

# As in sites' guides: start the daemon, sleep, run the command, and quit.
_WRAPPER = """
export CUDA_MPS_PIPE_DIRECTORY=$PWD/pipe CUDA_MPS_LOG_DIRECTORY=$PWD/log
nvidia-cuda-mps-control -d
sleep 1
"$@"
echo quit | nvidia-cuda-mps-control
"""
_CLOCK = ("date", "+%s.%N")


def job_start(bin_dir: Path) -> float:
    return _added_by(bin_dir, bin_dir / "mpsd", "job", "--clients=4", "--")


def wrapper_start(bin_dir: Path) -> float:
    return _added_by(bin_dir, "sh", "-ec", _WRAPPER, "wrapper")


def _added_by(bin_dir: Path, *prefix: str | Path) -> float:
    with Node(bin_dir) as node:
        return _until_running(node, *prefix) - _until_running(node)


def _until_running(node: Node, *prefix: str | Path) -> float:
    started_at = time.time()
    program = node.spawn(*prefix, *_CLOCK)
    assert program.finish() == 0, program.log
    return float(program.log) - started_at
