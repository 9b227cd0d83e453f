"""Faults of mpsd's own process: its log, descriptors, system calls, clock and signals."""

import ctypes
import errno
import json
import os
import resource
import signal
import struct
import sys
from functools import partial
from pathlib import Path

import pytest

from integration.doubles.log_reader import LogReader
from integration.faults.scene import BROKEN, config
from integration.rig import sharing
from integration.waiting import eventually
from mpsd.gpu.model import ComputeMode
from mpsd.host import linux, procfs

PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434
PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 24, 38
CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 1, 2
# The clock is an hour ahead for as long as the file exists.
WITH_A_CLOCK = (
    "import os, sys, time; now, ahead = time.time, sys.argv.pop(1); "
    "time.time = lambda: now() + 3600 * os.path.exists(ahead); "
    "from mpsd.cli.main import main; sys.exit(main())"
)


def forbid(call, error):
    """A seccomp filter: load the call's number, and fail it if it is this one."""
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | error), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    linux.libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    linux.libc("prctl", PR_SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))


def heed_permissions():
    if os.geteuid() == 0:
        for capability in (CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH):
            linux.libc("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)


def test_a_stalled_log_reader_holds_up_no_repair_and_loses_no_line(scene, node):
    reader = LogReader(node)
    scene.mpsd = node.start(preexec_fn=reader.attach)
    pid = scene.converge()
    reader.stall()
    os.kill(pid, signal.SIGKILL)
    pid = scene.converge(other_than=pid)
    reader.resume()
    reader.program.wait_log(f"ready: pid {pid}")
    reader.stall()  # nor the stop that follows


def test_the_last_error_waits_for_a_stalled_log_reader(node):
    reader = LogReader(node)
    reader.stall()
    node.configure(BROKEN)
    metrics = node.base / "metrics.prom"  # written just before that line
    mpsd = node.start("--metrics-file", metrics, preexec_fn=reader.attach)
    eventually(lambda: metrics.exists() and procfs.stat(mpsd.pid).state == "S")
    reader.resume()
    assert mpsd.finish() == 2
    reader.program.wait_log("many")


@pytest.mark.parametrize("closed", [(1,), (0, 1, 2)])
def test_closed_standard_streams_change_nothing(node, closed):
    mpsd = node.start("--on-term", "detach", preexec_fn=lambda: [os.close(fd) for fd in closed])
    node.wait_ready()
    streams = {os.readlink(f"/proc/{mpsd.pid}/fd/{fd}") for fd in closed}
    assert (mpsd.stop(), node.mpsd("stop").returncode, streams) == (75, 0, {os.devnull})


def test_a_closed_standard_input_is_not_an_empty_config(node):
    done = node.mpsd("render", "--config-file", "-", preexec_fn=partial(os.close, 0))
    assert (done.returncode, "standard input is closed" in done.stderr) == (2, True)


@pytest.mark.parametrize(("hard_limit", "code"), [(1024, 0), (3, 1)])
def test_a_stop_with_no_descriptor_to_spare_finishes_or_says_how_to(scene, node, hard_limit, code):
    scene.start()
    resource.prlimit(scene.mpsd.pid, resource.RLIMIT_NOFILE, (3, hard_limit))
    scene.mpsd.wait_log(os.strerror(errno.EMFILE))
    assert scene.mpsd.stop(signal.SIGINT) == code
    assert not node.layout.ready.exists()
    if code:
        assert "run out of file descriptors" in scene.mpsd.log.splitlines()[-1]
        assert node.mpsd("stop").returncode == 0


def test_too_few_descriptors_are_refused_before_anything_changes(node):
    mpsd = node.start(preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (10, 10)))
    mpsd.wait_log("ulimit -n")
    assert (mpsd.finish(), node.root.exists()) == (1, False)


@pytest.mark.parametrize(
    ("call", "error", "name"),
    [
        (PIDFD_OPEN, errno.ENOSYS, "pidfd_open"),
        (PIDFD_OPEN, errno.EPERM, "pidfd_open"),
        (PIDFD_SEND_SIGNAL, errno.EPERM, "pidfd_send_signal"),
    ],
)
def test_without_pidfds_each_command_refuses_with_the_cause(node, call, error, name):
    cause = f"{name} is not available: {os.strerror(error)}; mpsd needs Linux 5.3"
    confined = {"preexec_fn": partial(forbid, call, error)}
    doctor = node.mpsd("doctor", "--json", **confined)
    assert doctor.returncode == 1
    assert cause in json.loads(doctor.stdout)["checks"][0]["message"]
    run = node.mpsd("run", **confined)
    assert (run.returncode, cause in run.stderr, node.root.exists()) == (1, True, False)
    node.start()
    node.wait_ready()
    stop = node.mpsd("stop", **confined)
    assert (stop.returncode, cause in stop.stderr) == (1, True)


