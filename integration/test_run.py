"""`mpsd run` from start to stop, and what it does with bad input."""

import shutil
import signal
from pathlib import Path
from resource import RLIMIT_NOFILE, prlimit

import pytest

from integration.doubles.control import STAND_IN, on, on_every, on_real
from integration.doubles.nvml import Error
from integration.rig import GPU, MPSD, sharing, standalone
from integration.waiting import alive, eventually, wait_stopped
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.sim.gpus import parse_node
from mpsd.status import Phase, State

DEFAULT, EXCLUSIVE = ComputeMode.DEFAULT, ComputeMode.EXCLUSIVE_PROCESS
MULTI_USER = sharing().replace("  mps:\n", "  mps:\n    multiUser: true\n")


@on_every
def test_the_daemon_has_its_limits_before_ready_appears_and_a_stop_undoes_all(node):
    node.nvml.set_gpus("8xv100.16gb")
    node.nvml.set_compute_mode(5, ComputeMode.PROHIBITED)
    before = node.nvml.compute_modes()
    node.trap(signal.SIGSTOP, ".ready")
    mpsd = node.start_stepped()
    wait_stopped(mpsd.pid)
    assert not node.layout.ready.exists()
    assert "READY=1" not in node.notify.lines
    assert node.layout.of(GPU).started.exists()
    assert node.limits(gpus=8) == ["25.0", *["4G"] * 8]
    assert node.nvml.compute_modes() == [EXCLUSIVE] * 8

    mpsd.send_signal(signal.SIGCONT)
    node.notify.wait_for("READY=1")
    assert node.layout.ready.exists()
    assert node.notify.wait_for("STATUS=")

    assert mpsd.stop(signal.SIGTERM) == 0
    node.notify.wait_for("STOPPING=1")
    assert node.processes() == []
    assert node.nvml.compute_modes() == before
    assert not node.layout.ready.exists()
    assert not node.layout.of(GPU).started.exists()


@on_every
def test_standalone_resources_get_a_daemon_each_with_only_their_own_gpus(node):
    node.nvml.set_gpus("v100.16gb,a100.40gb,v100.16gb,t4.16gb")
    node.configure(standalone(train=(2, [1, 2]), serve=(8, [0])))
    node.start("--standalone")
    node.wait_ready()
    uuids = node.nvml.uuids
    for resource, gpus, limits in (
        ("nvidia.com/train", uuids[1:3], ["50.0", "20G", "8G"]),
        ("nvidia.com/serve", uuids[:1], ["12.0", "2G"]),
    ):
        environment = procfs.environment(node.daemon_pid(resource))
        assert environment["CUDA_VISIBLE_DEVICES"].split(",") == gpus
        assert node.limits(resource, gpus=4) == limits
    assert node.nvml.compute_modes() == [EXCLUSIVE, EXCLUSIVE, EXCLUSIVE, DEFAULT]


def test_the_daemon_inherits_nothing_and_any_user_can_reach_it(node):
    stray = {"CUDA_MPS_PROTOCOL_VERSION": "3", "CUDA_VISIBLE_DEVICES": "0"}
    node.start(env=stray, umask=0o077)
    node.wait_ready()
    environment = procfs.environment(node.daemon_pid())
    assert not {"NOTIFY_SOCKET", "CUDA_MPS_PROTOCOL_VERSION"} & environment.keys()
    assert environment["CUDA_VISIBLE_DEVICES"] == ",".join(node.nvml.uuids)
    for directory in (node.root, *node.pipe_dir().parents[:2], node.pipe_dir()):
        assert directory.stat().st_mode & 0o111 == 0o111


def test_compute_mode_keep_sets_no_mode(node):
    mpsd = node.start("--compute-mode", "keep")
    node.wait_ready()
    assert mpsd.stop() == 0
    assert node.nvml.changing_calls() == []


@pytest.mark.parametrize("config", ["", "version: v1\n", sharing(replicas=1)])
def test_with_nothing_to_share_it_announces_ready_and_exits_without_nvml(node, config):
    node.configure(config)
    assert node.start("--control-binary", "/absent").finish() == 0
    node.notify.wait_for("READY=1")
    assert node.layout.ready.exists()
    assert node.nvml.calls() == []
    assert node.processes() == []
    assert node.mpsd("wait", "--timeout", "0").returncode == 0


