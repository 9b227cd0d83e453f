"""`run --watch-xids`, with NVIDIA's control binary and the stand-in for NVML."""

import json
import os
import signal

import pytest

from integration.doubles.nvml import Error
from integration.faults.scene import TRAIN
from integration.rig import sharing
from integration.waiting import alive, eventually, wait_gone
from mpsd.host import procfs
from mpsd.root.partitioning import partitioning

WATCH = ("--watch-xids", "--probe-interval", "100ms")
NONE, RESET = 0, 1


def watcher(node, other_than=None):
    """The pid of the child, once it waits for events."""

    def waiting():
        pids = {call.pid for call in node.nvml.calls("nvmlEventSetWait")} - {other_than}
        return next(filter(alive, pids), None)

    return eventually(waiting, "a child that waits for events")


def opened_by(node, pid):
    return {call.gpu for call in node.nvml.calls() if call.pid == pid} - {None}


def unhealthy(status):
    shares = (share for offer in status.offers for share in offer.devices)
    return {share.uuid: share.reason for share in shares if not share.healthy}


def wait_unhealthy(node, *uuids):
    status = node.wait_status(lambda s: s.ready and unhealthy(s).keys() == {*uuids}, f"{uuids} out")
    return unhealthy(status)


def test_an_application_error_is_listed_and_costs_no_share(scene, node):
    scene.start(*WATCH)
    watcher(node)
    node.nvml.raise_ecc_error(0, bits=1)
    for code in (13, 31, 31, 43, 45, 68, 109):
        node.nvml.raise_xid(1, code)
    node.wait_status(lambda status: status.xids and status.xids[-1].code == 109)
    assert unhealthy(node.status()) == {}
    listed = json.loads(node.mpsd("status", "--json").stdout)["xids"]
    assert {(each["uuid"], each["fatal"]) for each in listed} == {(node.nvml.uuids[1], False)}
    assert {each["code"] for each in listed} == {13, 31, 43, 45, 68, 109}


def test_a_fatal_xid_takes_its_gpu_out_across_restarts_until_it_is_cleared(scene, node):
    pid, uuid = scene.start(*WATCH), node.nvml.uuids[1]
    first = watcher(node)
    node.nvml.raise_xid(1, 79)
    assert "Xid 79" in wait_unhealthy(node, uuid)[uuid]
    second = watcher(node, other_than=first)
    assert opened_by(node, second) == {0, 2}  # for its reset
    scene.undisturbed(pid)
    scene.kill_mpsd()
    wait_gone(second)
    scene.start(*WATCH)
    assert unhealthy(node.status()).keys() == {uuid}
    eventually(lambda: len(node.nvml.calls("nvmlDeviceGetFieldValues")) > 3)  # it cannot say
    assert "mpsd clear-xids 1" in node.mpsd("status").stdout
    refused = node.mpsd("clear-xids", "0")
    assert (refused.returncode, "are GPU 1" in refused.stderr) == (2, True)
    third = watcher(node)
    assert (
        node.mpsd("clear-xids", uuid.upper().replace("-", "").removeprefix("GPU")).stdout
        == "GPU 1: cleared Xid 79\n"
    )
    wait_unhealthy(node)
    assert opened_by(node, watcher(node, other_than=third)) == {0, 1, 2}


def test_a_gpu_comes_back_from_an_ecc_error_when_the_driver_calls_it_well(scene, node):
    scene.start(*WATCH)
    watcher(node)
    node.nvml.set_recovery_action(0, RESET)
    node.nvml.set_recovery_action(1, NONE)
    node.nvml.raise_ecc_error(0, bits=2)
    uuid = node.nvml.uuids[0]
    assert "Xid 48" in wait_unhealthy(node, uuid)[uuid]
    eventually(lambda: len(node.nvml.calls("nvmlDeviceGetFieldValues")) > 3)
    assert uuid in unhealthy(node.status())
    node.nvml.set_recovery_action(0, NONE)
    wait_unhealthy(node)
    assert node.status().notes == {}


def test_a_fatal_xid_counts_though_it_cannot_be_saved_and_not_after_a_reboot(scene, node):
    scene.start(*WATCH)
    watcher(node)
    (marks := node.layout.own_dir / "xids").touch()
    node.nvml.raise_xid(2)
    wait_unhealthy(node, node.nvml.uuids[2])
    assert "cannot write" in node.status().notes["xid record"]
    marks.unlink()
    (mark,) = eventually(lambda: list(marks.glob("*.json")))
    scene.kill_mpsd()
    mark.write_text(mark.read_text().replace(procfs.boot_id(), "an earlier boot"))
    scene.start(*WATCH)
    assert unhealthy(node.status()) == {}


def with_an_xid_in_the_second_slice(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    node.configure(sharing().replace("/gpu", "/mig-3g.20gb"))
    node.start(*WATCH, "--standalone", "--mig-strategy=mixed")
    first, second = (share.uuid for share in node.wait_ready().offers[0].devices)
    watcher(node)
    node.nvml.raise_xid(0, 94, instance=int(second[8:10], 16), compute=0)
    wait_unhealthy(node, second)
    return first, second


def test_an_xid_in_a_slice_spares_the_others(node):
    first, second = with_an_xid_in_the_second_slice(node)
    node.nvml.raise_xid(0, 95)
    wait_unhealthy(node, first, second)
    assert node.mpsd("clear-xids", "0").stdout.count("cleared") == 2
    wait_unhealthy(node)


def test_an_xid_that_was_cleared_hides_no_later_one(node):
    first, second = with_an_xid_in_the_second_slice(node)
    assert node.mpsd("clear-xids", "0").returncode == 0
    wait_unhealthy(node)
    node.nvml.raise_xid(0, 95)
    wait_unhealthy(node, first, second)


@pytest.mark.parametrize("fault", ["killed", "hung", "failing"])
def test_a_watcher_that_dies_or_hangs_is_replaced(scene, node, fault):
    pid = scene.start(*WATCH, "--driver-timeout", "3")
    child = watcher(node)
    assert not any(str(node.root) in path for path in procfs.open_paths(child))
    if fault == "killed":
        os.kill(child, signal.SIGKILL)
    elif fault == "hung":
        node.nvml.hang("nvmlEventSetWait")
    else:
        node.nvml.fail("nvmlEventSetWait", Error.UNKNOWN)
    scene.mpsd.wait_log("Xids go unnoticed")
    wait_gone(child)
    node.nvml.heal()
    node.nvml.clear_calls()
    eventually(lambda: len(node.nvml.calls("nvmlEventSetWait")) > 2)
    node.nvml.raise_xid(0)
    wait_unhealthy(node, node.nvml.uuids[0])
    assert "xid watch" not in node.status().notes
    assert node.daemon(TRAIN).pid == pid


def test_a_gpu_without_events_is_named_and_the_others_are_watched(scene, node):
    node.nvml.fail("nvmlDeviceRegisterEvents", Error.NOT_SUPPORTED, gpu=0)
    scene.start(*WATCH)
    node.wait_status(lambda status: "GPU 0 is not watched" in status.notes.get("xid watch", ""))
    node.nvml.raise_xid(1)
    wait_unhealthy(node, node.nvml.uuids[1])


@pytest.mark.parametrize("flags", [(), ("--standalone",)])
def test_the_watcher_is_gone_before_mig_apply_may_go_on(node, flags):
    node.start(*WATCH, *flags)
    child = watcher(node)
    with partitioning(node.layout, node.nvml.uuids[:1]):
        assert node.wait_status(lambda status: status.partitioning).watch_xids
        assert procfs.stat(child) is None
    watcher(node, other_than=child)
