"""Several daemons for one resource: per GPU, in tiers, and on MIG slices."""

import json
import os
import signal

import pytest

from integration.doubles.control import GET_THREADS, STAND_IN, on, on_real
from integration.shares_rig import health, hold, per_gpu, serving
from integration.waiting import alive, eventually, wait_gone
from mpsd.gpu.model import ComputeMode
from mpsd.root.holds import remove_hold
from mpsd.status import State

EXAMPLE = """\
version: v1
flags: {migStrategy: mixed}
sharing:
  mps:
    daemonPerGpu: true
    resources:
    - {name: gpu, devices: [2, 3], rename: gpu-batch, replicas: 8, priority: low}
    - name: gpu
      devices: [4, 5]
      tiers:
      - {rename: gpu-large, replicas: 1, activeThreadPercentage: 100, pinnedDeviceMemoryLimit: 50%}
      - {rename: gpu-small, replicas: 5, activeThreadPercentage: 20, pinnedDeviceMemoryLimit: 10%}
    - {name: mig-3g.20gb, replicas: 3}
  timeSlicing:
    resources:
    - {name: gpu, devices: [6], rename: gpu-dev, replicas: 10}
"""
GET_PRIORITY = "get_default_client_priority"


@pytest.fixture
def control_kind():
    return "550"


@pytest.fixture(autouse=True)
def standalone(node):
    node.env["MPSD_STANDALONE"] = "1"
    node.configure(per_gpu())


def pids(daemons):
    return [daemon.pid for daemon in daemons]


@on_real
def test_each_daemon_of_a_mixed_node_reads_back_its_own_limits(node):
    node.nvml.set_gpus("7xa100.40gb,a100.40gb:2x3g.20gb")
    node.configure(EXAMPLE)
    mpsd = node.start("--metrics-file", node.base / "mpsd.prom")
    daemons = serving(node, 6)
    asked = (GET_THREADS, "get_default_device_pinned_mem_limit 0", GET_PRIORITY)
    assert [node.ask(*asked, resource=daemon.name) for daemon in daemons] == [
        *[["12.0", "5G", "1"]] * 2,
        *[["100.0", "20G", "0"]] * 2,
        *[["33.0", "6G", "0"]] * 2,
    ]
    assert all(node.layout.of(daemon.name).started.exists() for daemon in daemons)
    exclusive = [mode is ComputeMode.EXCLUSIVE_PROCESS for mode in node.nvml.compute_modes()]
    assert exclusive == [False, False, True, True, True, True, False, False]
    shown = json.loads(node.mpsd("status", "--json").stdout)
    kinds = {offer["resource"].partition("/")[2]: offer["kind"] for offer in shown["offers"]}
    assert kinds == {"gpu": "whole", "gpu-dev": "time-slicing"} | dict.fromkeys(
        ["gpu-batch", "gpu-large", "gpu-small", "mig-3g.20gb"], "mps"
    )
    assert all(each["healthy"] for offer in shown["offers"] for each in offer["devices"])
    assert len({daemon["name"] for daemon in shown["daemons"]}) == 6
    assert "20% (variable)" in node.mpsd("status").stdout
    for resource in ("gpu-small", "gpu-dev"):
        assert node.mpsd("wait", "--resource", resource, "--timeout", "0").returncode == 0
    assert (node.base / "mpsd.prom").read_text().count("\nmpsd_resource_restarts_total{") == 6
    checks = json.loads(node.mpsd("doctor", "--json").stdout)["checks"]
    assert [check for check in checks if check["verdict"] == "fail"] == []
    assert mpsd.stop() == 0
    assert set(node.nvml.compute_modes()) == {ComputeMode.DEFAULT}


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP])
def test_a_fault_of_one_gpus_daemon_touches_no_other(node, signum):
    node.configure(per_gpu("name: gpu, replicas: 4, priority: low"))
    node.start("--probe-timeout", "2")
    hit, other = serving(node, 2)
    os.kill(hit.pid, signum)
    assert pids(serving(node, 2, apart_from=[hit.pid]))[1] == other.pid
    assert node.ask(GET_PRIORITY, resource=hit.name) == ["1"]


