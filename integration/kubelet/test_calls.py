"""Calls on a kubelet that is going down."""

import asyncio
import socket

import pytest

from mpsd.errors import HostError
from mpsd.kubelet import api

SETTINGS = bytes.fromhex("000000 04 00 00000000")
GOAWAY = bytes.fromhex("000008 07 00 00000000 00000000 00000000")


@pytest.mark.parametrize("last_words", [b"", SETTINGS + GOAWAY, b"not HTTP/2 at all"])
def test_a_connection_that_ends_at_once_is_a_failed_call(tmp_path, monkeypatch, last_words):
    ours, theirs = socket.socketpair()
    theirs.sendall(last_words)  # there before the first request, which a real server only may be
    theirs.shutdown(socket.SHUT_WR)

    async def call():
        loop = asyncio.get_running_loop()
        connect = loop.create_unix_connection

        async def connect_late(factory, *_, **__):
            transport, protocol = await connect(factory, sock=ours)
            while not transport.is_closing():
                await asyncio.sleep(0)
            return transport, protocol

        monkeypatch.setattr(loop, "create_unix_connection", connect_late)
        with pytest.raises(HostError, match="List failed"):
            await api.LIST_PODS.call(tmp_path / "kubelet.sock", 5)

    with ours, theirs:
        asyncio.run(call())
