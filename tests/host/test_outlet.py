import os
import socket
import tty

import pytest

from mpsd.host.outlet import BACKLOG_BYTES, Outlet


def terminal():
    reader, writer = os.openpty()
    tty.setraw(writer)
    return reader, writer


def journal():
    return [end.detach() for end in socket.socketpair()]


@pytest.mark.parametrize("width", [100, 9000])
@pytest.mark.parametrize("channel", [os.pipe, journal, terminal])
def test_a_stalled_reader_gets_whole_lines_the_newest_and_a_count_of_the_rest(channel, width):
    reader, writer = channel()
    outlet = Outlet(writer, lambda dropped: b"-%d\n" % dropped)
    total = 4 * BACKLOG_BYTES // width
    for number in range(total):
        outlet.write(b"%0*d\n" % (width, number))
    assert os.get_blocking(writer)  # others share that
    data = b""
    while not data.endswith(b"%0*d\n" % (width, total - 1)):
        outlet.flush()
        data += os.read(reader, 1 << 16)
    expected = 0
    for line in data.splitlines():
        assert line.startswith(b"-") or line == b"%0*d" % (width, expected)
        expected += int(line[1:]) if line.startswith(b"-") else 1
    assert expected == total
    # A terminal can find room with no reader: the kernel empties its first buffer in its own time.
    assert data.count(b"-") == 1 or (channel is terminal and b"-" in data)
    os.close(reader)
    os.close(writer)


def test_lines_wait_for_room_on_a_full_disk(tmp_path):
    with open("/dev/full", "wb") as full, open(tmp_path / "log", "wb") as file:
        outlet = Outlet(full.fileno(), lambda dropped: b"-%d\n" % dropped)
        for line in (b"one\n", b"two\n", b"last\n"):
            outlet.write(line)
        outlet.shed(0)
        assert not outlet.flush()
        os.dup2(file.fileno(), full.fileno())
        assert outlet.flush()
    assert (tmp_path / "log").read_text() == "-2\nlast\n"
