"""mpsd's promises, to real CUDA jobs."""

import json
import os
import re
import signal

import pytest

from integration.gpu.rig import (
    BAD_ADDRESS,
    LIMIT_MIB,
    OWN_SHM,
    PATIENCE_S,
    TERMINATED,
    THREADS,
    config,
    limits,
)
from integration.waiting import alive, eventually, wait_gone
from mpsd.status import State

pytestmark = pytest.mark.gpu


def reload(node, threads, limit_mib):
    node.configure(config({"replicas": 4} | limits(threads, limit_mib)))
    done = node.mpsd("reload")
    assert done.returncode == 0, done.stdout + done.stderr


def check_lost(node, mpsd, jobs):
    """The status and the log name them, and mpsd has signalled none."""
    loss = node.wait_daemon(lambda daemon: daemon.last_loss).last_loss
    assert {client.pid for client in loss.clients} == {job.pid for job in jobs}
    node.wait_ready()
    for job in jobs:
        mpsd.wait_log(str(job.pid))
        assert job.alive


def test_the_commands_read_the_real_driver_and_find_nothing_wrong(node):
    node.serve()
    (daemon,) = json.loads(node.mpsd("plan", "--json").stdout)["daemons"]
    assert [gpu["uuid"] for gpu in daemon["gpus"]] == [node.gpu.uuid]
    assert "nvidia.com/mps.capable=true" in node.mpsd("labels").stdout
    checks = json.loads(node.mpsd("doctor", "--client", "--json").stdout)["checks"]
    assert {each["verdict"] for each in checks if each["check"] == "client"} == {"ok"}
    excused = {"pid-namespace"} | ({"shm"} if node.driver < 580 else set())  # not mpsd's doing
    assert not [c for c in checks if c["verdict"] == "fail" and c["check"] not in excused]


def test_two_clients_each_get_their_share_and_show_in_the_status(node, check_share, listed_mib):
    node.serve()
    jobs = [node.exec_job(), node.exec_job()]
    for job in jobs:
        check_share(job)
        assert LIMIT_MIB / 2 < job(f"allocate {2 * LIMIT_MIB}") <= LIMIT_MIB
    node.wait_clients(*jobs)
    used = {job.pid: [listed_mib(job)] for job in jobs}
    (daemon,) = json.loads(node.mpsd("status", "--json").stdout)["daemons"]
    assert {c["pid"]: [gpu["memory_mib"] for gpu in c["gpus"]] for c in daemon["clients"]} == used


def test_a_job_runs_through_reloads_and_a_crash_of_mpsd(node, check_share, tell):
    mpsd = node.serve()
    busy = node.exec_job().working("busy")
    before = node.wait_clients(busy)
    for share in ((50, 4500), (20, 1024)):  # 4500M reads back as 4G
        reload(node, *share)
        check_share(node.exec_job(), *share)
    mpsd.stop(signal.SIGKILL)
    node.serve()
    check_share(node.exec_job(), 20, 1024)
    assert (node.daemon_pid(), node.server()) == (before.pid, *before.servers)
    tell(f"two reloads and a crash of mpsd held a job up for {busy('rest')} ms at most")
    check_share(busy)


@pytest.mark.parametrize(
    ("setting", "value", "planned"),
    [
        ("active_thread_percentage {}", "80", f"{THREADS}.0"),
        ("device_pinned_mem_limit {} 0", "8192M", "2G"),
    ],
    ids=["threads", "memory"],
)
def test_a_live_servers_limit_is_read_back_and_restored(node, check_share, setting, value, planned):
    node.serve()
    old = node.exec_job().working("busy")
    setting = setting.format(node.server())
    assert node.ask(f"set_{setting} {value}", f"get_{setting}")[-1] != planned
    eventually(lambda: node.ask(f"get_{setting}") == [planned], "the planned limit")
    check_share(node.exec_job())
    old("rest")


