import socket
from contextlib import suppress

import pytest

from mpsd.errors import HostError
from mpsd.service import Snapshot
from mpsd.status import Phase, Status
from mpsd.systemd.notify import Systemd, watchdog_interval_s

READY = Status(ready=True, phase=Phase.RUNNING, reason="serving")


@pytest.fixture
def heard(tmp_path, monkeypatch):
    """The messages since the last call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    monkeypatch.delenv("WATCHDOG_USEC", raising=False)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind("notify")

        def drain():
            messages = []
            with suppress(BlockingIOError):
                while True:
                    messages.append(listener.recv(8192).decode())
            return messages

        yield drain


def test_each_change_is_sent_once_and_ready_only_when_true(heard):
    systemd = Systemd()
    down = READY._replace(ready=False, reason="down")
    for status in (down, READY, READY, down, READY, down._replace(phase=Phase.STOPPING)):
        systemd.update(Snapshot(status))
    assert heard() == [
        "STATUS=down",
        "READY=1\nSTATUS=serving",
        "STATUS=down",
        "STATUS=serving",
        "STOPPING=1\nSTATUS=down",
    ]


def test_a_reason_stays_one_line_of_text_in_any_script(heard):
    Systemd().update(Snapshot(Status(ready=False, reason="é → x\nREADY=1" + "€" * 5000)))
    (message,) = heard()
    assert message.startswith("STATUS=é → x\\nREADY=1€")
    assert len(message.encode()) < 4096


def test_an_unread_socket_never_blocks_and_ready_is_not_lost(heard):
    systemd = Systemd()
    with pytest.raises(HostError):
        for number in range(10_000):
            systemd.update(Snapshot(Status(ready=False, reason=str(number))))
    with pytest.raises(HostError):
        systemd.update(Snapshot(READY))
    heard()
    systemd.update(Snapshot(READY))
    assert heard() == ["READY=1\nSTATUS=serving"]


def test_the_watchdog_is_fed_on_every_call_if_it_is_ours(heard, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")
    systemd = Systemd()
    systemd.update(Snapshot(READY))
    systemd.update(Snapshot(READY))
    assert (heard()[1:], watchdog_interval_s()) == (["WATCHDOG=1"], 30)
    monkeypatch.setenv("WATCHDOG_PID", "0")
    assert watchdog_interval_s() is None
