import os
import socket
import threading
from contextlib import ExitStack, asynccontextmanager

import anyio
import pytest

from mpsd.errors import HostError
from mpsd.metrics import exporter as metrics_exporter
from mpsd.metrics import http as metrics_http
from mpsd.metrics.exporter import MetricsExporter
from mpsd.service import Snapshot
from mpsd.status import State
from tests.statuses import HOSTILE, node_with_client, status_with, with_client

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return reserved.getsockname()


async def no_survey():
    pytest.fail("an idle GPU was woken")


@asynccontextmanager
async def running(exporter):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(exporter.run)
        with anyio.fail_after(60):
            yield exporter
        tasks.cancel_scope.cancel()


@pytest.fixture
async def exporter(address):
    async with running(MetricsExporter(None, address, no_survey)) as exporter:
        exporter.update(Snapshot(status_with()))
        yield exporter


async def rest_of(connection):
    data = b""
    while True:
        await anyio.wait_readable(connection)
        try:
            chunk = connection.recv(65536)
        except ConnectionResetError:
            chunk = b""
        if not chunk:
            return data
        data += chunk


async def ask(address, request):
    with socket.create_connection(address) as connection:
        connection.sendall(request)
        head, _, body = (await rest_of(connection)).partition(b"\r\n\r\n")
    return int(head.split()[1]), body


async def get(address, path):
    return await ask(address, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())


async def test_the_three_paths_follow_the_status_and_need_no_thread(exporter, address):
    threads = threading.active_count()
    assert await get(address, "/readyz?verbose") == (200, b"ok\n")
    assert b"\nmpsd_ready 1.0\n" in (await get(address, "/metrics"))[1]
    exporter.update(Snapshot(status_with(state=State.BLOCKED, reason=HOSTILE)))
    code, body = await get(address, "/readyz")
    assert code == 503
    assert body.startswith(b'not ready: a"b')
    assert body.decode().removesuffix("\n").isprintable()
    assert b"\nmpsd_ready 0.0\n" in (await get(address, "/metrics"))[1]
    assert await get(address, "/healthz") == (200, b"ok\n")
    assert threading.active_count() == threads


async def test_a_stalled_supervisor_is_neither_healthy_nor_ready(exporter, address, monkeypatch):
    monkeypatch.setattr(metrics_exporter, "STALLED_AFTER_S", 0)
    assert (await get(address, "/healthz"))[0] == 503
    assert (await get(address, "/readyz"))[0] == 503


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        (b"GET /other HTTP/1.0\r\n\r\n", 404),
        (b"POST /metrics HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n", 405),
        (b"\x16\x03\x01\x02\x00\x01", 400),  # TLS
        (b"GET /metrics HTTP/1.1\r\n\r\n", 400),
        (b"GET /\xff\x1b HTTP/1.0\r\n\r\n", 400),
        (b"GET /metrics HTTP/1.0\r\nX: " + b"a" * 20000, 431),
    ],
    ids=lambda value: repr(value)[:30],
)
async def test_a_bad_request_is_refused_and_the_next_served(exporter, address, request_, code):
    assert (await ask(address, request_))[0] == code
    assert (await get(address, "/healthz"))[0] == 200


async def test_head_has_no_body(exporter, address):
    assert await ask(address, b"HEAD /metrics HTTP/1.0\r\n\r\n") == (200, b"")


async def test_a_slow_request_is_dropped_at_its_deadline(exporter, address, monkeypatch):
    monkeypatch.setattr(metrics_http, "DEADLINE_S", 0.05)
    with socket.create_connection(address) as slow:
        slow.sendall(b"GET /metr")
        assert await rest_of(slow) == b""


async def test_idle_connections_cannot_keep_a_probe_out(exporter, address, monkeypatch):
    monkeypatch.setattr(metrics_http, "DEADLINE_S", 3600)
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(address))
            for _ in range(2 * metrics_http.MAX_CONNECTIONS)
        ]
        assert (await get(address, "/healthz"))[0] == 200
        for dropped in idle[: metrics_http.MAX_CONNECTIONS]:
            assert await rest_of(dropped) == b""


async def test_a_port_in_use_is_named_and_taken_once_free(address, tmp_path):
    file = tmp_path / "mpsd.prom"
    async with running(MetricsExporter(file, address, no_survey)) as exporter:
        with (
            socket.create_server(address),
            pytest.raises(HostError, match=f"port {address[1]} .* in use.*--metrics-listen"),
        ):
            exporter.update(Snapshot(status_with()))
        assert "mpsd_ready 1.0" in file.read_text()
        exporter.update(Snapshot(status_with()))
        assert (await get(address, "/readyz"))[0] == 200


def test_the_file_is_written_on_a_change_and_for_the_heartbeat(tmp_path, monkeypatch):
    file = tmp_path / "textfile/mpsd.prom"
    exporter = MetricsExporter(file, None, no_survey)
    monkeypatch.setattr(metrics_exporter, "REFRESH_S", 3600)
    exporter.update(Snapshot(status_with()))
    first = file.read_text()
    exporter.update(Snapshot(status_with()))
    assert file.read_text() == first
    monkeypatch.setattr(metrics_exporter, "REFRESH_S", 0)
    exporter.update(Snapshot(status_with()))
    (change,) = set(file.read_text().splitlines()) - set(first.splitlines())
    assert change.startswith("mpsd_heartbeat_timestamp_seconds")
    assert os.listdir(file.parent) == ["mpsd.prom"]


def test_a_failed_write_is_named_and_tried_again(tmp_path):
    file = tmp_path / "mpsd.prom"
    file.mkdir()
    exporter = MetricsExporter(file, None, no_survey)
    with pytest.raises(HostError, match=r"cannot write .*mpsd\.prom.*--metrics-file"):
        exporter.update(Snapshot(status_with()))
    file.rmdir()
    exporter.update(Snapshot(status_with()))
    assert "mpsd_ready 1.0" in file.read_text()


async def test_client_memory_comes_from_a_survey(address):
    async def survey():
        return node_with_client(os.getpid())

    async with running(MetricsExporter(None, address, survey)) as exporter:
        exporter.update(Snapshot(with_client(os.getpid())))
        while b"mpsd_client_memory_bytes{" not in (await get(address, "/metrics"))[1]:
            await anyio.sleep(0.01)
        exporter.update(Snapshot(status_with()))
        assert b"mpsd_client_memory_bytes{" not in (await get(address, "/metrics"))[1]


async def test_a_failed_survey_is_named_and_costs_no_other_metric(address):
    failed = anyio.Event()

    async def survey():
        failed.set()
        raise HostError("NVML did not answer")

    async with running(MetricsExporter(None, address, survey)) as exporter:
        exporter.update(Snapshot(with_client(os.getpid())))
        await failed.wait()
        with pytest.raises(HostError, match="client memory is unknown: NVML did not answer"):
            exporter.update(Snapshot(with_client(os.getpid())))
        assert b"mpsd_resource_clients{" in (await get(address, "/metrics"))[1]
