"""Other supervisors and daemons on the node, and what mpsd finds there when it comes back."""

import json
import os
import shutil
import signal

import pytest

from integration.faults.scene import SERVE, TRAIN, config
from integration.rig import Node, standalone
from integration.waiting import alive, eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.status import State


def second_mpsd(node):
    other = Layout(node.base / "other")
    (node.base / "other.yaml").write_text(standalone(tune=(2, [1])))
    program = node.start("--root", other.root, "--config-file", node.base / "other.yaml")

    def reason():
        daemons = read_status(other).daemons
        return daemons and daemons[0].state is State.WAITING and daemons[0].reason

    return program, other, eventually(reason)


@pytest.mark.parametrize("first", ["serving", "between daemons", "killed"])
def test_a_gpu_has_one_supervisor_whatever_the_root(scene, node, first):
    gate = node.gate()
    pid = scene.start()
    if first == "killed":
        scene.kill_mpsd()
    elif first == "between daemons":
        gate.crash(TRAIN)
        os.kill(pid, signal.SIGKILL)
        scene.down(State.BACKING_OFF)
    second, other, reason = second_mpsd(node)
    assert reason.startswith("GPU 1 belongs to another mpsd")
    assert (f"pid {scene.mpsd.pid}" in reason) == (first != "killed")
    assert gate.starts("tune") == []
    assert node.mpsd("stop").returncode == 0
    eventually(lambda: read_status(other).ready)
    assert second.stop() == 0


def test_simulated_nodes_with_the_same_uuids_do_not_block_each_other(scene, node):
    scene.start()
    twin = Node("550")
    try:
        assert twin.nvml.uuids[0] == node.nvml.uuids[0]
        twin.start()
        twin.wait_ready()
    finally:
        twin.close()


@pytest.mark.parametrize("command", ["run", "stop"])
def test_a_daemon_whose_root_was_deleted_while_mpsd_was_away_is_found(scene, node, command):
    pid = scene.start()
    scene.kill_mpsd()
    shutil.rmtree(node.root)
    old, scene.bystander, scene.pipe_dirs = [pid, scene.bystander], None, {}
    scene.modes_at_end[0] = ComputeMode.DEFAULT
    if command == "run":
        scene.start()
    else:
        assert node.mpsd("stop").returncode == 0
    assert not any(map(alive, old))


@pytest.mark.parametrize("damage", ["truncated", "deleted"])
@pytest.mark.parametrize("then", ["stop", "off"])
def test_modes_are_restored_with_the_daemons_dead_and_the_state_lost(scene, node, damage, then):
    node.nvml.set_gpus("4xv100.16gb")
    node.nvml.set_compute_mode(3, ComputeMode.EXCLUSIVE_PROCESS)  # an administrator's
    pid = scene.start()
    scene.kill_mpsd()
    for each in (pid, scene.bystander):
        os.kill(each, signal.SIGKILL)
    wait_gone(pid, scene.bystander)
    node.layout.state_file.write_text("{")
    if damage == "deleted":
        node.layout.state_file.unlink()
    node.configure("")
    assert node.mpsd("stop" if then == "stop" else "run").returncode == 0
    scene.modes_at_end = [*[ComputeMode.DEFAULT] * 3, ComputeMode.EXCLUSIVE_PROCESS]
    assert node.nvml.compute_modes() == scene.modes_at_end
    node.layout.ready.unlink(missing_ok=True)


def test_a_state_that_is_truncated_under_mpsd_is_written_again(scene, node):
    scene.start()
    before = node.layout.state_file.read_bytes()
    node.layout.state_file.write_bytes(before[:40])
    eventually(lambda: node.layout.state_file.read_bytes() == before)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [("identity", "pid", 2**31), ("identity", "pid", -1), ("spec", "resource", "../\0")],
)
def test_a_state_with_an_impossible_value_is_set_aside(scene, node, part, key, value):
    pid = scene.start()
    scene.kill_mpsd()
    state = json.loads(node.layout.state_file.read_text())
    state["daemons"][0][part][key] = value
    node.layout.state_file.write_text(json.dumps(state))
    scene.modes_at_end[0] = ComputeMode.DEFAULT
    assert scene.start() == pid
    assert "cannot read the saved state" in scene.mpsd.log


@pytest.mark.parametrize("alias", ["link", pytest.param("bind mount", marks=pytest.mark.root)])
def test_another_name_for_a_resources_directory_costs_no_daemon(request, scene, node, alias):
    mount = request.getfixturevalue("mount") if alias != "link" else None
    pid = scene.start()
    scene.kill_mpsd()
    other = node.layout.of("nvidia.com/train.shared").base
    if mount:
        other.mkdir()
        mount("--bind", node.layout.of(TRAIN).base, other)
    else:
        other.symlink_to("train")
    assert scene.start() == pid
    scene.undisturbed(pid)
    assert [daemon.resource for daemon in node.status().daemons] == [SERVE, TRAIN]


def test_a_daemon_that_was_given_abbreviated_uuids_is_adopted(scene, node):
    visible = ", ".join(uuid[:12] for uuid in node.nvml.uuids[:2])
    daemon = node.start_daemon(TRAIN, env={"CUDA_VISIBLE_DEVICES": visible})
    scene.modes_at_end[0] = ComputeMode.PROHIBITED
    assert scene.start() == daemon.pid


def hazard(scene, kind):
    text = scene.train(lambda daemon: kind in daemon.hazards).hazards[kind]
    scene.mpsd.wait_log(text)
    assert text in scene.node.mpsd("status").stdout
    series = f'mpsd_resource_hazard{{kind="{kind}",resource="{TRAIN}"}} 1.0'
    assert series in (scene.node.base / "mpsd.prom").read_text()
    return text


def test_a_foreign_daemon_on_the_same_gpus_is_reported_while_it_runs(scene, node):
    pid = scene.start("--metrics-file", node.base / "mpsd.prom", "--probe-interval", "0.1")
    foreign = node.start_daemon("../by-hand", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert hazard(scene, "foreign-daemon").startswith(f"pid {foreign.pid} is a control daemon")
    assert node.daemon(SERVE).hazards == {}
    foreign.stop()
    scene.train(lambda daemon: not daemon.hazards)
    scene.undisturbed(pid)


def test_a_root_that_other_users_cannot_enter_is_reported(scene, node):
    scene.start("--metrics-file", node.base / "mpsd.prom", "--probe-interval", "0.1")
    node.base.chmod(0o700)
    assert hazard(scene, "closed-directory").endswith(f"run `chmod a+x {node.base}`")
    node.base.chmod(0o755)
    scene.train(lambda daemon: not daemon.hazards)


@pytest.mark.parametrize("kind", ["fifo", "link"])
def test_the_metrics_file_replaces_nothing_but_a_file(scene, node, kind):
    path, target = node.base / "mpsd.prom", node.base / "target.prom"
    if kind == "fifo":
        os.mkfifo(path)
    else:
        path.symlink_to(target)
    node.configure(config())
    scene.start("--metrics-file", path)
    if kind == "fifo":
        node.wait_status(lambda status: "not a regular file" in status.notes.get("metrics", ""))
        assert path.is_fifo()
    else:
        eventually(lambda: "mpsd_ready 1" in target.read_text())
        assert path.is_symlink()