@pytest.mark.parametrize(("replicas", "driver_s"), [("many", 0), (49, 0), (49, 2.5)])
def test_a_refusal_while_mps_is_off_keeps_ready_and_shows(node, replicas, driver_s):
    node.nvml.set_init_delay(driver_s)  # a slow one outlasts the look before the root is touched
    metrics = node.env["MPSD_METRICS_FILE"] = node.base / "mpsd.prom"
    node.configure("")
    assert node.mpsd("run").returncode == 0
    assert "mpsd_last_reload_successful 1" in metrics.read_text()
    node.configure(sharing(replicas))
    assert node.mpsd("run").returncode == 2
    assert node.layout.ready.exists()
    assert "refused" in node.mpsd("status").stdout
    assert "refused" in node.mpsd("wait", "--timeout", "0").stderr
    assert "mpsd_last_reload_successful 0" in metrics.read_text()
    assert 'mpsd_reloads_total{result="refused"} 1' in metrics.read_text()


@pytest.mark.parametrize("at_fault", ["config", "root"])
def test_a_failed_start_after_a_boot_leaves_no_ready_in_the_metrics(node, at_fault):
    metrics = node.env["MPSD_METRICS_FILE"] = node.base / "mpsd.prom"
    node.configure("")
    assert node.mpsd("run").returncode == 0
    shutil.rmtree(node.root)
    if at_fault == "config":
        node.configure(sharing("many"))
    else:
        node.root.touch()
    assert node.mpsd("run").returncode != 0
    assert "mpsd_ready 0" in metrics.read_text()
    assert "mpsd_last_reload_successful 0" in metrics.read_text()
    assert not node.root.is_dir()


@pytest.mark.parametrize("config", ["", sharing(), sharing("many")])
def test_the_metrics_never_overwrite_the_config(node, config):
    node.configure(config)
    mpsd = node.start("--metrics-file", node.config_file)
    assert mpsd.finish() == 2
    assert "--metrics-file would overwrite the config" in mpsd.log
    assert node.config_file.read_text() == config


@pytest.mark.parametrize("command", ["plan", "labels", "doctor"])
def test_no_command_blames_the_config_for_an_unreachable_gpu(node, command):
    node.configure(standalone(train=(2, [1])))
    node.nvml.lose(1)
    done = node.mpsd(command, "--standalone")
    assert (done.returncode, "cannot reach GPU 1" in done.stdout + done.stderr) == (1, True)
    assert "after correcting the file" not in done.stdout


def test_an_unreachable_gpu_delays_no_refusal_but_that_of_a_config_that_names_it(node):
    node.nvml.lose(1)
    node.configure(sharing(replicas=49))
    assert node.mpsd("run").returncode == 2
    assert not node.root.exists()
    node.configure(standalone(train=(2, [1])))
    node.start("--standalone")
    node.wait_status(lambda status: "cannot reach GPU 1" in status.reason)
    node.nvml.recover(1)
    node.wait_ready()


def test_when_idle_wait_stays_up_and_follows_the_config_on_and_off(node):
    node.configure("")
    mpsd = node.start("--when-idle", "wait")
    assert node.wait_ready().phase is Phase.IDLE
    node.configure(sharing())
    pid = node.wait_daemon().pid
    node.configure("")
    node.wait_status(lambda status: status.ready and status.phase is Phase.IDLE)
    assert not alive(pid)
    assert node.nvml.compute_modes() == [DEFAULT] * 2
    assert mpsd.poll() is None
    assert mpsd.stop() == 0


def test_wait_blocks_until_ready_and_says_why_when_it_gives_up(node):
    node.nvml.unload_driver()
    waiting = node.spawn(*MPSD, "wait")
    node.start()
    node.wait_status(lambda status: status.pid and "driver" in status.reason)
    impatient = node.mpsd("wait", "--timeout", "200ms")
    assert (impatient.returncode, "driver" in impatient.stderr) == (1, True)
    waiting.wait_log("driver")  # with no timeout, there is no other moment to say it
    assert waiting.poll() is None
    node.nvml.load_driver()
    assert waiting.finish() == 0
    assert node.limits() == ["25.0", "4G", "4G"]


