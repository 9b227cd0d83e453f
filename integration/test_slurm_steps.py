"""`mpsd slurm`, given the variables that Slurm gives it. integration/slurm has the real Slurm."""

import os
import signal
import time
from pathlib import Path

import pytest

from integration.doubles.control import GET_THREADS, on
from integration.waiting import alive, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status

real = on("550")
DEFAULT, EXCLUSIVE = ComputeMode.DEFAULT, ComputeMode.EXCLUSIVE_PROCESS


class Slurm:
    def __init__(self, node):
        self.node, self.state = node, node.base / "slurm"
        node.env["MPSD_STATE_DIR"] = str(self.state)

    def call(self, step, job, *flags, gpus="1", share=25, uid=1000):
        env = {"SLURM_JOB_ID": str(job), "SLURM_JOB_UID": str(uid), "SLURM_JOB_GPUS": gpus}
        env |= {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": str(share)} if share else {}
        return self.node.mpsd("slurm", step, *flags, env=env)

    def run(self, *arguments, **job):
        done = self.call(*arguments, **job)
        assert done.returncode == 0, done
        return done.stdout

    def variables(self, job, **more):
        lines = self.run("task-prolog", job, **more).splitlines()
        given = {name: value for name, value in self.node.env.items() if "CUDA_" in name}
        for verb, _, what in (line.partition(" ") for line in lines):
            name, _, given[name] = what.partition("=")
            if verb == "unset":
                del given[name]
        return given

    def status(self):
        return read_status(Layout(self.state / "gpu1"))


@pytest.fixture
def slurm(node):
    yield (slurm := Slurm(node))
    slurm.run("prolog", 99, gpus="0,1", share=None)


@real
def test_a_gpu_has_a_daemon_from_its_first_mps_job_to_its_last(node, slurm):
    slurm.run("prolog", 1)
    daemon, uuid = slurm.status().daemons[0].pid, node.nvml.uuids[1]
    slurm.run("prolog", 2, "--no-memory-limit", share=50)
    node.env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = f"{uuid}=1024M"  # of the submitting job
    given = slurm.variables(1)
    pipe_dir = Path(given.pop("CUDA_MPS_PIPE_DIRECTORY"))
    assert given == {
        "CUDA_VISIBLE_DEVICES": uuid,
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25",
        "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": f"{uuid}=4096M",
    }
    assert node.control.ask(pipe_dir, GET_THREADS) == ["100.0"]
    assert node.nvml.compute_modes() == [DEFAULT, EXCLUSIVE]
    for asked, got in ((10, "10"), (12.5, "12.5"), (100, "50")):
        given = slurm.variables(2, share=asked)
        assert given["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == got
        assert "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT" not in given
    slurm.run("epilog", 1)
    assert alive(daemon)
    slurm.run("epilog", 2, share=50)
    assert (node.processes(), node.nvml.compute_modes()) == ([], [DEFAULT, DEFAULT])


@real
def test_a_killed_supervisors_daemon_is_adopted_and_a_whole_gpu_job_clears_it(node, slurm):
    slurm.run("prolog", 1)
    before = slurm.status()
    os.kill(before.pid, signal.SIGKILL)
    wait_gone(before.pid)
    assert slurm.call("task-prolog", 1).returncode == 1
    slurm.run("prolog", 2)
    assert slurm.status().daemons[0].pid == before.daemons[0].pid
    slurm.run("prolog", 3, share=None)  # the others' epilogs never ran
    assert (node.processes(), node.nvml.compute_modes()) == ([], [DEFAULT, DEFAULT])
    assert slurm.variables(3) == {}  # whatever its user has exported


@pytest.mark.parametrize(
    ("control_kind", "flags", "waits"),
    [("550", (), True), ("555", (), False), ("555", ("--one-user",), True)],
)
def test_another_users_job_shares_or_is_told_why_it_waits(node, slurm, control_kind, flags, waits):
    node.nvml.load_driver(f"{control_kind}.58.02")
    slurm.run("prolog", 1, *flags)
    slurm.run("prolog", 2, *flags, uid=1001)
    assert slurm.status().daemons[0].limits.multi_user is not waits
    assert ("job is using the GPU: 1\n" in slurm.run("task-prolog", 2)) is waits


@real
def test_what_is_not_the_nodes_fault_fails_the_task_and_not_the_prolog(node, slurm):
    slurm.run("prolog", 1, gpus="0,1")
    stray = node.spawn("sleep", "600")
    node.nvml.add_process(1, stray.pid)
    slurm.run("prolog", 2)
    for job, cause in ((1, "spread over 2 GPUs"), (2, f"pid {stray.pid}")):
        done = slurm.call("task-prolog", job, "--timeout=0")
        assert done.returncode == 1
        assert done.stdout.startswith("print mpsd: not running the task: ") and cause in done.stdout
    stray.stop()
    assert "CUDA_MPS_PIPE_DIRECTORY" in slurm.variables(2)


@real
def test_the_nodes_fault_fails_the_prolog_and_the_epilog_clears_up(node, slurm):
    node.gate().crash("gpu")
    failed = slurm.call("prolog", 1, "--timeout=1")
    assert (failed.returncode, "GPU 1 has no MPS daemon" in failed.stderr) == (1, True)
    slurm.run("epilog", 1)
    assert (node.processes(), node.nvml.compute_modes()) == ([], [DEFAULT, DEFAULT])
    assert "compare gres.conf" in slurm.call("prolog", 2, gpus="5").stderr


@real
def test_a_task_waits_out_a_socket_that_is_not_there_yet(node, slurm):
    slurm.run("prolog", 1)
    (daemon,) = slurm.status().daemons
    os.kill(supervisor := slurm.status().pid, signal.SIGSTOP)  # so the status stays ready
    try:
        os.kill(daemon.pid, signal.SIGKILL)
        wait_gone(daemon.pid)
        began = time.monotonic()
        assert "cannot connect to" in slurm.call("task-prolog", 1, "--timeout=2").stdout
        assert time.monotonic() - began >= 2
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert "CUDA_MPS_PIPE_DIRECTORY" in slurm.variables(1)


def test_a_job_without_a_gpu_is_left_alone_as_the_scripts_leave_it(slurm):
    slurm.run("prolog", 1, gpus="")
    done = slurm.call("task-prolog", 1)
    assert (done.returncode, done.stdout) == (0, "")
