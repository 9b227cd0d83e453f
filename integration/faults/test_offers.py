"""An offer is healthy only while its device is as it was planned."""

import json
import resource
import signal

import pytest

from integration.shares_rig import health, hold, per_gpu, serving
from integration.waiting import eventually
from mpsd.agent.neighbours import HostNeighbours
from mpsd.gpu.model import ComputeMode
from mpsd.root.holds import holds_dir, remove_hold
from mpsd.status import State

SLICES = (
    "flags: {migStrategy: mixed}\nsharing: {mps: {resources: [{name: mig-3g.20gb, replicas: 2}]}}"
)


@pytest.fixture
def control_kind():
    return "550"


@pytest.fixture(autouse=True)
def standalone(node):
    node.env |= {"MPSD_STANDALONE": "1", "MPSD_PROBE_INTERVAL": "0.05"}
    node.configure(per_gpu())


def test_slices_are_followed_while_another_gpu_is_lost(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb,a100.40gb")
    node.configure(SLICES)
    node.start()
    serving(node, 2)
    node.nvml.lose(1)
    eventually(lambda: not health(node)["gpu", 1])
    rule = "{devices: [0], mig-enabled: true, mig-devices: {3g.20gb: 1}}"
    (layout := node.base / "layout.yaml").write_text(f"version: v1\nmig-configs: {{a: [{rule}]}}")
    node.mpsd("mig", "apply", "--layout-file", layout, "--state-dir", node.base / "mig")
    assert node.nvml.slices(0) == ["3g.20gb"]
    serving(node, 1)


def test_a_slice_that_goes_under_a_refused_config_is_not_ready(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    node.configure(SLICES)
    mpsd = node.start()
    serving(node, 2)
    mpsd.stop(signal.SIGKILL)
    node.configure("sharing: [")
    node.nvml.set_gpus("a100.40gb:3g.20gb")
    node.start()
    status = node.wait_status(lambda now: State.BLOCKED in [d.state for d in now.daemons])
    assert not status.ready
    assert [share.healthy for share in status.offers[0].devices].count(False) >= 1


@pytest.mark.parametrize("own", ["true", "false"])
def test_a_gpu_that_someone_puts_in_mig_mode_is_no_longer_offered(node, own):
    node.nvml.set_gpus("2xa100.40gb")
    node.configure(per_gpu().replace("true", own))
    node.start()
    node.wait_ready()
    node.nvml.set_gpus("a100.40gb:2x3g.20gb,a100.40gb")
    eventually(lambda: not health(node).get(("gpu", 0)) and health(node)["gpu", 1])


def test_a_compute_mode_that_shuts_workloads_out_is_named_until_it_is_put_right(node):
    node.nvml.set_gpus("3xv100.16gb")
    node.configure(
        "version: v1\nsharing:\n"
        "  mps: {resources: [{name: gpu, rename: m, devices: [0], replicas: 2}]}\n"
        "  timeSlicing: {resources: [{name: gpu, rename: t, devices: [1], replicas: 4}]}"
    )
    modes = (ComputeMode.PROHIBITED, ComputeMode.EXCLUSIVE_PROCESS, ComputeMode.PROHIBITED)
    for gpu, mode in enumerate(modes):
        node.nvml.set_compute_mode(gpu, mode)
    node.start("--compute-mode", "keep")
    serving(node, 1)
    assert not any(health(node).values())
    assert f"nvidia-smi -i {node.nvml.uuids[1]} -c DEFAULT" in node.mpsd("status").stdout
    for gpu in range(3):
        node.nvml.set_compute_mode(gpu, ComputeMode.DEFAULT)
    eventually(lambda: all(health(node).values()))


def test_holds_that_cannot_be_read_are_not_released(node):
    node.start()
    serving(node, 2)
    held, neighbours = hold(node, "gpu"), HostNeighbours(node.layout)
    assert neighbours.holds() == (held,)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        found = neighbours.holds()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found == (held,)


def test_one_hold_that_cannot_be_read_hides_no_other_and_stops_mig_apply(node):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    node.configure(SLICES)
    node.start()
    serving(node, 2)
    held = hold(node, node.status().offers[0].resource.partition("/")[2])
    (loop := holds_dir(node.layout) / "loop.json").symlink_to(loop)
    assert HostNeighbours(node.layout).holds() == (held,)
    remove_hold(node.layout, held)
    done = node.mpsd("mig", "apply", "--disable", "--state-dir", node.base / "mig")
    assert (done.returncode, f"who has a share from {loop}" in done.stderr) == (1, True)
    assert node.nvml.slices(0) == ["3g.20gb"] * 2


def test_reload_does_not_sit_out_a_drain_that_waits_for_a_hold(node):
    node.start("--when-idle", "wait")
    serving(node, 2)
    hold(node, "gpu")
    node.configure("version: v1\n")
    node.wait_status(lambda now: "pod team/job" in now.reason)
    done = node.mpsd("reload", "--timeout", "1h")
    assert (done.returncode, "waiting for pod team/job" in done.stdout) == (1, True)


def test_a_gpu_under_another_supervisor_is_not_offered_whole(node):
    node.configure(per_gpu("name: gpu, rename: mine, devices: [0], replicas: 2"))
    node.start()
    serving(node, 1)
    (other := node.base / "other.yaml").write_text(per_gpu("name: gpu, devices: [1], replicas: 2"))
    second = node.start("--root", node.base / "other", "--config-file", other)
    eventually(lambda: not health(node)["gpu", 1])
    assert second.stop() == 0
    eventually(lambda: health(node)["gpu", 1])


def test_nothing_is_offered_while_the_driver_is_gone(node):
    node.start()
    before = serving(node, 2)
    node.nvml.unload_driver()
    eventually(lambda: not any(health(node).values()))
    refusal = node.mpsd("wait", "--resource", "gpu", "--timeout", "0")
    assert (refusal.returncode, "modprobe nvidia" in refusal.stderr) == (1, True)
    node.nvml.load_driver()
    eventually(lambda: all(health(node).values()))
    assert serving(node, 2)[0].pid == before[0].pid


def test_a_restart_gives_an_old_hold_no_more_time(node):
    def old_holds():
        return json.loads(node.layout.state_file.read_text())["old_holds"]

    mpsd = node.start()
    serving(node, 2)
    hold(node, "gpu")
    node.configure(per_gpu("name: gpu, rename: other, replicas: 4"))
    before = eventually(old_holds)
    mpsd.stop(signal.SIGKILL)
    node.start()
    serving(node, 2)
    assert old_holds() == before
