"""`mpsd mig` through the real pynvml, on the C stand-in. `systemctl` only records its calls."""

import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from integration.doubles.nvml import Error
from integration.mig_rig import IN_A_CONTAINER, apply, assert_converged, configure, job, status
from integration.rig import MPSD
from integration.waiting import eventually, wait_gone
from mpsd.host import procfs
from mpsd.root.holds import holds_dir
from mpsd.sim.gpus import parse_node
from mpsd.sim.models import Shape


def test_eight_a100s_give_56_instances_after_one_reset(node):
    configure(node, "8xa100.40gb", {"a100.40gb": "1g.5gb"})
    assert "waits for a reset" in apply(node).stdout
    assert [gpu["state"] for gpu in status(node)] == ["needs-reset"] * 8
    assert node.mpsd("mig", "status").returncode == 1
    apply(node)
    assert [call.function for call in node.nvml.changing_calls()] == ["nvmlDeviceSetMigMode"] * 8

    node.nvml.reset()
    apply(node)
    assert [node.nvml.slices(gpu) for gpu in range(8)] == [["1g.5gb"] * 7] * 8
    assert len({piece["uuid"] for gpu in status(node) for piece in gpu["slices"]}) == 56
    assert_converged(node)


def test_an_a100_an_h100_and_a_t4_each_get_their_own_result(node):
    configure(node, "a100.40gb,h100.80gb,t4", {"a100.40gb": "2g.10gb", "h100.80gb": "4"})
    assert "use the strategy mixed" in apply(node).stderr
    assert [gpu["state"] for gpu in status(node)] == ["needs-reset", "applied", "unmanaged"]
    assert {call.gpu for call in node.nvml.changing_calls()} == {0, 1}
    node.nvml.reset()
    apply(node)
    assert [node.nvml.slices(gpu) for gpu in range(3)] == [["2g.10gb"] * 3, ["1g.20gb"] * 4, []]
    assert_converged(node)


def test_the_plan_for_a_driver_is_the_plan_for_the_simulator(node):
    gpus = "a30:2x1g.6gb,h200:3g.71gb:2g.35gb,b200,t4"
    configure(node, gpus, {"a30.24gb": "2", "h200-141gb": "3"})
    real = node.mpsd("mig", "plan", "--json")
    assert real.stdout == node.mpsd("mig", "plan", "--json", "--simulate", gpus).stdout
    planned = [gpu["instances"] for gpu in json.loads(real.stdout)["gpus"]]
    assert planned == [["2g.12gb"] * 2, ["2g.35gb"] * 3, ["7g.180gb"], []]
    assert node.nvml.changing_calls() == []


# One removal of each kind, a kept instance, a mode that takes effect, and one that waits.
KILLED = "h100:3g.40gb:2g.20gb,h200,a100.40gb"
CHANGES = (2 + 2) + (1 + 2) + 1


@pytest.mark.parametrize("changes", range(1, CHANGES + 1))
def test_apply_converges_after_a_kill_at_any_step(node, changes):
    configure(node, KILLED, {"h100.80gb": "2"})
    node.nvml.pause_after(changes)
    killed = node.spawn(*MPSD, "mig", "apply")
    (paused,) = eventually(lambda: node.nvml.calls("paused"))
    assert "is changing MIG partitions" in apply(node, code=1).stderr
    killed.stop(signal.SIGKILL)
    wait_gone(paused.pid)
    node.nvml.pause_after(None)

    apply(node)
    assert [node.nvml.slices(gpu) for gpu in range(2)] == [["3g.40gb"] * 2, ["7g.141gb"]]
    assert [gpu["state"] for gpu in status(node)] == ["applied", "applied", "needs-reset"]
    # Nothing is done twice, but for asking again whether the last mode needs a reset.
    assert len(node.nvml.changing_calls()) == CHANGES + (changes == CHANGES)


def test_a_gpu_in_use_is_left_alone_and_the_others_go_on(node):
    configure(node, "2xh100:2x3g.40gb", {"h100.80gb": "7"})
    user = job(node, 0, instance=2)
    assert f"in use by pid {user.pid} (cat)" in apply(node, code=1).stderr
    assert [node.nvml.slices(gpu) for gpu in range(2)] == [["3g.40gb"] * 2, ["1g.10gb"] * 7]
    assert {call.gpu for call in node.nvml.changing_calls()} == {1}
    user.finish()
    apply(node)
    job(node, 0, instance=1)
    assert_converged(node)


