"""`mpsd status` and the metrics, against a running supervisor."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from integration.doubles.control import STAND_IN, fetched, on, on_real
from integration.doubles.nvml import FakeNvml
from integration.rig import DOUBLES, GPU, MPSD, Client, sharing
from integration.waiting import DEADLINE_S, eventually
from mpsd.status import State
from tests.metrics.scraped import samples, value

HOSTILE_NAME = 'a"\n\x1b[2J\\é'


@pytest.fixture
def metrics(node):
    """Has mpsd write its metrics to a file, and returns a reader of that."""
    path = node.base / "mpsd.prom"
    node.env["MPSD_METRICS_FILE"] = str(path)
    return lambda: eventually(path.exists) and path.read_bytes()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return reserved.getsockname()[1]


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE_S)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except OSError:
        return None
    finally:
        connection.close()


def status_json(node):
    return json.loads(node.mpsd("status", "--json").stdout)


def is_text(text):
    return all(line.isprintable() for line in text.split("\n"))


def cu_init(node):
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return int(node.mpsd("exec", "--", sys.executable, "-c", code).stdout)


def forge_server_failures(node, reason):
    """What a pod can have the daemon append to its log, through the FIFO in the pipe directory."""
    prefix = "[2026-01-01 00:00:00.000 Server 99] "
    lines = f"{prefix}Failed to start : {reason}\n{prefix}Server 99 exited with status 1\n"
    with node.layout.of(GPU).control_log.open("a") as file:
        file.write(lines * 6)


def test_it_exits_0_only_while_a_supervisor_vouches_for_ready(node):
    assert node.mpsd("status").returncode == 1
    mpsd = node.start()
    daemon = node.wait_ready().daemons[0]
    done = node.mpsd("status")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].split()[:3] == [GPU, "ready", str(daemon.pid)]
    mpsd.stop(signal.SIGKILL)
    done = node.mpsd("status")
    assert node.layout.ready.exists()
    assert (done.returncode, "still running, but not supervised" in done.stdout) == (1, True)
    assert node.mpsd("stop").returncode == 0


def test_without_a_supervisor_a_daemon_is_not_said_to_have_no_clients(node):
    mpsd = node.start()
    node.wait_ready()
    job = node.connect()
    mpsd.stop(signal.SIGKILL)
    text, report = node.mpsd("status").stdout, status_json(node)
    job.leave()
    node.mpsd("stop")
    (row,) = (line.split() for line in text.splitlines() if line.startswith(f"{GPU} "))
    assert row[-1] == "?"
    assert "jobs may be running" in report["clients_note"]


def test_it_stays_light_and_needs_no_front_end(node):
    node.start()
    node.wait_ready()
    node.hold_front_end()
    done = node.mpsd("status", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "json" in loaded
    assert not loaded & {"anyio", "yaml", "pynvml", "psutil", "subprocess", "prometheus_client"}


def test_watch_prints_each_change(node):
    node.start()
    node.wait_ready()
    watch = node.spawn(*MPSD, "status", "--watch", "--json")
    watch.wait_log('"active_thread_percentage": 25')
    node.configure(sharing(replicas=2))
    watch.wait_log('"active_thread_percentage": 50')
    assert watch.stop(signal.SIGINT) == 130
    assert all("ready" in json.loads(line) for line in watch.log.splitlines())


def test_a_client_is_described_and_its_name_stays_text(node, metrics):
    mpsd = node.start()
    node.wait_ready()
    (python := node.base / HOSTILE_NAME).symlink_to(os.path.realpath(sys.executable))
    argv = (python, "-IS", DOUBLES / "client.py", node.pipe_dir())
    job = Client(node.spawn(*argv, stdin=subprocess.PIPE))
    node.nvml.add_mps_client(1, job.pid, 512)
    node.wait_daemon(lambda daemon: daemon.clients)

    (client,) = status_json(node)["daemons"][0]["clients"]
    assert (client["pid"], client["uid"], client["command"]) == (job.pid, os.getuid(), HOSTILE_NAME)
    assert client["gpus"] == [{"index": 1, "uuid": node.nvml.uuids[1], "memory_mib": 512}]
    eventually(lambda: b"mpsd_client_memory_bytes{" in metrics())
    assert value(metrics(), "mpsd_client_memory_bytes", command='a"\\n\\x1b[2J\\é') == 512 << 20

    node.configure("")  # the reason for a drain names the client too
    node.wait_daemon(lambda daemon: daemon.state is State.DRAINING and "[2J" in daemon.reason)
    mpsd.wait_log("[2J")
    eventually(lambda: b"mpsd_resource_reason_info{" in metrics())
    for text in (node.mpsd("status").stdout, metrics().decode(), mpsd.log):
        assert is_text(text)
        assert 'a"\n' not in text


def test_a_hung_driver_costs_only_the_clients_memory(node):
    node.start()
    node.wait_ready()
    job = node.connect()
    node.wait_daemon(lambda daemon: daemon.clients)
    node.nvml.hang("nvmlInit")
    report = status_json(node)
    node.nvml.heal()
    assert report["ready"]
    assert report["daemons"][0]["clients"][0]["pid"] == job.pid
    assert "did not answer" in report["clients_note"]


def test_watch_does_not_keep_calling_a_hung_driver(node):
    node.start()
    node.wait_ready()
    node.connect()
    hung = FakeNvml.create(node.base / "hung")  # for the watcher alone
    hung.hang("nvmlInit")
    watch = node.spawn(*MPSD, "status", "--watch", "--json", env=hung.env)
    watch.wait_log("did not answer")
    watch.wait_log(f'"pid": {node.connect().pid},')
    assert len(hung.calls("nvmlInit")) == 1


@on_real
def test_a_server_that_cannot_start_withdraws_readiness(node, metrics):
    node.add_library(fetched("libcuda"))
    node.start()
    pid = node.wait_ready().daemons[0].pid
    assert cu_init(node) == 805
    node.wait_daemon(lambda daemon: daemon.state is State.BLOCKED and "Failed to" in daemon.reason)
    eventually(lambda: not node.layout.ready.exists())
    done = node.mpsd("status")
    assert (done.returncode, "cuInit returned 805" in done.stdout) == (1, True)
    eventually(lambda: value(metrics(), "mpsd_ready") == 0)
    assert value(metrics(), "mpsd_resource_state", state="blocked") == 1
    assert value(metrics(), "mpsd_resource_server_exits_total") > 0
    (reason,) = (s.labels["reason"] for s in samples(metrics()) if "reason" in s.labels)
    assert "cuInit returned 805" in reason
    assert node.daemon_pid() == pid  # a new daemon would not help


def test_readiness_returns_when_cuinit_passes(node, libcuda, metrics):
    node.add_library(libcuda)
    node.control.switch("servers-fail")
    node.start()
    pid = node.wait_ready().daemons[0].pid
    assert cu_init(node) == 805
    node.wait_daemon(State.BLOCKED)
    node.control.switch("servers-fail", on=False)
    assert node.wait_ready().daemons[0].pid == pid
    eventually(lambda: value(metrics(), "mpsd_ready") == 1)


@on(STAND_IN, "550")
def test_forged_log_lines_withdraw_nothing_and_stay_text(node, libcuda, metrics):
    if node.control.kind == STAND_IN:  # with the real one no libcuda is there to confirm them
        node.add_library(libcuda)
    mpsd = node.start()
    node.wait_ready()
    with node.layout.ready.open() as marker:
        forge_server_failures(node, '"}\x1b[2J\r\x9b')
        node.wait_daemon(lambda daemon: "[2J" in daemon.degraded_reason)
        assert node.mpsd("reload").returncode == 0
        assert os.fstat(marker.fileno()).st_nlink == 1  # it was never removed
    done = node.mpsd("status")
    assert done.returncode == 0
    eventually(lambda: b"[2J" in metrics())
    assert value(metrics(), "mpsd_ready") == 1
    for text in (done.stdout, node.mpsd("status", "--json").stdout, metrics().decode(), mpsd.log):
        assert "[2J" in text
        assert is_text(text)


def test_slow_and_malformed_requests_do_not_hold_up_a_repair(node, port):
    mpsd = node.start("--metrics-listen", f":{port}")
    pid = node.wait_ready().daemons[0].pid
    eventually(lambda: get(port, "/readyz") == 200)
    with ExitStack() as stack:
        for request in [
            b"",
            b"GET /metr",
            b"\0\xff\r\n\r\n",
            b"GET /metrics HTTP/1.0\r\n\r\n",
        ] * 25:
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(request)
        os.kill(pid, signal.SIGKILL)
        node.wait_daemon(lambda daemon: daemon.state is State.READY and daemon.pid != pid)
        assert get(port, "/healthz") == 200
    assert os.listdir(f"/proc/{mpsd.pid}/task") == [str(mpsd.pid)]


def test_a_port_in_use_costs_no_daemon(node, port):
    first = node.start("--on-term", "detach")
    pid = node.wait_ready().daemons[0].pid
    first.stop()
    with socket.create_server(("127.0.0.1", port)):
        second = node.start("--metrics-listen", str(port))
        second.wait_log(f"cannot listen on port {port}")
        assert node.wait_ready().daemons[0].pid == pid
        assert "Address already in use" in node.mpsd("status").stdout
    eventually(lambda: get(port, "/readyz") == 200)
    node.wait_status(lambda status: not status.notes)


def test_the_last_file_says_how_mpsd_ended(node, metrics):
    mpsd = node.start()
    node.wait_ready()
    mpsd.stop()
    assert (value(metrics(), "mpsd_ready"), value(metrics(), "mpsd_phase", phase="stopped")) == (
        0,
        1,
    )
    node.configure("")
    assert node.start().finish() == 0
    assert (value(metrics(), "mpsd_ready"), value(metrics(), "mpsd_phase", phase="idle")) == (1, 1)


def test_without_the_flags_no_metrics_code_is_loaded(node):
    mpsd = node.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    node.wait_ready()
    assert "anyio" in mpsd.log
    assert "prometheus_client" not in mpsd.log
    assert "h11" not in mpsd.log
