"""Each check on a healthy node and with its fault staged.

The doctor looks at every process, so each node here has PID and mount namespaces of its own.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from integration.doubles.control import fetched, on, on_every
from integration.doubles.plugin import stock_program
from integration.rig import DOUBLES, GPU, MPSD, Client, sharing, standalone
from integration.waiting import eventually, wait_gone
from mpsd.doctor.examine import CHECKS
from mpsd.gpu.model import ComputeMode
from mpsd.nvidia import CONTROL_BINARY
from mpsd.root.holds import DEVICE_PLUGIN
from mpsd.root.served import ServedRecord
from mpsd.sim.gpus import parse_node
from mpsd.status import State

pytestmark = pytest.mark.root

_PRINT_PID = 'import json, sys; print(json.load(sys.stdin)["pid"])'
_WITH_MPS_MOUNTED = """
import sys
from integration.doubles import container
root, scratch, executable, *argv = sys.argv[1:]
container.start(argv, {"/mps": root}, scratch, executable=executable).wait()
"""


class Isolated:
    def __init__(self, node):
        self.node = node
        init = ("sh", "-c", "echo up; exec sleep infinity")
        holder = node.spawn("unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *init)
        holder.wait_log("up")
        own = f"/proc/{holder.pid}/ns"
        self._enter = (
            shutil.which("nsenter"),
            f"--pid={own}/pid_for_children",
            f"--mount={own}/mnt",
        )
        node.env["PATH"] = f"{node.nvml.bin_dir}:{node.control.path.parent}:{node.env['PATH']}"

    def spawn(self, *argv, **options):
        return self.node.spawn(*self._enter, *argv, **options)

    def start(self, *flags, launcher=()):
        self.spawn(*launcher, *MPSD, "run", *flags)
        self.node.wait_ready()

    def start_daemon(self, pipe_dir, **env):
        pipe_dir.mkdir(parents=True)
        self.spawn(self.node.control.path, "-f", env=self.node.control.environment(pipe_dir) | env)
        self.node.control.ask(pipe_dir)

    def start_job(self, uid):
        argv = (sys.executable, "-IS", DOUBLES / "client.py", self.node.pipe_dir(), uid)
        return self.spawn(*argv, stdin=subprocess.PIPE)

    def start_in_container(self, executable, *argv, mps, **options):
        mps.mkdir(exist_ok=True)
        launcher = (sys.executable, "-c", _WITH_MPS_MOUNTED, mps, self.node.base)
        return self.spawn(*launcher, executable, *argv, stdin=subprocess.PIPE, **options)

    def start_lookalike(self, name, *arguments, mps):
        """A shell with the name of one of NVIDIA's programs, and like them a SIGHUP handler."""
        executable = shutil.copy("/bin/sh", self.node.base / name)
        script = "trap : HUP; echo up; read line"
        argv = (name, "-c", script, *arguments)
        self.start_in_container(executable, *argv, mps=mps).wait_log("up")

    def paste(self, command):
        mpsd = f'mpsd() {{ {shlex.join(MPSD)} "$@"; }}'
        shell = self.spawn("bash", "-ec", f"{mpsd}\n{command}")
        assert shell.finish() == 0, shell.log

    def doctor(self, *flags, **options):
        """The findings of each check."""
        program = self.spawn(*MPSD, "doctor", "--json", *flags, **options)
        code, report = program.finish(), json.loads(program.log)
        failed = [entry for entry in report["checks"] if entry["verdict"] == "fail"]
        assert (code, report["ok"]) == ((1, False) if failed else (0, True))
        for entry in report["checks"]:
            assert "not checked" not in entry["message"]
            assert bool(entry["fix"]) == (entry["verdict"] in ("warn", "fail")), entry
        return {name: [e for e in report["checks"] if e["check"] == name] for name in CHECKS}

    def finds(self, check, verdict, text, *flags):
        """The fix, once the check has said exactly this."""
        (finding,) = self.doctor(*flags)[check]
        assert (finding["verdict"], text in finding["message"]) == (verdict, True), finding
        return finding["fix"]

    def cures(self, check, verdict, text):
        """The check finds the fault, and no longer does once its fix has been pasted."""
        self.paste(self.finds(check, verdict, text))
        eventually(lambda: [entry["verdict"] for entry in self.doctor()[check]] == ["ok"])