def test_only_the_shares_of_a_daemon_that_is_down_are_unhealthy(node):
    gate = node.gate()
    node.start()
    hit, _ = serving(node, 2)
    gate.crash(hit.name)
    os.kill(hit.pid, signal.SIGKILL)
    eventually(lambda: health(node) == {("gpu", 0): False, ("gpu", 1): True})
    refusal = node.mpsd("wait", "--resource", "gpu", "--timeout", "0").stderr
    assert "nvidia.com/gpu on GPU 0 is " in refusal
    gate.crash(hit.name, on=False)
    eventually(lambda: all(health(node).values()))


def test_no_pid_changes_for_a_new_gpu_name_or_size(node):
    node.start("--probe-interval", "0.05")
    before = pids(serving(node, 2))
    modes = node.nvml.compute_modes()
    node.nvml.set_gpus("3xv100.16gb")
    for gpu, mode in enumerate(modes):
        node.nvml.set_compute_mode(gpu, mode)
    assert pids(serving(node, 3))[:2] == before
    node.configure(per_gpu("name: gpu, devices: [0, 1], rename: other, replicas: 2, priority: low"))
    after = serving(node, 2)
    assert pids(after) == before
    assert node.ask(GET_THREADS, GET_PRIORITY, resource=after[0].name) == ["50.0", "1"]
    eventually(lambda: health(node) == {("other", 0): True, ("other", 1): True, ("gpu", 2): True})


def test_a_priority_that_someone_changes_is_set_again(node):
    mpsd = node.start()
    name = serving(node, 2)[0].name
    node.ask("set_default_client_priority 1", resource=name)
    mpsd.wait_log("low priority, not normal")
    eventually(lambda: node.ask(GET_PRIORITY, resource=name) == ["0"])


@pytest.mark.parametrize("state", ["kept", "lost", "kept, and the config broken"])
def test_they_are_adopted_and_saved_apart_from_what_the_first_release_reads(node, state):
    mpsd = node.start()
    before = pids(serving(node, 2))
    mpsd.stop(signal.SIGKILL)
    saved = json.loads(node.layout.state_file.read_text())
    assert (saved["plan"], saved["daemons"], len(saved["device_daemons"])) == ([], [], 2)
    if state == "lost":
        node.layout.state_file.unlink()
    elif state != "kept":
        node.configure("sharing: [")
    node.start()
    assert pids(serving(node, 2)) == before
    assert health(node) == {("gpu", 0): True, ("gpu", 1): True}


@on(STAND_IN)
def test_going_to_a_daemon_per_gpu_waits_for_the_shared_ones_jobs(node):
    node.configure(per_gpu().replace("true", "false"))
    node.start()
    node.wait_ready()
    job = node.connect()
    node.configure(per_gpu())
    node.wait_status(lambda status: [d.state for d in status.daemons].count(State.WAITING) == 2)
    assert not any(health(node).values())
    assert job.undisturbed
    job.leave()
    serving(node, 2)


def test_a_root_that_is_too_long_for_a_devices_daemon_is_refused(node):
    done = node.mpsd("run", "--root", node.base / ("x" * (63 - len(str(node.base)))))
    assert (done.returncode, "shorten --root or flags.mpsRoot by 3" in done.stderr) == (2, True)