def test_wait_is_not_satisfied_by_readiness_for_an_older_config(node):
    mpsd = node.start("--no-watch")
    node.wait_ready()
    node.configure(sharing(replicas=2))
    assert node.mpsd("wait", "--timeout", "200ms").returncode == 1
    waiting = node.spawn(*MPSD, "wait")
    mpsd.send_signal(signal.SIGHUP)
    assert waiting.finish() == 0
    assert node.limits() == ["50.0", "8G", "8G"]


def test_wait_for_one_resource_ignores_the_others(node):
    node.configure(standalone(train=(2, [0]), serve=(2, [1])))
    node.gate().hold("train")
    node.start("--standalone")
    assert node.mpsd("wait", "--resource", "nvidia.com/serve").returncode == 0
    assert node.mpsd("wait", "--resource", "nvidia.com/train", "--timeout", "0.2").returncode == 1
    holder = node.hold_front_end("nvidia.com/serve")
    node.configure(standalone(train=(2, [0]), serve=(4, [1])))
    node.wait_daemon(lambda daemon: daemon.limits_pending, "nvidia.com/serve")
    assert node.mpsd("wait", "--resource", "serve", "--timeout", "0.2").returncode == 1
    holder.finish()
    assert node.mpsd("wait", "--resource", "serve").returncode == 0
    assert node.limits("nvidia.com/serve") == ["25.0", "4G"]


@on_every
@pytest.mark.parametrize("supervisor", ["running", "detaching", "killed"])
def test_stop_tears_down_with_or_without_a_supervisor(node, supervisor):
    mpsd = node.start("--on-term", "detach" if supervisor == "detaching" else "stop")
    node.wait_ready()
    if supervisor == "killed":
        mpsd.stop(signal.SIGKILL)
    assert node.mpsd("stop").returncode == 0
    assert node.daemon_pid() is None
    assert node.nvml.compute_modes() == [DEFAULT] * 2
    assert not node.layout.ready.exists()
    mpsd.finish()
    assert node.mpsd("stop").returncode == 0


@on("550", STAND_IN)
def test_the_demo_says_which_binary_it_uses_and_leaves_nothing(node):
    real = node.control.kind != STAND_IN
    node.env = {
        "PYTHONPATH": node.env["PYTHONPATH"],
        "PATH": str(node.control.path.parent) if real else "",
        "TMPDIR": f"{node.base}/",
    }
    before = set(node.base.iterdir())
    demo = node.mpsd("demo")
    assert demo.returncode == 0, demo.stderr
    assert (str(node.control.path) if real else "stand-in") in demo.stdout
    assert "60.0 % of threads, and memory 8G\nmpsd exec --resource large: 60 %" in demo.stdout
    assert "--resource small: 10 % of threads, 2048M, low priority" in demo.stdout
    assert set(node.base.iterdir()) == before


@pytest.mark.parametrize("length", [39, 44])
def test_the_demo_runs_under_a_tmpdir_on_either_side_of_its_limit(node, length):
    (long := node.base / "x".ljust(length - len(str(node.base)) - 1, "x")).mkdir()
    node.env = {"PYTHONPATH": node.env["PYTHONPATH"], "PATH": "", "TMPDIR": str(long)}
    assert node.mpsd("demo").returncode == 0


def test_a_refused_config_exits_2_before_anything_changes(node):
    node.configure(sharing(replicas="many"))
    run = node.mpsd("run")
    assert run.returncode == 2
    assert f"{node.config_file}:5" in run.stderr
    assert "replicas" in run.stderr
    assert not node.root.exists()
    assert node.nvml.calls() == []


def test_too_many_replicas_for_the_gpu_exit_2_with_no_gpu_changed(node):
    node.configure(sharing(replicas=49))
    run = node.mpsd("run")
    assert (run.returncode, "48" in run.stderr) == (2, True)
    assert not node.layout.ready.exists()
    assert node.nvml.changing_calls() == []


