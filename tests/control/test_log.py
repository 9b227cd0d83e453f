import logging
import tracemalloc

import pytest

from mpsd.control.log import MAX_LOG_BYTES, LogFollower

PROBE = ["Accepting connection...", "NEW UI", "Cmd:get_server_list", "4G", "25.0", "UI closed"]


@pytest.fixture
def path(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return tmp_path / "control.log"


def append(path, *messages):
    with open(path, "a") as file:
        file.writelines(f"[2026-01-02 03:04:05.678 Control   812] {text}\n" for text in messages)


def test_only_new_lines_that_are_not_probes_are_relayed(path, caplog):
    append(path, "from an earlier run")
    follower = LogFollower("gpu", path)
    append(path, *PROBE, "Starting new server 9 for user 1000", *PROBE)
    follower.read()
    follower.read()
    assert caplog.messages == ["gpu: daemon log: Starting new server 9 for user 1000"]


def test_server_exits_are_counted_with_their_cause(path):
    follower = LogFollower("gpu", path)
    append(path, "Failed to start : no CUDA-capable device is detected")
    append(path, "Server encountered a fatal exception. Shutting down")
    append(path, "Server 9 exited with status 1", "Server 10 exited with status 0")
    assert follower.read()[:3] == (2, 1, "Failed to start : no CUDA-capable device is detected")


def test_half_a_line_waits_for_the_rest(path):
    follower = LogFollower("gpu", path)
    path.write_text("Server 9 exited")
    assert follower.read().server_exits == 0
    path.write_text("Server 9 exited with status 1\n")
    assert follower.read().server_exits == 1


def test_a_flood_is_cut_short_and_the_file_is_capped_in_place(path, caplog):
    follower = LogFollower("gpu", path)
    append(path, *["x" * 1000] * (MAX_LOG_BYTES // 1000 + 1), "the last word")
    inode = path.stat().st_ino
    follower.read()
    assert len(caplog.messages) == 21
    assert (path.stat().st_size, path.stat().st_ino) == (0, inode)
    assert path.with_name("control.log.1").read_text().endswith("the last word\n")
    append(path, "and on")
    assert follower.read().last_line == "and on"


def test_a_flood_of_short_lines_takes_little_memory(path):
    follower = LogFollower("gpu", path)
    append(path, *["flood"] * 50_000)
    tracemalloc.start()
    follower.read(relay=False)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


def test_a_link_in_place_of_the_log_is_not_followed(path, tmp_path):
    target = tmp_path / "target"
    target.write_bytes(b"x\n" * MAX_LOG_BYTES)
    follower = LogFollower("gpu", path)
    path.symlink_to(target)
    assert follower.read().last_line == ""
    assert target.stat().st_size == 2 * MAX_LOG_BYTES


@pytest.mark.parametrize(
    "line",
    [
        "Server failed to recevie command with status 806, assuming client {PID: 7, Context ID: 1} exit",  # noqa: E501
        "Server failed to receive command: error, assuming client {PID: 7, Context ID: 1} exit",
        "Volta MPS: Receive command failed, assuming client exit",
        "Volta MPS Server: Received new client request",
        "Client {PID: 7, Context ID: 1} exiting. Number of active client contexts is 0.",
        "Volta MPS: Client process disconnected",
    ],
)
def test_a_normal_exit_is_neither_relayed_nor_an_error(path, caplog, line):
    follower = LogFollower("gpu", path)
    append(path, line)
    news = follower.read()
    assert (caplog.messages, news.server_error, news.fault) == ([], "", False)