@pytest.fixture
def host(node):
    return Isolated(node)


def files_under(root):
    # The supervisor's probes write these, by way of scratch files named after them.
    logs = ("control.log", "status.json", "state.json", "workloads.json", "clients.json")
    others = (path for path in root.rglob("*") if not any(log in path.name for log in logs))
    return {path: path.lstat()[:3] for path in others}


def test_a_healthy_node_passes_every_check_and_is_left_as_it_was(node, host, libcuda):
    node.add_library(libcuda)
    host.paste("mpsd mount-shm")
    host.start(launcher=("prlimit", "--nofile=16384"))
    host.start_lookalike("nvidia-device-plugin", f"--mps-root={node.root}", mps=node.root)
    job = Client(host.start_job(uid=1000))
    before = files_under(node.root)
    node.nvml.clear_calls()
    report = host.doctor("--client")
    verdicts = {name: [entry["verdict"] for entry in found] for name, found in report.items()}
    # tests/doctor has these two quiet: here there is no SELinux, and not the host's namespace.
    del verdicts["label"], verdicts["pid-namespace"]
    assert verdicts == {name: ["ok"] for name in verdicts}, report
    assert "uid 1000" in report["client"][0]["message"]  # root would have queued behind the job
    assert job.undisturbed
    assert (files_under(node.root), node.nvml.changing_calls()) == (before, [])


def test_a_node_with_mps_off_has_no_failure_and_gains_no_file(node, host):
    node.configure("")
    assert all(entry["verdict"] != "fail" for found in host.doctor().values() for entry in found)
    assert not node.root.exists()


def test_it_takes_the_config_of_the_running_supervisor(node, host):
    host.start()
    del node.env["MPSD_CONFIG_FILE"]
    host.finds("config", "ok", f"{node.config_file}: MPS is on")


def test_it_takes_the_config_of_a_supervisor_that_has_ended(node, host):
    host.start()
    host.paste("mpsd stop")
    del node.env["MPSD_CONFIG_FILE"]
    host.finds("supervisor", "fail", "nobody serves it")


def test_a_broken_config(node, host):
    node.configure(sharing(replicas="many"))
    host.finds("config", "fail", f"{node.config_file}:5")


def test_the_root_of_a_broken_config_is_the_one_examined(node, host):
    node.configure(sharing(replicas="many") + f"flags: {{mpsRoot: {node.root}}}\n")
    del node.env["MPSD_ROOT"]
    host.start_daemon(node.pipe_dir())
    host.finds("supervisor", "fail", "mpsd does not watch it")


def test_a_key_without_effect(node, host):
    node.configure(sharing() + "    renameByDefualt: true\n")
    assert "renameByDefault" in host.doctor()["config"][-1]["message"]


def test_no_driver(node, host):
    node.nvml.unload_driver()
    host.finds("driver", "fail", "driver")


def test_a_hung_driver_holds_up_no_other_check(node, host):
    node.nvml.hang("nvmlInit")
    host.finds("driver", "fail", "did not answer within 5 s", "--driver-timeout", "5")


def test_a_lost_gpu(node, host):
    node.nvml.lose(1)
    host.finds("driver", "fail", "GPU 1")


def test_no_control_binary(node, host):
    node.control.path.unlink()
    host.finds("binaries", "fail", str(node.control.path))


def test_no_server_binary_where_the_running_daemon_looks(node, host):
    host.start_daemon(node.pipe_dir(), PATH=str(node.control.path.parent))
    del node.env["MPSD_CONTROL_BINARY"]
    host.finds("binaries", "ok", "installed")
    node.control.server.unlink()
    host.finds("binaries", "fail", "no nvidia-cuda-mps-server on the daemon's PATH")


def test_mig_on(node, host):
    node.nvml.set_gpus([parse_node("a100.40gb").gpus[0]._replace(mig_enabled=True)])
    fix = host.finds("mig", "fail", "GPU 0 is in MIG mode")
    assert fix.startswith(f"nvidia-smi -i {node.nvml.uuids[0]} -mig 0")


def test_a_gpu_left_exclusive(node, host):
    node.nvml.set_compute_mode(1, ComputeMode.EXCLUSIVE_PROCESS)
    host.cures("compute-mode", "fail", "GPU 1 is in mode EXCLUSIVE_PROCESS with no control daemon")