def test_a_pipe_path_past_87_bytes_is_refused_with_the_fix(node):
    root = node.base / ("x" * (88 - len(f"{node.base}//{GPU}/pipe")))
    run = node.mpsd("run", "--root", root)
    assert run.returncode == 2
    assert "87 bytes" in run.stderr
    assert "by 1" in run.stderr
    assert not (root / ".ready").exists()
    assert node.nvml.changing_calls() == []


def check_named_and_harmless(node, mpsd, *words):
    """A fault of the host is in the log and the status, and costs the node nothing."""
    for word in words:
        mpsd.wait_log(word)
        node.wait_status(lambda status, word=word: word in status.reason)
    eventually(lambda: node.nvml.compute_modes() == [DEFAULT] * 2)
    assert not node.layout.ready.exists()
    assert "READY=1" not in node.notify.lines
    assert mpsd.stop() == 0
    assert node.nvml.compute_modes() == [DEFAULT] * 2


def test_a_missing_driver_is_named(node):
    node.nvml.unload_driver()
    check_named_and_harmless(node, node.start(), "driver is not loaded")


def test_a_missing_binary_is_named(node):
    mpsd = node.start("--control-binary", node.base / "absent")
    check_named_and_harmless(node, mpsd, "absent is missing", "--control-binary")


def test_a_binary_that_cannot_run_is_named(node):
    node.control.path.write_bytes(b"\x7fELF, cut short")
    check_named_and_harmless(node, node.start(), "Exec format error", "reinstall")


@pytest.mark.parametrize("how", ["refuses", "ignores"])
def test_a_gpu_that_will_not_go_exclusive_is_named_and_the_others_go_back(node, how):
    if how == "refuses":
        node.nvml.fail("nvmlDeviceSetComputeMode", Error.NOT_SUPPORTED, gpu=1)
    else:
        node.nvml.ignore_compute_mode(1)
    check_named_and_harmless(node, node.start(), "EXCLUSIVE_PROCESS", "--compute-mode keep")


def test_a_label_that_cannot_be_set_is_named(node, mount):
    mount("-t", "tmpfs", "tmpfs", "/sys/fs")
    Path("/sys/fs/selinux").mkdir()
    Path("/sys/fs/selinux/enforce").write_text("1")
    node.root.mkdir()
    mount("-t", "ramfs", "ramfs", node.root)  # it keeps no labels
    check_named_and_harmless(node, node.start(), "cannot label", "--selinux-label off")


@on_real
def test_multi_user_on_a_binary_that_lacks_it_is_named(node):
    node.configure(MULTI_USER)
    check_named_and_harmless(node, node.start(), "no multi-user mode", "multiUser")


@pytest.mark.root
def test_multi_user_lets_two_users_share_a_server(node):
    node.control.switch("multiuser")
    node.configure(MULTI_USER)
    node.start()
    node.wait_ready()
    assert node.connect(uid=1001).server == node.connect(uid=1002).server


@on_every
def test_a_gpu_that_cannot_report_its_memory_is_served_without_that_limit(node):
    first, second = parse_node("2xv100.16gb").gpus
    node.nvml.set_gpus([first._replace(memory_mib=None), second])
    mpsd = node.start()
    (warning,) = node.wait_ready().warnings
    assert "memory" in warning
    assert warning in mpsd.log
    assert node.ask("get_default_device_pinned_mem_limit 0") == []
    assert node.ask("get_default_device_pinned_mem_limit 1") == ["4G"]
    assert node.daemon().state is State.READY


def test_the_variables_of_a_hand_made_set_up_draw_a_warning(node):
    env = {"CUDA_VISIBLE_DEVICES": "1"}
    planned = node.mpsd("plan", "--standalone", env=env)
    assert "CUDA_VISIBLE_DEVICES" in planned.stderr
    assert "devices" in planned.stderr
    node.start("--standalone", env=env)
    assert ["CUDA_VISIBLE_DEVICES" in each for each in node.wait_ready().warnings] == [True]


def test_a_daemon_may_open_as_many_files_as_the_hard_limit_allows(node):
    node.start(command=("prlimit", "--nofile=1024:4096", *MPSD, "run"))
    node.wait_ready()
    assert prlimit(node.daemon_pid(), RLIMIT_NOFILE) == (4096, 4096)
