"""`run --warm-server`: ready also says that a server can start."""

import os
import signal

import pytest

from integration.waiting import eventually
from mpsd.host import procfs
from mpsd.status import State

WARM = ("--warm-server", os.getuid(), "--probe-interval", "0.05")


def test_ready_waits_for_the_server_and_the_first_client_finds_it_with_its_limits(node):
    node.control.switch("servers-slow")
    node.start(*WARM)
    eventually(lambda: node.daemon_log().count("INITIALIZING") > 3)
    assert (node.daemon().state, node.layout.ready.exists()) == (State.STARTING, False)
    node.control.switch("servers-slow", on=False)
    (server,) = node.wait_daemon().servers
    job = node.connect()
    assert (job.server, job.threads, job.memory_mib) == (server, 25, {0: 4096, 1: 4096})


@pytest.mark.root
def test_the_server_that_follows_a_dead_one_is_for_the_same_user(node, libcuda):
    node.add_library(libcuda)
    node.start("--warm-server", "1234")
    (first,) = node.wait_daemon().servers
    os.kill(first, signal.SIGKILL)
    (second,) = node.wait_daemon(lambda daemon: set(daemon.servers) - {first}).servers
    eventually(lambda: procfs.uid(second) == 1234)


def test_a_name_is_refused_with_the_way_to_its_number(node):
    done = node.mpsd("run", "--warm-server", "alice")
    assert (done.returncode, "id -u NAME" in done.stderr) == (2, True)