def test_a_server_in_fault_is_replaced_while_its_clients_live_on(node, check_share):
    mpsd = node.serve()
    jobs = [node.exec_job().working(), node.exec_job().working(), node.exec_job().working("busy")]
    (server,) = node.wait_clients(*jobs).servers
    assert jobs[0].code("stray") == BAD_ADDRESS
    wait_gone(server)
    check_lost(node, mpsd, jobs)
    check_share(node.exec_job())


def test_a_fault_on_one_of_two_gpus_blocks_until_the_clients_leave(node, second_gpu, tell):
    node.configure(config(devices=(0, second_gpu.index)))
    node.serve()
    far = node.job(env={"CUDA_VISIBLE_DEVICES": second_gpu.uuid}).working("busy")
    culprit = node.job().working()
    (server,) = node.wait_clients(far, culprit).servers
    assert culprit.code("stray") == BAD_ADDRESS
    assert str(culprit.pid) in node.wait_daemon(State.BLOCKED).reason
    assert alive(server) and not node.status().ready
    tell(f"after a fault on one GPU, a job on the daemon's other GPU: {far.code('rest')}")
    far.leave()
    culprit.leave()
    node.wait_ready()
    node.exec_job()("work")


@pytest.mark.parametrize("victim", ["daemon", "server"])
def test_jobs_lost_to_a_kill_are_named_and_hold_up_no_repair(node, check_share, victim):
    mpsd = node.serve()
    jobs = [node.exec_job().working(), node.exec_job().working("busy")]
    before = node.wait_clients(*jobs)
    os.kill(before.pid if victim == "daemon" else before.servers[0], signal.SIGKILL)
    check_lost(node, mpsd, jobs)
    check_share(node.exec_job())
    assert jobs[1].code("rest", PATIENCE_S) != 0


def test_healthy_clients_leave_nothing_in_the_log(node):
    mpsd = node.serve()

    def come_and_go():
        job = node.exec_job().working()
        node.wait_clients(job)
        job.leave()
        return node.wait_clients()

    come_and_go()  # a server's start may be news
    logged = len(mpsd.log)
    come_and_go()
    daemon = come_and_go()
    assert "NEW CLIENT" in node.mps_log()
    assert not re.findall(r".*(?:CLIENT|[Cc]lient \{|recevie|worker thread).*", mpsd.log[logged:])
    assert (daemon.server_exits, daemon.degraded, daemon.last_loss) == (0, False, None)


@pytest.mark.root
def test_a_client_queued_behind_another_user_shows_until_it_runs(node):
    node.serve()
    first, second = node.job(uid=1001).working(), node.job(uid=1002).send("work")
    node.wait_daemon(lambda daemon: "queued-client" in daemon.hazards)
    first.leave()
    assert second.outcome() == 0
    daemon = node.wait_daemon(lambda daemon: "queued-client" not in daemon.hazards)
    assert daemon.last_loss is None  # the first user's server ended in good order


@pytest.mark.root
def test_with_multi_user_two_users_run_at_once(node, check_share):
    node.needs_driver(555)
    node.configure(config(multiUser=True))
    node.serve()
    jobs = [node.job(uid=1001), node.job(uid=1002)]
    for job in jobs:
        check_share(job)
    assert "queued-client" not in node.wait_clients(*jobs).hazards


def test_exec_with_another_shm_works_and_does_not_warn(node, namespaces, check_share):
    node.needs_driver(580)
    node.serve()
    check_share(job := node.exec_job(launcher=OWN_SHM))
    assert "/dev/shm" not in job.program.log


def test_a_stop_ends_a_jobs_gpu_work_and_not_its_process(node):
    mpsd = node.serve()
    job = node.exec_job().working("busy")
    before = node.wait_clients(job)
    assert node.mpsd("stop").returncode == 0
    assert mpsd.finish() == 0
    assert job.code("rest") == TERMINATED
    wait_gone(before.pid, *before.servers)
