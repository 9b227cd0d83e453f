"""Eviction, and the watch on memory, with real jobs."""

import signal

import pytest

from integration.gpu.rig import LIMIT_MIB, MEMORY_VARIABLE, config
from integration.waiting import DEADLINE_S, eventually
from integration.workloads import incidents
from mpsd.workloads.usage import read_usage

pytestmark = pytest.mark.gpu


def test_an_evicted_job_ends_and_its_busy_neighbour_works_on(node, tell):
    node.serve()
    victim, neighbour = node.job().working("busy"), node.job().working("busy")
    done = node.mpsd("evict", victim.pid)
    assert (done.returncode, victim.alive) == (0, False), done.stderr
    tell(f"{done.stdout.strip()}; its neighbour's longest kernel took {neighbour('rest')} ms")
    assert node.ask(f"get_server_status {node.server()}") != ["FAULT"]
    node.job().working()


def test_a_job_that_has_shed_its_limit_is_evicted_and_one_that_fills_its_own_is_not(node, tell):
    node.configure(config(onOverLimit="evict"))
    node.serve()
    full = node.job()
    got_mib = full(f"allocate {2 * LIMIT_MIB}")

    def measured():
        workloads = read_usage(node.layout).workloads
        return [each for each in workloads if (each.memory_mib or 0) >= got_mib]

    (workload,) = eventually(measured)
    tell(f"a job that has filled its {LIMIT_MIB} MiB is listed with {workload.memory_mib}")
    assert workload.over_limit is False
    shed = node.job(env={MEMORY_VARIABLE: "1=1024M"}).send(f"allocate {2 * LIMIT_MIB}")
    assert shed.program.wait(DEADLINE_S) in (-signal.SIGTERM, -signal.SIGKILL)
    eventually(lambda: incidents(node, "eviction"))
    full.working()
