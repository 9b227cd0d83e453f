"""`mpsd compare`, from end to end. The workloads are stand-ins, so no figure is a GPU's."""

import json
import os
import signal
import sys
from xml.etree import ElementTree

import pytest

from integration.doubles.control import on
from integration.rig import DOUBLES, MPSD
from integration.waiting import eventually
from mpsd.gpu.model import ComputeMode

WORKLOAD = (sys.executable, "-IS", DOUBLES / "workload.py")
ONCE = ("--rounds=1", "--copies=1", "--threads=50")
real = on("550")


@real
def test_it_measures_each_setup_and_ends_with_a_config_that_plans(node):
    flags = ("--copies=1", "--threads=25,100", "--rounds=3", "--plot=plot.svg")
    neighbour = ("--neighbour=sh -c 'sleep 600; true'", "--neighbour-lead=0")
    done = node.mpsd("compare", *flags, *neighbour, "--", *WORKLOAD)
    assert done.returncode == 0, done
    rows = [line.split() for line in done.stdout.splitlines() if line.startswith("1 ")]
    assert [row[-1] for row in rows] == ["200", "25", "100"]
    assert "Best latency: 1 copy, MPS at 25 %, 8.00 times as good" in done.stdout
    firsts = [done.stderr.split(f"round {n} of 3: ")[1].partition("\n")[0] for n in (1, 2, 3)]
    assert len(set(firsts)) == 3
    assert "no copy was seen to use the GPU" in done.stderr
    assert (node.processes(), node.nvml.changing_calls()) == ([], [])
    assert len(ElementTree.parse(node.base / "plot.svg").findall(".//{*}g/{*}rect")) == 6

    node.configure(done.stdout[done.stdout.index("version: v1") :])
    planned = node.mpsd("plan", "--strict")
    assert (planned.returncode, " 25%" in planned.stdout) == (0, True)


@real
def test_json_has_each_copys_peak_memory(node):
    done = node.mpsd("compare", *ONCE, "--json", "--", *WORKLOAD, "memory")
    results = json.loads(done.stdout)["results"]
    assert [result["peak_memory_mib"]["most"] for result in results] == [300, 300]
    assert [result["setup"]["threads"] for result in results] == [None, 50]
    assert "warning" not in done.stderr


@real
def test_a_copy_that_fails_is_reported_and_the_other_setups_go_on(node):
    script = '[ "$MPSD_COPY" = 0 ] || { echo out of memory >&2; exit 3; }'
    done = node.mpsd("compare", *ONCE, "--copies=1,2", "--json", "--", "sh", "-c", script)
    failures = [result["failure"] for result in json.loads(done.stdout)["results"]]
    assert failures == ["", "", *["copy 1 exited with status 3: out of memory"] * 2]
    assert done.returncode == 1


@real
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("--timeout=100ms", "sleep", "600"), "had not ended after 0.1 s"),
        (("--neighbour=true", "sleep", "600"), "the neighbour ended before the copies"),
        (("--plot=none/plot.svg", "true"), "cannot write none/plot.svg"),
        (("--plot=config.yaml/plot.svg", "true"), "cannot write config.yaml/plot.svg"),
        (("--copies=48", "--neighbour=true", "true"), "49 processes, but MPS takes at most 48"),
        (("--copies=1,,2", "true"), "not a whole number"),
        (("no-such-program",), "cannot run 'no-such-program'"),
    ],
)
def test_what_cannot_work_is_said_before_the_rounds(node, words, cause):
    done = node.mpsd("compare", *words)
    assert done.returncode != 0
    assert cause in done.stderr and "round 1" not in done.stderr
    assert node.processes() == []


