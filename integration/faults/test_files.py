"""Faults of the files under the root."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from integration.doubles.control import on_real
from integration.faults.scene import ORIGINAL_MODES, TRAIN, config
from integration.waiting import alive, eventually
from mpsd.host import files
from mpsd.status import State

DAEMON_FILES = ("control", "control_privileged", "control_lock", "log")
PID_FILE = "nvidia-cuda-mps-control.pid"
FULL, READ_ONLY = os.strerror(errno.ENOSPC), os.strerror(errno.EROFS)
HOLD_LOCK = (
    "import fcntl, sys; fcntl.lockf(file := open(sys.argv[1], 'w'), fcntl.LOCK_EX); "
    "print('locked', flush=True); sys.stdin.read()"
)


def delete(directory):
    """At one stroke, so that mpsd cannot write into it half way."""
    shutil.rmtree(directory.rename(directory.with_name("deleted")))


@on_real
def test_a_deleted_pipe_directory_is_made_again(scene, node):
    pid = scene.start()
    del scene.pipe_dirs[TRAIN]
    delete(node.pipe_dir(TRAIN))
    scene.converge(other_than=pid)
    assert not alive(pid)


@on_real
def test_a_deleted_socket_is_noticed_though_the_daemon_still_answers_root(scene, node):
    pid = scene.start()
    (node.pipe_dir(TRAIN) / "control").unlink()
    scene.converge(other_than=pid)
    assert (node.pipe_dir(TRAIN) / "control").is_socket()
    assert not alive(pid)


def test_a_deleted_root_is_made_again(scene, node):
    pid, other = scene.start(), scene.bystander
    scene.pipe_dirs, scene.bystander = {}, None
    delete(node.root)
    eventually(lambda: not alive(pid) and not alive(other))
    scene.converge()
    assert node.mpsd("run").returncode == 1  # it has its instance lock again


@pytest.mark.parametrize("name", [".ready", f"{TRAIN}/.started", ".mpsd/status.json"])
def test_a_deleted_marker_comes_back(scene, node, name):
    pid = scene.start()
    (node.root / name).unlink()
    eventually((node.root / name).exists)
    assert scene.converge() == pid


@on_real
def test_stale_sockets_and_markers_are_not_believed(scene, node):
    node.start_daemon(TRAIN).stop(signal.SIGKILL)
    forgotten = node.layout.of("nvidia.com/forgotten").started
    files.make_dirs(forgotten.parent)
    for marker in (node.layout.ready, node.layout.of(TRAIN).started, forgotten):
        marker.touch()
    assert node.mpsd("wait", "--timeout", "0.2").returncode == 1
    gate = node.gate()
    gate.hold(TRAIN)
    scene.launch()
    eventually(lambda: gate.starts(TRAIN))
    assert not node.layout.ready.exists()
    assert not node.layout.of(TRAIN).started.exists()
    gate.hold(TRAIN, on=False)
    scene.converge()
    assert not forgotten.exists()


@on_real
@pytest.mark.parametrize("when", ["before the start", "before a restart"])
def test_links_planted_at_the_daemons_file_names_are_not_followed(scene, node, when):
    secret, absent = node.base / "secret", node.base / "absent"
    secret.write_text("untouched")
    secret.chmod(0o600)
    pid = None
    if when == "before a restart":
        pid = scene.start("--probe-interval", "1h")
    files.make_dirs(node.pipe_dir(TRAIN))
    for name in (*DAEMON_FILES, PID_FILE):
        (node.pipe_dir(TRAIN) / name).unlink(missing_ok=True)
        (node.pipe_dir(TRAIN) / name).symlink_to(absent if name == "control_lock" else secret)
    if pid:
        os.kill(pid, signal.SIGKILL)
    else:
        scene.launch()
    scene.converge(other_than=pid)
    assert (secret.read_text(), secret.stat().st_mode & 0o777) == ("untouched", 0o600)
    assert not absent.exists()


def test_directories_and_fifos_at_the_daemons_file_names_do_not_stop_it(scene, node):
    for name in ("control", "log", PID_FILE):
        files.make_dirs(node.pipe_dir(TRAIN) / name / "inner")
    os.mkfifo(node.pipe_dir(TRAIN) / "control_lock")
    scene.start()


def test_another_socket_in_place_of_the_daemons_is_not_taken_for_it(scene, node):
    pid = scene.start()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        other.bind(str(node.base / "other"))
        other.listen()
        (node.base / "other").replace(node.pipe_dir(TRAIN) / "control")
        scene.converge(other_than=pid)


def test_a_stranger_that_only_holds_the_lock_is_neither_signalled_nor_waited_for(scene, node):
    files.make_dirs(node.pipe_dir(TRAIN))
    lock = node.layout.of(TRAIN).control_lock
    stranger = node.spawn(sys.executable, "-c", HOLD_LOCK, lock, stdin=subprocess.PIPE)
    stranger.wait_log("locked")
    assert scene.start() != stranger.pid
    scene.stop()
    assert stranger.poll() is None


@on_real
@pytest.mark.root
def test_another_users_daemon_is_waited_for_and_never_signalled(scene, node):
    files.make_dirs(node.pipe_dir(TRAIN))
    node.pipe_dir(TRAIN).chmod(0o777)
    env = node.control.environment(node.pipe_dir(TRAIN))
    stranger = node.spawn(shutil.copy(node.control.path, node.base), "-f", env=env, user=65534)
    node.ask(resource=TRAIN)
    scene.launch()
    scene.down(State.WAITING, f"pid {stranger.pid}")
    scene.stop()
    scene.launch()
    scene.down(State.WAITING, f"pid {stranger.pid}")
    assert node.limits(TRAIN) == ["100.0"]
    assert stranger.stop() == -signal.SIGTERM
    scene.converge()


@pytest.fixture
def filler(node, mount):
    """A file for `fill`, under a root that is a small file system of its own."""
    node.root.mkdir()
    mount("-t", "tmpfs", "-o", "size=2m,mode=755", "tmpfs", node.root)
    return node.root / "filler"


def fill(filler):
    with pytest.raises(OSError, match=FULL):
        filler.write_bytes(bytes(4 << 20))


def test_a_root_that_is_full_at_start_is_named_and_tried_again(filler, scene, node):
    fill(filler)
    scene.launch().wait_log(FULL)
    assert not node.layout.ready.exists()
    assert node.nvml.compute_modes() == ORIGINAL_MODES  # they could not be put on record
    filler.unlink()
    scene.converge()


def test_a_root_that_fills_up_stops_neither_a_repair_nor_a_reload(filler, scene, node):
    pid = scene.start()
    fill(filler)
    os.kill(pid, signal.SIGKILL)
    scene.mpsd.wait_log(FULL)
    node.configure(config(replicas=2))
    eventually(lambda: node.limits(TRAIN) == ["50.0", "8G", "8G"])
    repaired = node.daemon_pid(TRAIN)
    filler.unlink()
    assert scene.converge(replicas=2) == repaired


def test_a_stop_on_a_full_root_still_restores_the_node(filler, scene):
    scene.start()
    fill(filler)
    scene.stop()


def test_a_root_that_is_read_only_at_start_is_named_before_anything_changes(mount, node):
    node.root.mkdir()
    mount("--bind", "-o", "ro", node.root, node.root)
    run = node.mpsd("run")
    assert (run.returncode, READ_ONLY in run.stderr, "--root" in run.stderr) == (1, True, True)
    assert node.nvml.changing_calls() == []


def test_a_root_that_turns_read_only_is_not_ready_after_a_death_until_mended(mount, scene, node):
    pid = scene.start()
    mount("--bind", "-o", "ro", node.root, node.root)
    os.kill(pid, signal.SIGKILL)
    scene.mpsd.wait_log(READ_ONLY)
    assert node.mpsd("wait", "--timeout", "0.2").returncode == 1  # .ready cannot be removed
    mount("-o", "remount,bind,rw", node.root)
    scene.converge(other_than=pid)
