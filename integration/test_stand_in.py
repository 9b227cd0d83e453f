"""The stand-in's servers and clients, which do what `make test-gpu` checks on a GPU."""

import os
import signal
from pathlib import Path

import pytest

from integration.waiting import alive, eventually, wait_gone
from mpsd.host import procfs


@pytest.fixture
def daemon(node):
    daemon = node.start_daemon()
    yield daemon
    for pid in procfs.session_members(daemon.pid):
        os.kill(pid, signal.SIGKILL)


def test_defaults_reach_the_next_server_and_its_own_limits_its_next_clients(node, daemon):
    node.ask("set_default_active_thread_percentage 25", "set_default_device_pinned_mem_limit 1 4G")
    first = node.connect()
    node.ask("set_default_active_thread_percentage 50")
    second = node.connect()
    node.ask(f"set_active_thread_percentage {first.server} 10")
    node.ask(f"set_device_pinned_mem_limit {first.server} 1 512M")
    third = node.connect()
    limits = [(client.threads, client.memory_mib) for client in (first, second, third)]
    assert limits == [(25, {1: 4096}), (25, {1: 4096}), (10, {1: 512})]
    assert procfs.runs_program(first.server, "nvidia-cuda-mps-server")


def test_clients_are_listed_until_they_exit_even_if_terminated(node, daemon):
    leaves, ended, stays = node.connect(), node.connect(), node.connect()
    leaves.leave()
    assert node.ask(f"terminate_client {ended.server} {ended.pid}") == ["0"]
    eventually(lambda: ended.terminated)
    assert node.ask(f"get_client_list {stays.server}") == [str(ended.pid), str(stays.pid)]
    ended.leave()
    assert node.ask(f"get_client_list {stays.server}") == [str(stays.pid)]
    assert stays.undisturbed


def test_a_server_exits_with_its_daemon_and_its_clients_live_on(node, daemon):
    client = node.connect()
    daemon.stop(signal.SIGKILL)
    wait_gone(client.server)
    client.program.wait_log("lost")
    assert alive(client.pid)


def test_a_bad_pointer_fails_every_client_until_the_last_has_exited(node, daemon):
    culprit, idle = node.connect(), node.connect()
    culprit.use_bad_pointer()
    idle.program.wait_log("\n700")
    culprit.leave()
    assert node.ask(f"get_server_status {idle.server}") == ["FAULT"]
    with pytest.raises(AssertionError, match="807"):
        node.connect()
    idle.leave()
    assert node.ask(f"get_server_status {idle.server}") == ["ACTIVE"]


def test_quit_waits_for_the_last_client(node, daemon):
    client = node.connect()
    env = node.control.environment(node.pipe_dir())
    quitting = node.spawn("sh", "-c", "echo quit | nvidia-cuda-mps-control", env=env)
    daemon.wait_log("Cmd:quit")
    assert client.undisturbed
    client.leave()
    assert (quitting.finish(), daemon.finish()) == (0, 0)
    wait_gone(client.server)


@pytest.mark.root
def test_another_user_gets_another_server(node, daemon):
    first = node.connect()
    first.leave()
    second = node.connect(uid=65534)
    assert not alive(first.server)
    assert "Uid:\t65534" in Path(f"/proc/{second.server}/status").read_text()