def test_another_boots_state_has_no_mode_to_restore(node, host):
    node.layout.own_dir.mkdir(parents=True, exist_ok=True)
    node.layout.state_file.write_text('{"boot_id": "earlier"}')
    test_a_gpu_left_exclusive(node, host)


def test_the_fix_for_an_exclusive_gpu_spares_the_jobs_on_another(node, host):
    node.configure(standalone(train=(2, [0])))
    node.env["MPSD_STANDALONE"] = "true"
    host.start()
    os.kill(supervisor := node.status().pid, signal.SIGKILL)
    wait_gone(supervisor)
    node.nvml.set_compute_mode(1, ComputeMode.EXCLUSIVE_PROCESS)
    (finding,) = host.doctor()["compute-mode"]
    host.paste(finding["fix"])
    assert node.daemon_pid("nvidia.com/train")
    host.finds("compute-mode", "ok", "no GPU is left")


def test_no_host_pid_namespace(host):
    assert '"hostPID":true' in host.finds("pid-namespace", "warn", "not in the host's")


def test_a_parent_that_others_cannot_enter_whatever_its_name(node, host):
    private = node.base / "it's\n$(x) \x1b[2J"
    private.mkdir(mode=0o700)
    (node.base / "link").symlink_to(private)
    node.env["MPSD_ROOT"] = str(node.base / "link/mps")
    text = host.spawn(*MPSD, "doctor")
    assert text.finish() == 1
    assert all(line.isprintable() for line in text.log.split("\n"))
    host.cures("permissions", "fail", f"cannot enter {private} (mode 0700)")


@pytest.mark.parametrize("mode", [0o660, 0o606])
def test_a_socket_that_others_cannot_write(node, host, mode):
    host.start()
    node.layout.of(GPU).control_socket.chmod(mode)
    host.cures("permissions", "fail", "other users cannot connect")


def test_shm_is_not_missed_from_driver_580(node, host):
    node.nvml.load_driver("580.178.04")
    host.finds("shm", "skip", "needs no /dev/shm")


def test_shm_missing(node, host):
    host.finds("shm", "skip", "only MPS pods", "--standalone")
    ServedRecord(node.layout, DEVICE_PLUGIN).begin()
    host.finds("shm", "fail", "is missing", "--standalone")
    host.finds("shm", "fail", "is missing")
    node.layout.shm.mkdir(parents=True)
    host.cures("shm", "warn", "is a plain directory")


def test_shm_that_mount_shm_leaves_alone_is_not_sent_to_it(node, host):
    host.paste(f"mkdir -p other {node.layout.shm}; mount --bind other {node.layout.shm}")
    assert [finding["verdict"] for finding in host.doctor()["shm"]] == ["ok"]


@on_every
def test_a_daemon_started_by_hand_on_another_directory(node, host):
    host.start_daemon(node.base / "by hand/pipe")
    host.cures("other-daemons", "fail", f"on another pipe directory, {node.base}/by hand/pipe")


@pytest.mark.parametrize("detached", [False, True])
def test_the_daemon_of_an_mpsd_on_another_root_is_not_to_be_quit(node, host, detached):
    host.start()
    if detached:
        host.paste(f"kill -KILL $(mpsd status --json | python3 -c '{_PRINT_PID}')")
        node.wait_status(lambda status: status.pid is None)
    fix = host.finds("other-daemons", "fail", f"an mpsd on {node.root}", "--root", node.base)
    assert fix.startswith(f"mpsd doctor --root {node.root}")


def test_a_program_that_only_names_the_control_binary_is_no_daemon(node, host):
    (node.base / CONTROL_BINARY).write_text("up\n")
    host.spawn("tail", "-f", node.base / CONTROL_BINARY).wait_log("up")  # or journalctl -f -t
    host.finds("other-daemons", "ok", "no stray")


def test_another_daemon_on_other_gpus_is_only_a_warning(node, host):
    node.configure(standalone(train=(2, [0])))
    host.start_daemon(node.base / "other/pipe", CUDA_VISIBLE_DEVICES=node.nvml.uuids[1])
    host.finds("other-daemons", "warn", "another pipe directory", "--standalone")