def test_a_graphics_job_counts_as_use(node):
    configure(node, "rtxpro6000:2x2g.48gb", {"rtxpro6000.96gb": "4"})
    renderer = node.spawn("cat", stdin=subprocess.PIPE)
    node.nvml.add_graphics_process(0, renderer.pid)
    assert f"in use by pid {renderer.pid} (cat)" in apply(node, code=1).stderr
    assert node.nvml.changing_calls() == []


def test_a_job_that_starts_while_apply_runs_is_left_alone(node):
    configure(node, "2xh100:2x3g.40gb", {"h100.80gb": "7"})
    node.nvml.pause_after(1)
    applying = node.spawn(*MPSD, "mig", "apply")
    eventually(lambda: node.nvml.calls("paused"))
    user = job(node, 1, instance=2)
    node.nvml.pause_after(None)
    assert applying.finish() == 1
    assert f"pid {user.pid}" in applying.log
    assert {call.gpu for call in node.nvml.changing_calls()} == {0}


@pytest.mark.parametrize("names_its_gpus", [True, False])
def test_an_idle_mps_daemon_holds_its_gpus(node, names_its_gpus):
    configure(node, "2xh100", {})
    visible = {"CUDA_VISIBLE_DEVICES": node.nvml.uuids[0]} if names_its_gpus else {}
    daemon = node.start_daemon(env=visible)
    assert f"MPS daemon of nvidia.com/gpu (pid {daemon.pid})" in apply(node, code=1).stderr
    assert [node.nvml.slices(gpu) for gpu in range(2)] == [[], ["7g.80gb"] * names_its_gpus]


@pytest.mark.parametrize(
    ("visible", "held"),
    [
        ("GPU-aaaa-1,GPU-bb", [0, 1]),
        ("GPU-cccc-3", [2]),
        ("cccc-3", [2]),
        ("MIG-00010100-0000-4000-8000-000000000000", [1]),
        ("GPU-aaaa-1,2", [0, 1, 2]),
    ],
)
def test_a_daemon_holds_its_gpus_however_it_names_them(node, visible, held):
    gpus, uuids = parse_node("3xh100:1g.10gb").gpus, ("GPU-aaaa-1", "GPU-bbbb-2", "cccc-3")
    configure(node, [gpu._replace(uuid=uuids[gpu.index]) for gpu in gpus], {})
    node.start_daemon(env={"CUDA_VISIBLE_DEVICES": visible})
    assert [gpu["index"] for gpu in status(node) if gpu["used_by"]] == held


@pytest.mark.root
def test_outside_the_hosts_pid_namespace_no_slice_goes_and_no_mode_changes(node):
    configure(node, "h100:2x3g.40gb,h100,h100:mig", {"h100.80gb": "7"})
    job(node, 0, instance=2)
    job(node, 1)
    contained = node.spawn(*IN_A_CONTAINER, *MPSD, "mig", "apply")
    assert contained.finish() == 1
    assert contained.log.count("outside the host's PID namespace; run it on the host, or") == 2
    assert {call.gpu for call in node.nvml.changing_calls()} == {2}


@pytest.mark.parametrize("number", [0x11, 0x12], ids=["3_SLICE_GFX", "a later driver's"])
def test_a_variant_is_not_taken_for_the_plain_profile(node, number):
    configure(node, "h100:mig", {"h100.80gb": "2"})
    node.nvml.add_mig_profile(0, Shape(number, 40, 3, 4, 2, 2), 40704)
    apply(node)
    assert node.nvml.slices(0) == ["3g.40gb"] * 2


def test_a_gpu_that_is_lost_refuses_or_hangs_does_not_stop_the_others(node):
    configure(node, "4xh100:mig", {})
    node.nvml.lose(0)
    node.nvml.fail("nvmlDeviceCreateGpuInstance", Error.NO_PERMISSION, gpu=1)
    node.nvml.hang("nvmlDeviceCreateGpuInstance", gpu=2)
    lost, refused, hung = apply(node, "--driver-timeout=8", code=1).stderr.splitlines()
    assert "GPU 0" in lost and "off the bus" in lost
    assert "GPU 1" in refused and "run as root" in refused
    assert "GPU 2" in hung and "did not answer" in hung
    assert node.nvml.slices(3) == ["7g.80gb"]


