"""`mpsd evict`, against a running supervisor."""

import os
import signal
import socket

import pytest

from integration.doubles.control import STAND_IN, on
from integration.waiting import eventually
from integration.workloads import container_id, incidents
from mpsd.errors import HostError
from mpsd.host.child import ChildCall
from mpsd.workloads.orders import Order, send, socket_path

pytestmark = on(STAND_IN)

JOB = "/slurm/uid_1000/job_77/step_0"


@pytest.fixture
def neighbour(node, tenants):
    """It must not notice."""
    node.start()
    node.wait_ready()
    client = tenants.connect(tenants.pod("neighbour"), 100)
    yield client
    assert client.undisturbed


def test_each_way_to_name_a_target_ends_just_that(node, tenants, neighbour):
    main, side = tenants.pod("trainer"), tenants.pod("trainer", "side")
    first, second, third = (tenants.connect(cgroup) for cgroup in (main, main, side))
    docker, job = tenants.connect(f"/docker/{container_id('x')}"), tenants.connect(JOB)
    left = {first, second, third, docker, job}
    planned = node.mpsd("evict", "--pod", "team/trainer", "--dry-run").stdout
    assert f"would evict pid {third.pid} of pod team/trainer (side)\n" in planned
    for words, ended in (
        ([second.pid], {second}),
        (["--pod", "team/trainer"], {first, third}),
        (["--container", f"docker://{container_id('x')[:12]}"], {docker}),
        (["--job", "77"], {job}),
    ):
        assert all(client.undisturbed for client in left)
        done = node.mpsd("evict", *words)
        assert (done.returncode, done.stdout.count("then SIGTERM")) == (0, len(ended)), done.stderr
        for client in ended:
            assert client.program.poll() == -signal.SIGTERM
            assert f"terminate_client {client.server} {client.pid}" in node.daemon_log()
        left -= ended
    assert [each.workloads[0].kind for each in incidents(node, "eviction")] == [
        "pod", "pod", "container", "job",
    ]  # fmt: skip


def test_a_client_that_no_probe_has_seen_is_found_and_one_that_ignores_sigterm_killed(node):
    node.start("--probe-interval", "1h")
    node.wait_ready()
    ignored = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        client = node.connect()
    finally:
        signal.signal(signal.SIGTERM, ignored)
    assert "then SIGKILL" in node.mpsd("evict", client.pid).stdout
    assert (client.terminated, client.program.poll()) == (True, -signal.SIGKILL)


def test_it_refuses_whatever_is_not_a_client(node, neighbour):
    bystander = node.spawn("sleep", "600")
    for words in (
        [bystander.pid],
        [neighbour.server],
        ["--pod", "other/neighbour"],
        ["--job", "7"],
    ):
        done = node.mpsd("evict", *words)
        assert (done.returncode, "of this node's MPS daemons" in done.stderr) == (1, True)
    for words in ([], ["0"], ["--pod", "neighbour"], ["--container", ""], ["1", "--job", "7"]):
        assert node.mpsd("evict", *words).returncode == 2
    assert bystander.poll() is None
    assert "terminate_client" not in node.daemon_log()


def test_without_a_confirmation_no_signal_is_sent(node, neighbour):
    node.control.switch("clients-stay")
    done = node.mpsd("evict", neighbour.pid)
    assert done.returncode == 1
    assert "did not confirm" in done.stderr and "no signal was sent" in done.stderr
    assert not incidents(node, "eviction")


@pytest.mark.root
@pytest.mark.parametrize("mode", [None, 0o666], ids=["by the file", "by the credentials"])
def test_another_user_is_refused(node, neighbour, mode):
    def as_nobody():
        os.setuid(65534)
        raise HostError(send(node.layout, Order(neighbour.pid), 60).error)

    if mode:
        socket_path(node.layout).chmod(mode)
    with pytest.raises(HostError, match="only root and mpsd's own user"):
        ChildCall(as_nobody, what="", timeout_s=60, fix="").result()


def test_nonsense_and_a_deleted_socket_cost_nothing(node, neighbour):
    for line in (b"", b"[" * 4000, b'{"pid": "1"}\n', b"{}\n", b"\xff"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(socket_path(node.layout)))
            connection.sendall(line)
    socket_path(node.layout).unlink()
    eventually(lambda: node.mpsd("evict", neighbour.pid, "--dry-run").returncode == 0)


def test_without_a_supervisor_it_says_so(node):
    done = node.mpsd("evict", "1")
    assert (done.returncode, "no supervisor takes orders" in done.stderr) == (1, True)