def test_nvidias_supervisor_on_the_same_root(node, host):
    host.start_lookalike("mps-control-daemon", mps=node.root)
    host.finds("nvidia-daemon", "fail", "runs on this root too")
    host.finds("nvidia-daemon", "ok", "not on this root", "--root", node.base)


@pytest.mark.stock
@on("550")
def test_nvidias_real_supervisor_on_the_same_root(node, host):
    program = stock_program("mps-control-daemon")
    env = {"CONFIG_FILE": str(node.config_file)}
    host.start_in_container(program, program, mps=node.root, env=env)
    eventually(node.layout.ready.exists)
    host.finds("nvidia-daemon", "fail", "runs on this root too")


def test_mps_configured_but_nobody_serving_it(node, host):
    node.root.mkdir()
    node.layout.ready.touch()
    host.finds("supervisor", "fail", f"nobody serves it, and {node.layout.ready} is stale")


def test_a_daemon_that_nobody_watches(node, host):
    host.start_daemon(node.pipe_dir())
    host.finds("supervisor", "fail", "mpsd does not watch it")


def test_a_resource_that_cannot_start(node, host):
    node.gate().crash(GPU)
    host.spawn(*MPSD, "run")
    node.wait_daemon(State.BACKING_OFF)
    eventually(lambda: host.finds("supervisor", "fail", "simulated crash"))


def test_a_plugin_that_sees_another_mps(node, host):
    node.root.mkdir()
    host.start_lookalike("nvidia-device-plugin", mps=node.base / "elsewhere")
    host.finds("plugin", "fail", f"does not see {node.root} at /mps")


@pytest.mark.parametrize("flag", ["--mps-root", "-mps-root"])
def test_a_plugin_that_hands_pods_another_root(node, host, flag):
    host.start_lookalike("nvidia-device-plugin", flag, node.base, mps=node.root)
    host.finds("plugin", "fail", f"has --mps-root {node.base},")


def test_a_plugin_that_takes_another_root_from_the_config(node, host):
    node.configure(sharing() + f"flags: {{mpsRoot: {node.base}}}\n")
    host.start_lookalike("nvidia-device-plugin", mps=node.root)
    host.finds("plugin", "fail", f"has flags.mpsRoot {node.base},")


def test_a_low_descriptor_limit(node, host):
    host.start_daemon(node.pipe_dir())
    subprocess.run(["prlimit", f"--pid={node.daemon_pid()}", "--nofile=1024:"], check=True)
    host.cures("descriptors", "warn", "may open 1024 files")


@on("535", "550")
def test_servers_that_keep_exiting_with_nvidias_own_programs(node, host):
    node.add_library(fetched("libcuda"))
    host.start()
    host.finds("client", "fail", "cuInit returned 805", "--client")
    node.wait_daemon(State.BLOCKED)
    host.finds("servers", "fail", "Failed to start")


def test_a_client_queued_behind_another_user(node, host):
    host.start()
    first = Client(host.start_job(uid=1000))
    second = host.start_job(uid=1001)
    node.wait_status(lambda now: now.daemons[0].hazards)
    host.finds("queue", "fail", "of uid 1001 waits for the clients of uid 1000")
    first.leave()
    Client(second)
    node.wait_status(lambda now: not now.daemons[0].hazards)
    host.finds("queue", "ok", "no client waits")


@pytest.mark.parametrize("released", [False, True])
def test_a_queue_is_found_without_a_supervisor_that_reports_it(node, host, released):
    host.start()
    supervisor = node.status().pid
    if released:  # as 0.1.0 leaves the status: no offers or names, and never a hazard
        os.kill(supervisor, signal.SIGSTOP)
        status = json.loads(node.layout.status_file.read_text())
        del status["offers"], status["daemons"][0]["name"]
        node.layout.status_file.write_text(json.dumps(status))
    else:
        os.kill(supervisor, signal.SIGKILL)
        wait_gone(supervisor)
    Client(host.start_job(uid=1000))
    host.start_job(uid=1001)
    eventually(lambda: "from user 1001" in node.layout.of(GPU).control_log.read_text())
    host.finds("queue", "fail", "of uid 1001 waits for the clients of uid 1000")
    if released:
        os.kill(supervisor, signal.SIGKILL)