@real
def test_a_gpu_in_use_is_refused_unless_allowed_and_an_exclusive_one_always(node):
    node.nvml.add_process(0, os.getpid())
    refused = node.mpsd("compare", *ONCE, "true")
    assert (refused.returncode, "pass --allow-busy" in refused.stderr) == (1, True)
    allowed = node.mpsd("compare", *ONCE, "--allow-busy", "true")
    assert (allowed.returncode, "may have changed the results" in allowed.stderr) == (0, True)
    node.nvml.set_compute_mode(1, ComputeMode.EXCLUSIVE_PROCESS)
    exclusive = node.mpsd("compare", "true", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert "copies cannot take turns" in exclusive.stderr


def test_a_server_that_cannot_start_is_no_result(node, libcuda):
    node.add_library(libcuda)
    node.control.switch("servers-fail")
    done = node.mpsd("compare", *ONCE, "true")
    assert (done.returncode, done.stdout) == (1, "")
    assert "cuInit returned 805" in done.stderr


@real
@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing(node, signum):
    script = '[ -z "$CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" ] || { sleep 600 & touch began; wait; }'
    program = node.spawn(*MPSD, "compare", *ONCE, "--", "sh", "-c", script)
    eventually((node.base / "began").exists)
    assert program.stop(signum) in (130, -signal.SIGKILL)
    eventually(lambda: not node.processes())
    assert "Traceback" not in program.log


@real
def test_ctrl_c_reports_the_rounds_that_are_complete(node):
    # The sixth run is the first of round 3, after the warm-up.
    script = 'echo >>runs; [ "$(wc -l <runs)" -lt 6 ] || { touch began; sleep 600; }'
    program = node.spawn(*MPSD, "compare", *ONCE, "--rounds=5", "--json", "--", "sh", "-c", script)
    eventually((node.base / "began").exists)
    assert program.stop(signal.SIGINT) == 130
    report = json.loads(program.log[program.log.index("{\n") :])
    assert [result["rounds"] for result in report["results"]] == [2, 2]
    assert "interrupted after round 2 of 5" in report["warnings"]


@real
def test_on_a_slice_the_config_names_the_slices_resource(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    flags = ("--copies=2", "--threads=25", "--rounds=3", "--goal=latency")
    done = node.mpsd("compare", *flags, "--", *WORKLOAD)
    assert "Best latency" in done.stdout, done.stdout + done.stderr
    node.configure(done.stdout[done.stdout.index("version: v1") :])
    planned = node.mpsd("plan", "--strict", "--standalone")
    assert (planned.returncode, "nvidia.com/mig-3g.20gb" in planned.stdout) == (0, True), planned


# As torchrun starts its workers.
IN_OWN_SESSION = ("setsid", "--fork", "--wait")


@real
@pytest.mark.parametrize("killed", [False, True])
def test_a_worker_in_a_session_of_its_own_does_not_stay(node, killed):
    worker = "setsid sh -c 'touch began; exec sleep 600' & until [ -e began ]; do sleep 0.05; done"
    script = f"{worker}; wait" if killed else worker
    program = node.spawn(*MPSD, "compare", *ONCE, "--", "sh", "-c", script)
    if killed:
        eventually((node.base / "began").exists)
        program.kill()
        eventually(lambda: not node.processes())
    else:
        assert (program.finish(), node.processes()) == (0, [])


@real
def test_a_workers_memory_counts_for_its_copy(node):
    done = node.mpsd("compare", *ONCE, "--json", "--", *IN_OWN_SESSION, *WORKLOAD, "memory")
    peaks = [result["peak_memory_mib"] for result in json.loads(done.stdout)["results"]]
    assert [peak and peak["most"] for peak in peaks] == [300, 300]


@real
def test_a_fault_of_the_host_costs_its_setup_and_not_the_other_results(node):
    program = node.base / "once"
    program.write_text('#!/bin/sh\n[ ! -e warm ] || rm "$0"\ntouch warm\n')
    program.chmod(0o755)
    done = node.mpsd("compare", *ONCE, "--json", "./once")
    sliced, under_mps = json.loads(done.stdout)["results"]
    assert (done.returncode, sliced["rounds"]) == (1, 1)
    assert "cannot run './once'" in under_mps["failure"]


@real
def test_running_out_of_descriptors_is_a_failed_setup(node):
    flags = (*ONCE, "--copies=40", "--json")
    program = node.spawn("prlimit", "--nofile=64:64", *MPSD, "compare", *flags, "true")
    assert program.finish() == 1
    assert "Too many open files" in program.log and "Traceback" not in program.log


@real
def test_a_run_leaves_no_descriptor_of_the_reservations_open(node):
    script = "ls -l /proc/$PPID/fd | grep -c ' pid:' >> counts"
    assert node.mpsd("compare", *ONCE, "--", "sh", "-c", script).returncode == 0
    assert set((node.base / "counts").read_text().split()) == {"1"}