@pytest.mark.parametrize(
    ("profiles", "choices"),
    [
        ({"hello": "1"}, "a100.40gb"),
        ({"a100.40gb": "5"}, "1, 2, 3, 4, 7"),
        ({"a100.40gb": "1g.20gb"}, "1g.5gb, 1g.10gb, 2g.10gb, 3g.20gb, 4g.20gb, 7g.40gb"),
        ({"a30.24gb": "7"}, "1, 2, 4"),
    ],
)
def test_bad_settings_exit_2_before_any_gpu_is_touched(node, profiles, choices):
    configure(node, "h100,a100.40gb,a30", profiles)
    assert choices in apply(node, code=2).stderr
    assert node.nvml.changing_calls() == []
    shown = node.mpsd("mig", "status")
    assert (shown.returncode, "NVIDIA A30" in shown.stdout) == (1, True)


@pytest.mark.parametrize(("value", "code", "slices"), [("2", 0, 2), ("1g.5gb", 2, 0)])
def test_a_driver_that_lists_profiles_only_in_mig_mode(node, value, code, slices):
    configure(node, "h100", {"h100.80gb": value})
    node.nvml.hide_profiles_until_mig_is_on()
    apply(node, code=code)
    assert node.nvml.slices(0) == ["3g.40gb"] * slices


def test_dynamic_turns_the_mode_on_and_leaves_the_slices(node):
    configure(node, "h100,h100:1g.10gb", {"h100.80gb": "dynamic"})
    apply(node)
    assert [(gpu["enabled"], gpu["instances"]) for gpu in status(node)] == [
        (True, []),
        (True, ["1g.10gb"]),
    ]
    for command in ("labels", "plan"):
        result = node.mpsd(command)
        assert (result.returncode, "no slices yet" in result.stderr) == (0, True)


SPLIT = """
from pynvml import *
nvmlInit()
instance = nvmlDeviceCreateGpuInstance(nvmlDeviceGetHandleByIndex(0), 9)
for size in (NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE, NVML_COMPUTE_INSTANCE_PROFILE_2_SLICE):
    nvmlGpuInstanceCreateComputeInstance(instance, size)
"""


def test_an_instance_that_was_split_is_kept_and_made_whole(node):
    def profiles():
        return [piece["profile"] for piece in status(node)[0]["slices"]]

    configure(node, "h100:mig", {"h100.80gb": "2"})
    assert node.spawn(sys.executable, "-c", SPLIT).finish() == 0
    assert profiles() == ["1c.3g.40gb", "2c.3g.40gb"]
    apply(node)
    assert profiles() == ["3g.40gb"] * 2
    assert node.nvml.calls("nvmlGpuInstanceDestroy") == []


def test_only_disable_turns_mig_off(node):
    configure(node, "h100:2x3g.40gb,a100:1g.5gb,t4", {})
    assert "contradicts" in apply(node, "--disable", code=2).stderr
    node.configure("")
    apply(node)
    assert node.nvml.calls() == []
    assert "waits for a reset" in apply(node, "--disable").stdout
    assert [node.nvml.mig_mode(gpu) for gpu in range(2)] == [(False, False), (True, False)]
    assert node.nvml.slices(0) == node.nvml.slices(1) == []


