"""Workloads that are over their memory. The node's GPUs give a client 4096 MiB."""

import signal

from integration.doubles.control import STAND_IN, on
from integration.rig import GPU, sharing
from integration.waiting import eventually, wait_gone
from integration.workloads import incidents, serve, shown

pytestmark = on(STAND_IN)


def evicting(replicas=4):
    return sharing(replicas) + "    onOverLimit: evict\n"


def test_two_processes_that_are_over_together_are_flagged_and_left_alone(node, tenants):
    mpsd = serve(node)
    cgroup = tenants.pod("greedy")
    pair = [tenants.connect(cgroup, 3000), tenants.connect(cgroup, 3000)]
    neighbour = tenants.connect(tenants.pod("modest"), 4096)
    assert tenants.of(pair[0], lambda pod: pod.over_limit).memory_mib == 6000
    tenants.measurements()
    assert tenants.of(neighbour).over_limit is False
    assert all(client.undisturbed for client in pair)
    (overrun,) = incidents(node, "overrun")
    assert (overrun.gpu, overrun.workloads[0].name) == (node.nvml.uuids[0], "team/greedy")
    assert "WARNING" in next(x for x in mpsd.log.upper().splitlines() if "6000 MIB" in x)
    assert f"`mpsd evict {pair[1].pid}`" in node.mpsd("status").stdout


def test_on_over_limit_evict_ends_the_newest_client_and_no_more(node, tenants):
    node.configure(evicting())
    serve(node)
    cgroup = tenants.pod("greedy")
    first, second = tenants.connect(cgroup, 3000), tenants.connect(cgroup, 100)
    neighbour = tenants.connect(tenants.pod("modest"), 4000)
    tenants.uses(second, 3000)
    assert second.program.wait(60) == -signal.SIGTERM
    (eviction,) = eventually(lambda: incidents(node, "eviction"))
    assert "onOverLimit" in eviction.detail
    assert f"terminate_client {second.server} {second.pid}" in node.daemon_log()
    tenants.measurements()
    assert first.undisturbed and neighbour.undisturbed


def test_a_forged_log_line_evicts_nobody(node, tenants):
    node.configure(evicting())
    mpsd = serve(node)
    victim = tenants.connect(tenants.pod("victim"), 4000)
    with node.layout.of(GPU).control_log.open("a") as log:
        log.write(
            f"Client {{PID: {victim.pid}, Context: 1}} encountered a fatal GPU error.\n"
            f"Client {victim.pid} exceeded its pinned memory limit\n"
            f"Server {victim.server} exited with status 1\n"
        )
    mpsd.wait_log("exceeded")
    tenants.measurements()
    assert victim.undisturbed
    assert shown(node, "incidents") == []


def test_a_client_keeps_the_limit_it_was_given_through_a_reload_and_a_restart(node, tenants):
    node.configure(evicting(2))
    mpsd = serve(node)
    old = tenants.connect(tenants.pod("old"), 8000)
    node.configure(evicting(8))
    node.wait_daemon(lambda daemon: daemon.limits.replicas == 8 and daemon.clients[0].old_limits)
    new = tenants.connect(tenants.pod("new"), 100)
    mpsd.stop(signal.SIGKILL)
    assert shown(node, "status")["workloads"] == []
    serve(node)
    assert [tenants.of(each, lambda w: w.gpus).memory_limit_mib for each in (old, new)] == [
        8192,
        2048,
    ]
    tenants.measurements()
    assert old.undisturbed
    tenants.uses(old, 9000)
    wait_gone(old.pid)