class TestSlices:
    @pytest.fixture(autouse=True)
    def sliced(self, node, standalone):
        node.nvml.set_gpus("a100.40gb:2x3g.20gb,a100.40gb:mig")
        entries = "[{name: mig-3g.20gb, replicas: 2}, {name: mig-2g.10gb, replicas: 2}]"
        node.configure(f"flags: {{migStrategy: mixed}}\nsharing: {{mps: {{resources: {entries}}}}}")

    def apply(self, node, gpu, slices):
        rule = f"{{devices: [{gpu}], mig-enabled: true, mig-devices: {slices}}}"
        (layout := node.base / "layout.yaml").write_text(
            f"version: v1\nmig-configs: {{a: [{rule}]}}"
        )
        return node.mpsd("mig", "apply", "--layout-file", layout, "--state-dir", node.base / "mig")

    def test_daemons_follow_slices_that_others_make_and_remove(self, node):
        node.nvml.set_gpus("a100.40gb:mig")
        mpsd = node.start()
        node.wait_status(lambda status: "no such slice to share" in status.reason)
        node.nvml.set_gpus("a100.40gb:2x3g.20gb")
        kept, gone = serving(node, 2)
        node.nvml.set_gpus("a100.40gb:3g.20gb")
        assert pids(serving(node, 1)) == [kept.pid]
        assert not alive(gone.pid)
        assert mpsd.poll() is None

    def test_idle_daemons_step_aside_for_mig_apply(self, node):
        node.start("--probe-interval", "1h")
        old = pids(serving(node, 2))
        assert self.apply(node, 1, "{2g.10gb: 1}").returncode == 0
        assert pids(serving(node, 3))[:2] == old
        done = self.apply(node, 0, "{2g.10gb: 3}")
        assert done.returncode == 0, done.stderr
        serving(node, 4, apart_from=old)
        assert node.nvml.slices(0) == ["2g.10gb"] * 3

    @on(STAND_IN)
    def test_mig_apply_spares_a_job_but_not_an_idle_server(self, node):
        node.start()
        before = serving(node, 2)
        job = node.connect(before[0].name)
        node.nvml.add_process(0, job.server, instance=1)
        node.nvml.add_mps_client(0, job.pid)
        node.wait_status(lambda status: any(daemon.clients for daemon in status.daemons))
        done = self.apply(node, 0, "{2g.10gb: 3}")
        assert (done.returncode, f"in use by pid {job.pid}" in done.stderr) == (1, True)
        assert pids(serving(node, 2)) == pids(before)
        job.leave()
        assert self.apply(node, 0, "{2g.10gb: 3}").returncode == 0
        wait_gone(job.server)

    def test_a_hold_keeps_mig_apply_from_its_gpu(self, node):
        node.start()
        before = pids(serving(node, 2))
        hold(node, "mig-3g.20gb")
        done = self.apply(node, 0, "{2g.10gb: 3}")
        assert (done.returncode, "in use by pod team/job" in done.stderr) == (1, True)
        assert pids(serving(node, 2)) == before


class TestHolds:
    def test_a_gpu_is_offered_whole_only_once_its_share_is_given_back(self, node):
        node.start("--when-idle", "wait")
        daemon, _ = serving(node, 2)
        held = hold(node, "gpu")
        node.configure("version: v1\n")
        node.wait_status(lambda status: "waiting for pod team/job" in status.reason)
        eventually(lambda: health(node) == {("gpu", 0): False, ("gpu", 1): True})
        assert alive(daemon.pid)
        remove_hold(node.layout, held)
        eventually(lambda: all(health(node).values()))
        assert set(node.nvml.compute_modes()) == {ComputeMode.DEFAULT}

    @pytest.mark.parametrize("end", ["released", "timed out"])
    def test_a_daemon_waits_for_the_holder_of_its_whole_gpu(self, node, end):
        node.configure("version: v1\n")
        node.start("--when-idle", "wait", *(["--drain-timeout", "3"] if end == "timed out" else []))
        node.wait_ready()
        held = hold(node, "gpu")
        node.configure(per_gpu())
        node.wait_status(lambda status: "earlier config, by pod team/job" in status.reason)
        assert node.nvml.compute_modes()[0] is ComputeMode.DEFAULT
        if end == "released":
            remove_hold(node.layout, held)
        serving(node, 2)
        eventually(lambda: all(health(node).values()))

    def test_a_new_name_waits_for_the_old_ones_holders_and_keeps_the_daemon(self, node):
        node.start()
        before = pids(serving(node, 2))
        held = hold(node, "gpu")
        node.configure(per_gpu("name: gpu, rename: other, replicas: 4"))
        eventually(lambda: health(node) == {("other", 0): False, ("other", 1): True})
        assert "not offered: GPU 0 is still held" in node.mpsd("status").stdout
        remove_hold(node.layout, held)
        eventually(lambda: all(health(node).values()))
        assert pids(serving(node, 2)) == before
