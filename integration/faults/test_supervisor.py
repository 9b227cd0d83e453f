"""Faults of mpsd itself, and of what it has saved."""

import itertools
import json
import os
import shutil
import signal
import socket
from contextlib import suppress

import pytest

from integration.doubles.control import on_real
from integration.faults.scene import BROKEN, SERVE, TRAIN, config
from integration.rig import MPSD
from integration.waiting import alive, eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.status import Phase

NO_PROBES = ("--probe-interval", "1h")  # so that every step belongs to what is tested


def edit_state(node, edit):
    state = json.loads(node.layout.state_file.read_text())
    edit(state)
    node.layout.state_file.write_text(json.dumps(state))


def record_of(state, resource):
    return next(record for record in state["daemons"] if record["spec"]["resource"] == resource)


@on_real
def test_daemons_serve_through_a_kill_of_mpsd_and_are_adopted(scene, node):
    pid = scene.start()
    scene.kill_mpsd()
    assert node.limits(TRAIN) == ["25.0", "4G", "4G"]
    assert node.mpsd("wait", "--timeout", "0.2").returncode == 1
    assert scene.start() == pid
    assert node.daemon(TRAIN).adopted
    os.kill(pid, signal.SIGKILL)
    scene.converge(other_than=pid)


def test_a_detached_mpsd_is_succeeded_even_if_the_config_has_broken(scene, node):
    pid = scene.start("--on-term", "detach")
    assert scene.mpsd.stop() == 75
    assert node.status().phase is Phase.DETACHED
    node.configure(BROKEN)
    scene.launch()
    scene.undisturbed(pid)


def test_a_daemon_that_died_while_mpsd_was_away_is_not_announced(scene, node):
    gate = node.gate()
    pid = scene.start()
    scene.kill_mpsd()
    os.kill(pid, signal.SIGKILL)
    wait_gone(pid)
    gate.hold(TRAIN)
    scene.launch()
    eventually(lambda: len(gate.starts(TRAIN)) == 2)
    assert not node.layout.ready.exists()
    gate.hold(TRAIN, on=False)
    scene.converge()


def test_a_daemon_dropped_from_the_config_while_mpsd_was_away_is_stopped(scene, node):
    pid = scene.start()
    scene.kill_mpsd()
    node.configure(config(replicas=0))
    scene.launch()
    scene.converge(replicas=0)
    assert not alive(pid)


@pytest.mark.parametrize("damage", ["deleted", "truncated", "of another shape", "of another boot"])
def test_daemons_are_adopted_without_the_saved_state(scene, node, damage):
    pid = scene.start()
    scene.kill_mpsd()
    saved = node.layout.state_file
    match damage:
        case "deleted":
            shutil.rmtree(saved.parent)
        case "truncated":
            os.truncate(saved, saved.stat().st_size // 2)
        case "of another shape":
            edit_state(node, lambda state: state.update(daemons=[7]))
        case "of another boot":
            edit_state(node, lambda state: state.update(boot_id="another"))
    assert scene.start() == pid
    assert ("set aside" in scene.mpsd.log) == (damage in ("truncated", "of another shape"))
    scene.modes_at_end = [ComputeMode.DEFAULT] * 3  # the originals went with the state


def test_state_from_another_boot_is_ignored(scene, node):
    pids = scene.start(), scene.bystander
    scene.kill_mpsd()
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait_gone(*pids)
    edit_state(node, lambda state: state.update(boot_id="another"))
    node.nvml.reset()
    scene.bystander, scene.modes_at_end = None, [ComputeMode.DEFAULT] * 3
    scene.start()


def test_a_stop_removes_the_markers_of_another_boot(node):
    node.layout.own_dir.mkdir(parents=True)
    node.layout.state_file.write_text('{"boot_id": "another"}')
    node.layout.ready.touch()
    assert node.mpsd("stop").returncode == 0
    assert not node.layout.ready.exists()


def test_state_from_a_later_release_is_used(scene, node):
    pid = scene.start()
    scene.kill_mpsd()
    edit_state(node, lambda state: state.update(version=99, novelty={"a": 1}))
    edit_state(node, lambda state: record_of(state, TRAIN).update(novelty=[]))
    assert scene.start() == pid


@pytest.mark.parametrize("command", ["run", "stop"])
def test_a_recorded_pid_that_is_now_anothers_is_left_alone(scene, node, command):
    pid = scene.start()
    scene.kill_mpsd()
    os.kill(pid, signal.SIGKILL)
    wait_gone(pid)
    other = node.spawn("sleep", "600", start_new_session=True)
    as_other = {"pid": other.pid, "session": other.pid}
    edit_state(node, lambda state: record_of(state, TRAIN)["identity"].update(as_other))
    if command == "run":
        assert scene.start() != other.pid
    else:
        assert node.mpsd("stop").returncode == 0
    scene.stop()
    assert other.poll() is None
    assert procfs.stat(other.pid).state == "S"


@on_real
def test_a_daemon_started_by_another_program_is_adopted(scene, node):
    visible = {"CUDA_VISIBLE_DEVICES": "0,1"}
    daemon = node.start_daemon(TRAIN, env=visible)
    assert scene.start() == daemon.pid


def test_a_second_instance_is_refused_and_changes_nothing(scene, node):
    pid = scene.start()
    second = node.mpsd("run")
    assert second.returncode == 1
    assert f"pid {scene.mpsd.pid}" in second.stderr
    scene.undisturbed(pid)


def test_of_instances_that_start_together_one_remains(scene, node):
    rivals = [node.start() for _ in range(3)]
    eventually(lambda: sorted(str(rival.poll()) for rival in rivals) == ["1", "1", "None"])
    scene.mpsd = next(rival for rival in rivals if rival.poll() is None)
    scene.converge()


def test_mpsd_goes_on_when_nobody_reads_the_notify_socket(scene, node):
    path = str(node.base / "unread")
    node.env |= {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "200000"}
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unread,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler,
    ):
        unread.bind(path)
        with suppress(BlockingIOError):
            while True:
                filler.sendto(b"filler", socket.MSG_DONTWAIT, path)
        pid = scene.start()
        os.kill(pid, signal.SIGKILL)
        scene.converge(other_than=pid)
        unread.settimeout(60)
        eventually(lambda: any(b"READY=1" in unread.recv(4096) for _ in range(20)))


