"""What mpsd and its stand-ins take for granted about the driver, with no mpsd in between.

Each was seen on driver 580. A failure on another driver is a finding about that driver.
"""

import signal
from collections import Counter

import pytest

from integration.doubles.control import GET_THREADS
from integration.gpu.rig import (
    BAD_ADDRESS,
    CONTAINED,
    LIMIT_MIB,
    MEMORY_VARIABLE,
    NOT_READY,
    PATIENCE_S,
    RPC_FAILED,
    TERMINATED,
    THREADS,
    THREADS_VARIABLE,
    TOO_MANY_CLIENTS,
)
from integration.waiting import eventually, wait_gone

pytestmark = pytest.mark.gpu


def test_the_replies_about_a_live_server(node):
    node.needs_driver(550)
    node.bare_daemon(limit_mib=2500)
    jobs = [node.job().working(), node.job().working()]
    server = node.server()
    assert node.clients(server) == {job.pid for job in jobs}
    assert node.ask(
        f"get_server_status {server}",
        f"get_active_thread_percentage {server}",
        f"get_device_pinned_mem_limit {server} 0",
        "get_default_client_priority",
    ) == ["ACTIVE", f"{THREADS}.0", "2G", "0"]


def test_the_daemon_takes_one_front_end_at_a_time(node):
    node.bare_daemon()
    holder = node.hold_front_end()
    assert f"{THREADS}.0" not in node.order(GET_THREADS)
    holder.finish()
    assert node.ask(GET_THREADS) == [f"{THREADS}.0"]


def test_the_memory_limit_binds_and_shows_as_free_memory(node, check_share):
    node.bare_daemon()
    check_share(job := node.job())
    assert job("total") == pytest.approx(node.gpu.memory_mib, rel=0.1)
    assert LIMIT_MIB / 2 < job(f"allocate {2 * LIMIT_MIB}") <= LIMIT_MIB


def test_a_clients_variables_lower_its_limits_and_do_not_raise_them(node, check_share):
    node.bare_daemon(threads=50, limit_mib=4096)
    for device in ("0", node.gpu.uuid):
        less = {THREADS_VARIABLE: "20", MEMORY_VARIABLE: f"{device}=1024M"}
        check_share(node.job(env=less), 20, 1024)
    check_share(node.job(env={THREADS_VARIABLE: "100", MEMORY_VARIABLE: "0=8192M"}), 50, 4096)


@pytest.mark.parametrize("value", ["1=1024M", "0=1024M,1=1024M"])
def test_a_client_that_names_an_absent_gpu_sheds_its_memory_limit(node, value):
    node.bare_daemon()
    assert node.job(env={MEMORY_VARIABLE: value})(f"allocate {2 * LIMIT_MIB}") == 2 * LIMIT_MIB


def test_a_context_costs_memory_by_its_thread_share(node, tell):
    node.bare_daemon(threads=100)
    cost_mib = {
        threads: LIMIT_MIB - node.job(env={THREADS_VARIABLE: str(threads)}).working()("free")
        for threads in (2, 12, 50, 100)
    }
    tell(f"a context's MiB, by thread percentage: {cost_mib}")
    assert 0 < cost_mib[2] < cost_mib[50] < cost_mib[100]


def test_nvml_lists_clients_with_their_memory_and_again_beside_their_server(node, listed_mib):
    node.bare_daemon()
    job = node.job().working("allocate 1024")
    assert 1024 <= listed_mib(job) <= LIMIT_MIB
    assert {job.pid, node.server()} <= set(node.nvml_lists()["Compute"])


def test_a_client_needs_only_the_pipe_directory(node, namespaces, check_share):
    node.needs_driver(580)
    node.bare_daemon()
    check_share(node.job(*CONTAINED))


def test_a_bad_pointer_fails_every_client_until_the_last_has_left(node):
    node.needs_driver(550)
    node.bare_daemon()
    culprit, idle, busy = node.job().working(), node.job().working(), node.job().working("busy")
    status = f"get_server_status {node.server()}"
    assert culprit.code("stray") == BAD_ADDRESS
    eventually(lambda: node.ask(status) == ["FAULT"], "FAULT")
    assert [busy.code("rest"), idle.code("work")] == [BAD_ADDRESS] * 2

    culprit.leave()
    busy.leave()
    refused = node.job()
    assert refused.code("work") == NOT_READY
    refused.leave()
    idle.leave()
    eventually(lambda: node.ask(status) == ["ACTIVE"], "the end of the FAULT")
    node.job()("work")


def test_a_bad_pointer_spares_the_clients_of_another_daemon(node, tell):
    node.bare_daemon()
    node.bare_daemon(resource="nvidia.com/other")
    other = node.job(resource="nvidia.com/other").working("busy")
    assert node.job().code("stray") == BAD_ADDRESS
    tell(f"a fault under another daemon held a job up for {other('rest')} ms at most")


def test_a_server_exits_with_its_daemon_and_its_clients_fail_but_live_on(node, check_share):
    daemon = node.bare_daemon()
    idle, busy = node.job().working(), node.job().working("busy")
    server = node.server()
    daemon.stop(signal.SIGKILL)
    wait_gone(server)
    assert [busy.code("rest"), idle.code("work")] == [RPC_FAILED] * 2
    node.bare_daemon()
    check_share(node.job())
    assert idle.alive and busy.alive


def test_a_terminated_client_stays_listed_and_its_neighbour_works_on(node):
    node.bare_daemon()
    victim, neighbour = node.job().working("busy"), node.job().working("busy")
    server = node.server()
    assert node.order(f"terminate_client {server} {victim.pid}") == "0"
    assert victim.code("rest") == TERMINATED
    assert node.clients(server) == {victim.pid, neighbour.pid}
    victim.leave()
    eventually(lambda: node.clients(server) == {neighbour.pid}, "the list to lose it")
    neighbour("rest")


def test_one_client_past_the_limit_is_refused(node):
    most = 60 if node.driver >= 590 else 48
    node.bare_daemon(threads=2)
    jobs = [node.job().send("multiprocessors") for _ in range(most)]
    assert Counter(job.outcome() for job in jobs) == {0: most}
    assert node.job().code("multiprocessors") == TOO_MANY_CLIENTS


@pytest.mark.root
def test_a_second_user_waits_until_the_first_has_left(node):
    node.bare_daemon()
    first, second = node.job(uid=1001).working(), node.job(uid=1002)
    assert second.code("work", PATIENCE_S) == "hangs"
    first.leave()
    assert second.outcome() == 0


def test_limits_go_by_position_among_the_daemons_gpus(node, second_gpu):
    node.bare_daemon(second_gpu.uuid, node.gpu.uuid)
    assert node.job(env={"CUDA_VISIBLE_DEVICES": second_gpu.uuid})("free") <= LIMIT_MIB
    assert node.job()("free") > LIMIT_MIB
