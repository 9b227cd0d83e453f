"""What NVIDIA does not document, and nobody has seen yet. Each test prints its answer.

They assert only that the question was really put, and what mpsd cannot do without.
"""

import os
import signal

import pytest

from integration.gpu.rig import (
    BAD_ADDRESS,
    LIMIT_MIB,
    MEMORY_VARIABLE,
    OWN_PIDS,
    PATIENCE_S,
    happens,
)
from integration.waiting import alive, eventually, wait_stopped

pytestmark = pytest.mark.gpu


def fault(node):
    """A server in FAULT, the client that caused it, and a neighbour. Both live on."""
    node.needs_driver(550)
    node.bare_daemon()
    culprit, neighbour = node.job().working(), node.job().working("busy")
    server, logged = node.server(), set(node.mps_log().splitlines())
    assert culprit.code("stray") == BAD_ADDRESS
    eventually(lambda: node.ask(f"get_server_status {server}") == ["FAULT"], "FAULT")
    return server, culprit, neighbour, logged


def aftermath(node, server):
    code = node.job().code("work", PATIENCE_S)
    status = node.order(f"get_server_status {server}")
    return f"a new client: {code}; the server {'lives' if alive(server) else 'is gone'} ({status})"


def test_whether_the_log_names_the_cause_of_a_fault(node, tell):
    _, culprit, neighbour, logged = fault(node)
    neighbour.code("rest", PATIENCE_S)
    lines = [line for line in node.mps_log().splitlines() if line not in logged]
    named = [line for line in lines if str(culprit.pid) in line or str(neighbour.pid) in line]
    tell("\n".join([f"pid {culprit.pid} faults beside pid {neighbour.pid}; the log:", *named]))


@pytest.mark.parametrize(
    "way", ["terminate_client", "shutdown_server", "shutdown_server -f", "SIGTERM", "SIGKILL"]
)
def test_what_clears_a_fault_while_its_clients_live_on(node, way, tell):
    server, *jobs, _ = fault(node)
    command, _, flag = way.partition(" ")
    if command == "terminate_client":
        replies = [node.order(f"{command} {server} {job.pid}") for job in jobs]
    elif command == "shutdown_server":
        replies = [node.order(f"{command} {server} {flag}".strip())]
    else:
        replies = []
        os.kill(server, signal.Signals[way])
    happens(lambda: not alive(server))
    result = aftermath(node, server)
    tell(f"FAULT, then {way} {replies}: {result}; old clients alive: {[j.alive for j in jobs]}")


@pytest.mark.parametrize(
    ("victim", "name"),
    [
        ("client", "SIGTERM"),
        ("client", "SIGKILL"),
        ("server", "SIGKILL"),
        ("daemon", "SIGTERM"),
    ],
)
def test_what_a_neighbour_sees_when_another_process_ends(node, victim, name, tell):
    daemon = node.bare_daemon()
    client, neighbour = node.job().working("busy"), node.job().working("busy")
    server = node.server()
    pid = {"client": client.pid, "server": server, "daemon": daemon.pid}[victim]
    os.kill(pid, signal.Signals[name])
    ended = happens(lambda: not alive(pid))
    result = aftermath(node, server)  # first, so that the neighbour has had time to notice
    code = neighbour.code("rest", PATIENCE_S)
    tell(f"{name} of a busy {victim} (ended: {ended}): its neighbour: {code}; {result}")


def test_what_clients_see_while_the_daemon_is_frozen(node, tell):
    daemon = node.bare_daemon()
    busy = node.job().working("busy")
    daemon.send_signal(signal.SIGSTOP)
    wait_stopped(daemon.pid)
    new = node.job()
    codes = new.code("work", PATIENCE_S), busy.code("rest", PATIENCE_S)
    daemon.send_signal(signal.SIGCONT)
    tell(
        f"frozen daemon: a new client: {codes[0]}, and {new.outcome()} on thawing; busy: {codes[1]}"
    )


def test_whether_nvml_shows_a_client_that_has_shed_its_limit(node, listed_mib, tell):
    node.bare_daemon()
    job = node.job(env={MEMORY_VARIABLE: "1=1024M"})
    got_mib = job(f"allocate {2 * LIMIT_MIB}")
    tell(f"under a limit of {LIMIT_MIB} MiB a client got {got_mib}; NVML says {listed_mib(job)}")
    assert listed_mib(job) >= got_mib


def test_whether_a_daemon_that_limits_an_absent_gpu_still_limits_its_own(node, tell):
    node.bare_daemon()
    node.ask(f"set_default_device_pinned_mem_limit 1 {LIMIT_MIB}M")
    job = node.job()
    free = job.code("work") or f"{job('free')} MiB free"
    tell(f"with {LIMIT_MIB} MiB set for its GPU and for an absent one, a daemon's client: {free}")


def test_what_nvml_lists_from_another_pid_namespace(node, namespaces, tell):
    node.bare_daemon()
    node.job().working()
    tell(f"NVML lists {node.nvml_lists()}, and in a new PID namespace {node.nvml_lists(*OWN_PIDS)}")