def test_a_client_that_has_outlived_its_server_waits_for_nobody(node, host):
    host.start()
    first = Client(host.start_job(uid=1000))
    node.wait_status(lambda now: now.daemons[0].clients)
    host.paste(f"kill -KILL {first.server}")
    node.wait_status(lambda now: not now.daemons[0].clients)
    Client(host.start_job(uid=1001))
    node.wait_status(lambda now: now.daemons[0].clients)
    host.finds("queue", "ok", "no client waits")
    os.kill(supervisor := node.status().pid, signal.SIGKILL)
    wait_gone(supervisor)
    host.start()  # which reads the log from its beginning
    node.wait_status(lambda now: now.ready and now.daemons[0].adopted and now.daemons[0].clients)
    host.finds("queue", "ok", "no client waits")


def test_cuinit_is_not_believed_without_a_daemon(host):
    host.finds("client", "fail", "cannot connect to", "--client")


def test_cuinit_gets_the_dev_shm_of_the_daemon_as_a_pod_does(node, host):
    source = node.base / "libcuda.c"
    source.write_text('#include <unistd.h>\nint cuInit() { return access("/dev/shm/ours", F_OK); }')
    subprocess.run(["cc", "-shared", "-o", node.base / "libcuda.so.1", source], check=True)
    node.add_library(node.base)
    host.paste(f"mpsd mount-shm; touch {node.layout.shm}/ours")
    bind = f'mount --bind {node.layout.shm} /dev/shm; exec "$@"'
    host.start(launcher=("unshare", "--mount", "sh", "-ec", bind, "sh"))
    host.finds("client", "ok", "cuInit returned 0", "--client")
    host.paste("test ! -e /dev/shm/ours")


def test_a_cuinit_that_hangs(node, host, libcuda):
    node.add_library(libcuda)
    node.control.switch("servers-hang")
    host.start()
    host.finds("client", "fail", "cuInit did not answer", "--client", "--driver-timeout", "5")


def test_slices_that_are_yet_to_be_made_are_no_reason_to_turn_mig_off(node, host):
    node.nvml.set_gpus("a100.40gb:mig")
    node.configure(sharing(2).replace(GPU, "mig-3g.20gb"))
    found = host.doctor("--standalone", "--mig-strategy", "mixed")
    assert [entry["verdict"] for entry in found["mig"]] == ["skip"]
    assert any("has no slices yet" in entry["message"] for entry in found["config"])


def test_an_exclusive_gpu_whose_slices_have_daemons_is_in_order(node, host):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    node.nvml.set_compute_mode(0, ComputeMode.EXCLUSIVE_PROCESS)
    node.configure(sharing(2).replace(GPU, "mig-3g.20gb"))
    host.start("--standalone", "--mig-strategy", "mixed")
    assert [entry["verdict"] for entry in host.doctor()["compute-mode"]] == ["ok"]


def test_an_exclusive_gpu_shuts_out_a_time_sliced_slice_beside_a_served_one(node, host):
    node.nvml.set_gpus("a100.40gb:2x3g.20gb")
    node.nvml.set_compute_mode(0, ComputeMode.EXCLUSIVE_PROCESS)
    entry = (
        "{{resources: [{{name: mig-3g.20gb, rename: {}, replicas: 2, devices: ['0:{}']}}]}}".format
    )
    node.configure(f"version: v1\nsharing: {{mps: {entry('a', 0)}, timeSlicing: {entry('b', 1)}}}")
    host.start("--standalone", "--mig-strategy", "mixed")
    host.finds("compute-mode", "fail", "shuts workloads out")


def test_an_exclusive_gpu_that_is_time_sliced_is_a_failure(node, host):
    node.configure(sharing().replace("mps:", "timeSlicing:"))
    node.nvml.set_compute_mode(1, ComputeMode.EXCLUSIVE_PROCESS)
    host.finds("compute-mode", "fail", "GPU 1 is in mode EXCLUSIVE_PROCESS", "--standalone")


def test_a_gpu_that_drains_on_its_way_to_time_slicing_keeps_its_mode(node, host):
    host.start("--standalone", "--when-idle", "wait")
    host.start_job(0)
    node.wait_status(lambda status: status.daemons[0].clients)
    node.configure(sharing().replace("mps:", "timeSlicing:"))
    node.wait_status(lambda status: status.daemons[0].awaits_jobs and status.offers)
    assert [entry["verdict"] for entry in host.doctor()["compute-mode"]] == ["ok"]
