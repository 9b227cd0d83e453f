"""A small HTTP server that runs in the supervisor's own event loop, with no thread.

A connection gets one request, a deadline and a size limit. When too many are open the oldest is
dropped, not the newest refused: idle connections must not be able to fail a liveness probe.
"""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import anyio
import h11

DEADLINE_S = 5.0
MAX_CONNECTIONS = 32
MAX_REQUEST_BYTES = 16384
_ACCEPT_PAUSE_S = 0.002  # caps the work that a flood of connections can cause
_ERROR_PAUSE_S = 0.1


class Reply(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Routes = Mapping[bytes, Callable[[], Reply]]


def listen(host: str, port: int) -> socket.socket:
    """`host` is an address: looking up a name could block."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    listener.setblocking(False)
    return listener


async def serve(listener: socket.socket, routes: Routes) -> None:
    """Answer until cancelled."""
    deadlines: list[anyio.CancelScope] = []  # oldest first

    async def attend(connection: socket.socket, deadline: anyio.CancelScope) -> None:
        with connection, deadline, suppress(OSError):
            connection.setblocking(False)
            await _exchange(connection, routes)
        deadlines.remove(deadline)

    async with anyio.create_task_group() as tasks:
        while True:
            await anyio.wait_readable(listener)
            try:
                connection, _ = listener.accept()
            except OSError:  # the peer has left, or descriptors have run out
                await anyio.sleep(_ERROR_PAUSE_S)
                continue
            deadlines.append(anyio.CancelScope(deadline=anyio.current_time() + DEADLINE_S))
            for oldest in deadlines[:-MAX_CONNECTIONS]:
                oldest.cancel()
            tasks.start_soon(attend, connection, deadlines[-1])
            await anyio.sleep(_ACCEPT_PAUSE_S)


async def _exchange(connection: socket.socket, routes: Routes) -> None:
    http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_REQUEST_BYTES)
    method = b"GET"
    try:
        while (request := http.next_event()) is h11.NEED_DATA:
            await anyio.wait_readable(connection)
            http.receive_data(connection.recv(4096))
        if not isinstance(request, h11.Request):
            return  # closed without a word, as a TCP health check does
        method, reply = request.method, _route(request, routes)
    except h11.RemoteProtocolError as error:
        reply = _refusal(HTTPStatus(error.error_status_hint))
    headers = [
        ("Content-Type", reply.content_type),
        ("Content-Length", str(len(reply.body))),
        ("Allow", "GET, HEAD"),
        ("Connection", "close"),
    ]
    response = h11.Response(status_code=reply.status, reason=reply.status.phrase, headers=headers)
    unsent = memoryview(http.send(response) + (b"" if method == b"HEAD" else reply.body))
    while unsent:
        await anyio.wait_writable(connection)
        unsent = unsent[connection.send(unsent) :]


def _route(request: h11.Request, routes: Routes) -> Reply:
    answer = routes.get(request.target.partition(b"?")[0])
    if answer is None:
        return _refusal(HTTPStatus.NOT_FOUND, "; try " + b", ".join(routes).decode())
    if request.method not in (b"GET", b"HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
    return answer()


def _refusal(status: HTTPStatus, hint: str = "") -> Reply:
    return Reply(status, f"{status.phrase}{hint}\n".encode())