@pytest.mark.parametrize("hidden", [".", ".mpsd", "nvidia.com", "nvidia.com/gpu/pipe"])
def test_a_stop_that_cannot_read_the_root_fails(node, hidden):
    node.pipe_dir().mkdir(parents=True)
    node.layout.own_dir.mkdir()
    (node.root / hidden).chmod(0)
    stop = node.mpsd("stop", preexec_fn=heed_permissions)
    (node.root / hidden).chmod(0o755)
    assert (stop.returncode, os.strerror(errno.EACCES) in stop.stderr) == (1, True)
    assert node.mpsd("stop", preexec_fn=heed_permissions).returncode == 0


def test_reload_gets_its_own_answer_after_the_clock_steps_back(scene, node):
    (ahead := node.base / "ahead").touch()
    command = (sys.executable, "-c", WITH_A_CLOCK, ahead, "run")
    scene.mpsd = node.start("--no-watch", command=command)
    scene.converge()
    ahead.unlink()
    node.nvml.set_init_delay(0.3)  # the answer comes after the first look for it
    node.configure(config(gpus=(0, 9)))
    assert node.mpsd("reload").returncode == 2


def test_reload_does_not_call_an_edit_unchanged_that_was_just_applied(scene, node):
    scene.start()
    node.configure(config(replicas=8))
    scene.converge(replicas=8)
    assert node.mpsd("reload").stdout.startswith("already applied: ")
    assert node.mpsd("reload").stdout.startswith("unchanged: ")


@pytest.mark.parametrize("waiting", [False, True])
def test_a_sighup_to_a_driver_call_that_had_mpsds_name_is_not_lost(node, waiting):
    for gpu in range(2):  # so the call that waits to set the modes is never made
        node.nvml.set_compute_mode(gpu, ComputeMode.EXCLUSIVE_PROCESS)
    program = node.base / "mps-control-daemon"
    program.write_text("from mpsd.cli.control_daemon import main\nraise SystemExit(main())")
    node.nvml.set_init_delay(1)
    mpsd = node.start(command=[sys.executable, program])

    def renamed_children():
        pids = map(int, Path(f"/proc/{mpsd.pid}/task/{mpsd.pid}/children").read_text().split())
        found = [pid for pid in pids if procfs.command_line(pid)[:1] == ["mpsd-call"]]
        return len(found) == 2 and found  # the oldest first

    child = eventually(renamed_children)[waiting]
    assert procfs.command_line(mpsd.pid)[0] == str(program)
    os.kill(child, signal.SIGHUP)
    node.nvml.set_init_delay(0)
    mpsd.wait_log("received SIGHUP")
    node.wait_ready()


def test_a_truncated_status_is_written_again(scene, node):
    pid = scene.start()
    scene.probes()
    os.truncate(node.layout.status_file, 0)
    assert scene.converge() == pid


def test_off_is_not_ready_once_a_start_has_failed_on_a_read_only_root(mount, node):
    node.configure("")
    assert node.mpsd("run").returncode == 0
    mount("--bind", "-o", "ro", node.root, node.root)
    del node.env["MPSD_CONFIG_FILE"]  # given the file, `wait` would compare it by itself
    node.configure("# still off\n")
    assert node.mpsd("wait", "--timeout", "0").returncode == 0
    node.configure(sharing())
    assert node.mpsd("run", "--config-file", node.config_file).returncode == 1
    wait = node.mpsd("wait", "--timeout", "0")
    assert (wait.returncode, "now turns MPS on" in wait.stderr) == (1, True)
    assert node.mpsd("status").returncode == 1


def test_a_start_that_fails_early_withdraws_the_readiness_of_off(node):
    node.configure("")
    assert node.mpsd("run").returncode == 0
    node.configure(sharing())
    assert node.mpsd("run", preexec_fn=partial(forbid, PIDFD_OPEN, errno.ENOSYS)).returncode == 1
    assert not node.layout.ready.exists()
    assert "pidfd_open" in node.status().reason