def test_mpsd_goes_on_when_nobody_reads_its_log(scene, node):
    script = 'mkfifo gone; : <gone & exec "$@" 2>gone'
    scene.mpsd = node.start(command=("sh", "-c", script, "sh", *MPSD, "run"))
    pid = scene.converge()
    os.kill(pid, signal.SIGKILL)
    scene.converge(other_than=pid)


def killed_before(scene, done):
    """Whether the trap went off before `done` held. If not, the trap is taken away."""
    eventually(lambda: scene.mpsd.poll() is not None or done())
    try:
        scene.node.trap_file.unlink()
    except FileNotFoundError:
        assert scene.mpsd.finish() == -signal.SIGKILL
        return True
    return False


def test_mpsd_killed_at_each_step_of_a_start(scene, node):
    for step in itertools.count(1):
        node.trap(signal.SIGKILL, step)
        scene.mpsd = node.start_stepped(*NO_PROBES)
        if not killed_before(scene, lambda: node.status().ready):
            break
        assert not node.status().ready
        if node.layout.ready.exists():
            assert node.limits(TRAIN) + node.limits(SERVE, 1) == ["25.0", "4G", "4G", "50.0", "8G"]
        survivor, scene.bystander = node.daemon_pid(TRAIN), node.daemon_pid(SERVE)
        assert survivor in (scene.start(*NO_PROBES), None)
        scene.stop()
    assert step > 10


def test_mpsd_told_to_stop_at_each_step_of_a_start(scene, node):
    for step in itertools.count(1):
        node.trap(signal.SIGTERM, step)
        scene.mpsd = node.start_stepped(*NO_PROBES)
        eventually(lambda: not node.trap_file.exists() or node.status().ready)
        if node.trap_file.exists():
            break
        assert scene.mpsd.finish() == 0
        scene.check_stopped()
    assert step > 10
    scene.mpsd.send_signal(signal.SIGTERM)  # the trap is still set, so it gets a second
    assert scene.mpsd.finish() == 0


def test_mpsd_killed_at_each_step_of_a_reload(scene, node):
    flags = (*NO_PROBES, "--no-watch")
    scene.mpsd = node.start_stepped(*flags)
    scene.converge()
    for step in itertools.count(1):
        # Other GPUs and other limits: a drain, a change of modes, a start.
        replicas, gpus = (2, [step % 2]) if step % 2 else (4, [0, 1])
        node.configure(config(replicas, gpus))
        node.trap(signal.SIGKILL, step)
        scene.mpsd.send_signal(signal.SIGHUP)

        def applied(replicas=replicas):
            limits = (daemon := node.daemon(TRAIN)) and daemon.limits
            return node.status().ready and limits and limits.replicas == replicas

        if not killed_before(scene, applied):
            break
        scene.mpsd = node.start_stepped(*flags)
        scene.converge(replicas, len(gpus))
    assert step > 10


@pytest.mark.parametrize("successor", ["run", "stop"])
def test_mpsd_killed_at_each_step_of_a_stop(scene, node, successor):
    for step in itertools.count(1):
        scene.mpsd = node.start_stepped(*NO_PROBES)
        scene.converge()
        node.trap(signal.SIGKILL, step)
        scene.mpsd.send_signal(signal.SIGINT)
        if not killed_before(scene, lambda: False):
            break
        if node.layout.ready.exists():
            assert node.limits(TRAIN) == ["25.0", "4G", "4G"]
        scene.bystander = None
        if successor == "stop":
            assert node.mpsd("stop").returncode == 0
            scene.check_stopped()
    assert step > 5


def test_a_root_that_only_a_broken_config_names_is_still_found(scene, node):
    del node.env["MPSD_ROOT"]
    names_the_root = f"flags: {{mpsRoot: {node.root}}}\n"
    node.configure(config() + names_the_root)
    pid = scene.start()
    scene.kill_mpsd()
    node.configure(BROKEN + names_the_root)
    assert scene.start() == pid
    assert node.mpsd("stop").returncode == 0
    scene.check_stopped()