class TestReboot:
    @pytest.fixture(autouse=True)
    def an_a100_and_an_h100(self, node):
        configure(node, "a100.40gb,h100", {})
        self.record = Path(node.env["MPSD_STATE_DIR"], "mig.json")

    def ask(self, node, code=0):
        """What it said, and how often systemctl has been asked to reboot in all."""
        result = node.mpsd("mig", "reboot-if-required")
        assert result.returncode == code, result.stderr
        calls = node.base / "bin/systemctl.calls"
        return result.stdout + result.stderr, calls.read_text().count("reboot\n")

    def boot(self):
        self.record.write_text(self.record.read_text().replace(procfs.boot_id(), "earlier"))

    def test_once_and_only_when_required(self, node):
        assert self.ask(node) == ("No reboot is required.\n", 0)
        apply(node)
        assert self.ask(node) == ("rebooting: the MIG mode of GPU 0 waits for a reset\n", 1)
        self.boot()
        node.nvml.reset()
        apply(node)
        assert self.ask(node)[1] == 1

        node.configure("")  # a later change may have a reboot of its own
        apply(node, "--disable")
        assert self.ask(node)[1] == 2

    def test_never_again_if_it_did_not_help(self, node):
        apply(node)
        self.ask(node)
        for _ in range(2):
            self.boot()
            apply(node)
            said, reboots = self.ask(node, code=1)
            assert ("not rebooting again" in said, reboots) == (True, 1)
        self.record.unlink()  # as the message says
        apply(node)
        assert self.ask(node)[1] == 2

    def test_not_on_a_record_that_cannot_be_read(self, node):
        self.record.write_text("{")
        apply(node)
        assert self.ask(node, code=1)[1] == 0

    def test_not_if_the_record_would_be_lost(self, node):
        with tempfile.TemporaryDirectory(dir="/dev/shm") as volatile:
            node.env["MPSD_STATE_DIR"] = volatile
            apply(node)
            said, reboots = self.ask(node, code=1)
        assert ("is on tmpfs" in said, reboots) == (True, 0)

    def test_not_after_a_reset_by_hand(self, node):
        apply(node)
        node.nvml.reset()
        assert self.ask(node)[1] == 0

    def test_not_under_a_job_on_another_gpu(self, node):
        apply(node)
        user = job(node, 1, instance=1)
        said, reboots = self.ask(node, code=1)
        assert (f"pid {user.pid}" in said, reboots) == (True, 0)
        node.nvml.fail("nvmlDeviceGetComputeRunningProcesses", Error.NO_PERMISSION)
        assert self.ask(node, code=1)[1] == 0

    def test_not_under_a_graphics_job_on_a_gpu_without_mig(self, node):
        node.nvml.set_gpus("a100.40gb,t4")
        apply(node)
        renderer = node.spawn("cat", stdin=subprocess.PIPE)
        node.nvml.add_graphics_process(1, renderer.pid)
        said, reboots = self.ask(node, code=1)
        assert (f"pid {renderer.pid}" in said, reboots) == (True, 0)

    def test_not_while_a_gpu_cannot_be_asked_who_uses_it(self, node):
        apply(node)
        job(node, 1, instance=1)
        node.nvml.fail("nvmlDeviceGetHandleByIndex", Error.NO_PERMISSION, gpu=1)
        said, reboots = self.ask(node, code=1)
        assert ("cannot reach GPU 1" in said, reboots) == (True, 0)

    @pytest.mark.parametrize(
        ("error", "reboots"), [(Error.NO_PERMISSION, 0), (Error.NOT_SUPPORTED, 1)]
    )
    def test_not_while_graphics_jobs_may_be_hidden(self, node, error, reboots):
        apply(node)
        node.nvml.fail("nvmlDeviceGetGraphicsRunningProcesses", error, gpu=1)
        assert self.ask(node, code=1 - reboots)[1] == reboots

    def test_not_while_a_hold_cannot_be_read(self, node):
        apply(node)
        holds_dir(node.layout).mkdir(parents=True)
        (loop := holds_dir(node.layout) / "loop.json").symlink_to(loop)
        said, reboots = self.ask(node, code=1)
        assert (str(loop) in said, reboots) == (True, 0)

    def test_a_reset_is_still_required_after_its_gpu_was_unreachable(self, node):
        apply(node)
        node.nvml.fail("nvmlDeviceGetHandleByIndex", Error.NO_PERMISSION, gpu=0)
        apply(node, code=1)
        said, reboots = self.ask(node, code=1)
        assert ("cannot reach GPU 0" in said, reboots) == (True, 0)
        node.nvml.heal()
        assert self.ask(node)[1] == 1

    def test_not_for_a_gpu_that_is_merely_open(self, node):
        node.nvml.set_mig_activation(0, Error.IN_USE)
        assert "has the GPU open" in apply(node, code=1).stderr
        assert self.ask(node)[1] == 0
        node.nvml.set_mig_activation(0, 0)
        apply(node)
        assert node.nvml.slices(0) == ["7g.40gb"]

    def test_a_refusal_by_systemd_is_reported_and_spends_nothing(self, node):
        apply(node)
        node.env["SYSTEMCTL_EXIT"] = "1"
        assert "`systemctl reboot` failed" in self.ask(node, code=1)[0]
        del node.env["SYSTEMCTL_EXIT"]
        assert self.ask(node)[1] == 2


def test_a_lock_holder_that_is_no_daemon_is_not_believed_about_its_gpus(node):
    configure(node, "2xh100", {})
    lock = node.pipe_dir() / "control_lock"
    lock.parent.mkdir(parents=True)
    hold = f"import fcntl, signal; fcntl.lockf(f := open('{lock}', 'w'), 2)"
    env = {"CUDA_VISIBLE_DEVICES": node.nvml.uuids[0]}
    holder = node.spawn(sys.executable, "-uc", f"{hold}; print('held'); signal.pause()", env=env)
    holder.wait_log("held")
    assert [gpu["index"] for gpu in status(node) if gpu["used_by"]] == [0, 1]
