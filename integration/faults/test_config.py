"""Changes of the config, good and bad."""

import os
import shutil
import signal
import time

import pytest

from integration.doubles.control import on_real
from integration.faults.scene import BROKEN, ORIGINAL_MODES, SERVE, TRAIN, config
from integration.rig import standalone
from integration.waiting import alive, eventually, wait_gone
from mpsd.status import Phase, ReloadResult


def reloaded(node, result):
    return node.wait_status(lambda s: s.last_reload and s.last_reload.result is result).last_reload


@on_real
def test_an_unchanged_reload_does_nothing(scene, node):
    pid = scene.start()
    assert node.mpsd("reload").returncode == 0
    reloaded(node, ReloadResult.UNCHANGED)
    scene.undisturbed(pid)


@on_real
def test_a_change_of_replicas_is_set_on_the_running_daemon(scene, node):
    pid = scene.start("--no-watch")
    node.configure(config(replicas=8))
    scene.undisturbed(pid, replicas=4)
    assert node.mpsd("reload").returncode == 0
    assert node.limits(TRAIN) == ["12.0", "2G", "2G"]
    scene.undisturbed(pid, replicas=8)


@on_real
def test_a_broken_config_is_refused_and_the_last_good_plan_stays(scene, node):
    pid = scene.start()
    node.configure(BROKEN)
    assert f"{node.config_file}:2" in reloaded(node, ReloadResult.REFUSED).message
    reload = node.mpsd("reload")
    assert (reload.returncode, "replicas" in reload.stderr) == (2, True)
    scene.undisturbed(pid)
    os.kill(pid, signal.SIGKILL)
    pid = scene.converge(other_than=pid)
    node.configure(config(replicas=2))
    scene.undisturbed(pid, replicas=2)


@pytest.mark.parametrize("half_written", ["", "version: v1\n", config(replicas=0)])
def test_a_config_emptied_for_a_moment_stops_nothing(scene, node, half_written):
    pid = scene.start()
    for _ in range(3):
        node.config_file.write_text(half_written)
        scene.mpsd.send_signal(signal.SIGHUP)
        time.sleep(0.1)  # the editor at work; not a wait for mpsd
        node.config_file.write_text(config(replicas=2))
    scene.undisturbed(pid, replicas=2)


def test_a_config_that_stays_empty_turns_mps_off(scene, node):
    scene.start()
    node.config_file.write_text("")
    assert scene.mpsd.finish() == 0
    assert node.status().phase is Phase.IDLE
    node.layout.ready.unlink()  # it is there, since nothing is planned


def test_a_deleted_config_stops_nothing(scene, node):
    pid = scene.start()
    node.config_file.unlink()
    assert "No such file" in reloaded(node, ReloadResult.REFUSED).message
    scene.undisturbed(pid)
    node.configure(config(replicas=2))
    scene.undisturbed(pid, replicas=2)


def test_a_config_replaced_by_a_fifo_does_not_block_mpsd(scene, node):
    pid = scene.start()
    os.mkfifo(node.base / "fifo")
    (node.base / "fifo").replace(node.config_file)
    assert "not a regular file" in reloaded(node, ReloadResult.REFUSED).message
    scene.undisturbed(pid)


def test_a_config_map_swap_is_seen_every_time(scene, node):
    volume = node.base / "volume"

    def swap(version, replicas):
        """As the kubelet does."""
        (volume / f"..{version}").mkdir(parents=True)
        (volume / f"..{version}/config").write_text(config(replicas))
        (volume / "..data_tmp").symlink_to(f"..{version}")
        (volume / "..data_tmp").replace(volume / "..data")
        shutil.rmtree(volume / f"..{version - 1}", ignore_errors=True)

    swap(0, 4)
    (volume / "config").symlink_to("..data/config")
    pid = scene.start("--config-file", volume / "config")
    for version, replicas in enumerate((2, 8, 4), start=1):
        swap(version, replicas)
        scene.undisturbed(pid, replicas)


def test_a_burst_of_changes_ends_at_the_last(scene, node):
    pid = scene.start()
    for change in range(100):
        text = [config(2), BROKEN, config(16), "", config(4)][change % 5]
        if change % 3:
            node.config_file.write_text(text)
        else:
            node.configure(text)
        scene.mpsd.send_signal(signal.SIGHUP)
    node.configure(config(8))
    scene.undisturbed(pid, replicas=8)


def test_a_resource_is_removed_and_added_beside_another(scene, node):
    pid = scene.start()
    node.configure(config(replicas=0))
    scene.converge(replicas=0)
    assert not alive(pid)
    assert not node.layout.of(TRAIN).started.exists()
    eventually(lambda: node.nvml.compute_modes()[:2] == ORIGINAL_MODES[:2])
    node.configure(config())
    scene.converge()


def test_a_renamed_resource_gets_a_new_daemon_on_the_same_gpus(scene, node):
    pid = scene.start()
    node.configure(standalone(tune=(4, [0, 1]), serve=(2, [2])))
    node.wait_daemon(resource="nvidia.com/tune")
    wait_gone(pid)
    assert node.limits("nvidia.com/tune") == ["25.0", "4G", "4G"]
    assert {daemon.resource for daemon in node.wait_ready().daemons} == {"nvidia.com/tune", SERVE}
