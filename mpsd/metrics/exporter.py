"""The service for --metrics-file and --metrics-listen. Imported only when one is given."""

import errno
import os
import socket
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path

import anyio

from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.metrics import http, series
from mpsd.metrics.client_survey import follow_clients
from mpsd.metrics.http import Reply
from mpsd.service import Service, Snapshot
from mpsd.status import Status
from mpsd.text import printable
from mpsd.workloads.usage import Usage
from mpsd.workloads.watch import WorkloadWatch

REFRESH_S = 15.0  # of the heartbeat and of the clients' memory
STALLED_AFTER_S = 60.0  # without a call from the supervisor's loop
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class MetricsExporter(Service):
    """A file or a port that cannot be used is reported and tried again; supervision goes on."""

    def __init__(
        self,
        file: Path | None,
        address: tuple[str, int] | None,
        survey: Callable[[], Awaitable[Node]] | None = None,
        workloads: WorkloadWatch | None = None,
    ) -> None:
        self._workloads = workloads
        self._usage: tuple[Usage, dict[str, int]] = (Usage(), {})  # with the counts of incidents
        self._file, self._address, self._survey = file, address, survey
        self._status = Status(ready=False, reason="starting")
        self._node: Node | None = None
        self._survey_fault = ""
        self._announced_at = self._refreshed_at = time.monotonic()
        self._text: bytes | None = None
        self._written: bytes | None = None
        self._listener: socket.socket | None = None

    def update(self, snapshot: Snapshot) -> None:
        status = snapshot.status
        self._announced_at = time.monotonic()
        if status != self._status or self._announced_at >= self._refreshed_at + REFRESH_S:
            self._status, self._text, self._refreshed_at = status, None, self._announced_at
        if watch := self._workloads:
            usage = watch.usage._replace(measured_at=0.0), watch.incidents.counts
            if usage != self._usage:
                self._usage, self._text = usage, None
        if faults := list(filter(None, (self._write(), self._listen(), self._survey_fault))):
            raise HostError("; ".join(faults))

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            if survey := self._survey:
                tasks.start_soon(
                    follow_clients, survey, lambda: self._status, self._surveyed, REFRESH_S
                )
            if self._address:
                tasks.start_soon(self._serve)

    def _render(self) -> bytes:
        if self._text is None:
            heartbeat = time.time() - (time.monotonic() - self._announced_at)
            self._text = series.render(self._status, self._node, heartbeat, *self._usage)
        return self._text

    def _write(self) -> str:
        if self._file and (text := self._render()) is not self._written:
            try:
                series.write(self._file, text)
            except HostError as error:
                return str(error)
            self._written = text
        return ""

    def _listen(self) -> str:
        if self._address and self._listener is None:
            try:
                self._listener = http.listen(*self._address)
            except OSError as error:
                host, port = self._address
                fix = "change --metrics-listen"
                if error.errno == errno.EADDRINUSE:
                    fix = f"see who has it with `ss -ltnp sport = :{port}`, or {fix}"
                cause = os.strerror(error.errno) if error.errno else error
                return f"cannot listen on port {port} of {host}: {cause}; {fix}"
        return ""

    async def _serve(self) -> None:
        while self._listener is None:
            await anyio.sleep(0.1)
        routes = {b"/metrics": self._metrics, b"/readyz": self._readyz, b"/healthz": self._healthz}
        with self._listener:
            await http.serve(self._listener, routes)

    def _metrics(self) -> Reply:
        return Reply(HTTPStatus.OK, self._render(), _CONTENT_TYPE)

    def _readyz(self) -> Reply:
        if not self._status.ready:
            return _unavailable(f"not ready: {self._status.reason}")
        return self._healthz()

    def _healthz(self) -> Reply:
        silent_s = time.monotonic() - self._announced_at
        if silent_s > STALLED_AFTER_S:
            return _unavailable(f"the supervisor's loop has not run for {silent_s:.0f} s")
        return Reply(HTTPStatus.OK, b"ok\n")

    def _surveyed(self, node: Node | None, fault: str) -> None:
        self._node, self._survey_fault, self._text = node, fault, None


def _unavailable(reason: str) -> Reply:
    return Reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{printable(reason)}\n".encode())
