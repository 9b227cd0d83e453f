"""`mpsd hold`: its place on the node, what it accepts, and the messages that must never change."""

import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from integration.doubles.control import GET_THREADS, on, on_real
from integration.holding import (
    call,
    children,
    launch_holder,
    needs_mounts,
    say,
    start_holder,
    wait_holder,
)
from integration.rig import GPU, MPSD
from integration.waiting import DEADLINE_S, eventually, wait_stopped
from mpsd import __version__
from mpsd.control import directories
from mpsd.holder.messages import new_socket, socket_path
from mpsd.host import procfs
from mpsd.root.holds import Hold, write_hold
from mpsd.spec import OfferKind
from mpsd.status import State

UUID = "GPU-0a1b2c3d-0000-4000-8000-000000000001"
# As the first version with a holder sends it. A running holder may be that old: never edit this.
START = {
    "verb": "start",
    "name": "nvidia.com/gpu",
    "uuids": [UUID],
    "active_thread_percentage": 25,
    "multi_user": False,
}
_AS_VERSION = "import mpsd; mpsd.__version__ = '0.0.1'; import mpsd.cli.main as m; exit(m.main())"


@on_real
def test_daemons_keep_their_pid_through_supervisors_in_other_mount_namespaces(node):
    """The holder finds its own copy of the binary on its own PATH, as in another image."""
    image = node.base / "image"
    image.mkdir()
    theirs = image / node.control.path.name
    theirs.write_bytes(node.control.path.read_bytes())
    theirs.chmod(0o755)
    path = f"{image}:{os.environ['PATH']}"
    holder = start_holder(node, env={"PATH": path, "MPSD_CONTROL_BINARY": ""})
    pids = set()
    for signum in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        mpsd = node.start(
            "--holder", "--on-term=detach", command=("unshare", "--mount", *MPSD, "run")
        )
        node.wait_status(lambda status, mpsd=mpsd: status.ready and status.pid == mpsd.pid)
        pids.add(pid := node.daemon().pid)
        assert node.limits() == ["25.0", "4G", "4G"]
        assert procfs.stat(pid).parent == holder.pid
        assert os.readlink(f"/proc/{pid}/exe") == str(theirs)
        mpsd.stop(signum)
        assert node.status().holder is None
        if signum is signal.SIGKILL:
            node.layout.state_file.unlink()  # so the next one has to recognise it
    assert len(pids) == 1
    eventually(lambda: not children(holder.pid))


def test_a_job_notices_no_upgrade_and_the_status_says_when_the_holder_can_go(node):
    holder = start_holder(node, command=(sys.executable, "-c", _AS_VERSION, "hold"))
    mpsd = node.start("--holder", "--on-term=detach")
    node.wait_ready()
    wait_holder(node, pid=holder.pid, version="0.0.1", out_of_date=True, idle=True)
    assert "version 0.0.1, out of date, idle" in node.mpsd("status").stdout
    job = node.connect()
    wait_holder(node, idle=False)
    mpsd.stop()
    node.start("--holder")
    node.wait_ready()
    assert not node.status().holder.idle
    assert job.undisturbed
    job.leave()
    wait_holder(node, idle=True)
    share = node.status().offers[0].devices[0]
    write_hold(node.layout, Hold(GPU, "unit", OfferKind.MPS, share))  # between two CUDA processes
    wait_holder(node, idle=False)


@on("550")
def test_a_daemon_has_the_roots_shm_and_sees_what_comes_later(node, mount):
    caps = node.base / "nvidia-caps"
    caps.mkdir()
    mount("--bind", node.base, node.base)
    mount("--make-shared", node.base)
    try:
        ours = os.stat("/dev/shm")
        start_holder(node)
        assert node.mpsd("mount-shm").returncode == 0  # after the holder's start
        node.start("--holder")
        theirs = Path(f"/proc/{node.wait_ready().daemons[0].pid}/root")
        assert (theirs / "dev/shm").samefile(node.layout.shm)
        assert os.path.samestat(os.stat("/dev/shm"), ours)
        mount("-t", "tmpfs", "caps", caps)
        (caps / "nvidia-cap12").touch()
        assert (theirs / caps.relative_to("/") / "nvidia-cap12").exists()
    finally:
        subprocess.run(["umount", "--lazy", node.layout.shm, caps], check=False)
    node.mpsd("stop")
    subprocess.run(["umount", "--lazy", node.base], check=True)


@on("550")
def test_the_holder_builds_the_daemons_command_and_stays_away_from_the_driver(node):
    stray = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=1G", "OF_THE_HOLDER": "1"}
    holder = start_holder(node, env=stray)
    node.start("--holder", env={"OF_THE_SUPERVISOR": "1"})
    pid = node.wait_ready().daemons[0].pid
    wait_holder(node, version=__version__, out_of_date=False)
    assert procfs.command_line(pid) == [str(node.control.path), "-f"]
    environment = procfs.environment(pid)
    assert environment["CUDA_VISIBLE_DEVICES"] == ",".join(node.nvml.uuids)
    assert {*stray, "OF_THE_SUPERVISOR", "NOTIFY_SOCKET"} & {*environment} == {"OF_THE_HOLDER"}
    assert {*procfs.open_paths(pid)} & {*procfs.open_paths(holder.pid)} <= {os.devnull}
    libraries = Path(f"/proc/{holder.pid}/maps").read_text()
    assert not any(name in libraries for name in ("libnvidia", "libcuda", "yaml", "asyncio"))


@on("550")
def test_the_holder_answers_the_first_versions_messages_and_skips_newer_keys(node):
    start_holder(node)
    directories.prepare(node.layout, GPU, None)
    reply = say(node, START | {"from_the_future": {"a": 1}})
    pid = reply["started"]["pid"]
    process = {"pid": pid, "start_ticks": procfs.stat(pid).start_ticks}
    assert reply["started"].items() >= (process | {"pipe_dir": str(node.pipe_dir())}).items()
    assert (reply["version"], reply["error"]) == (__version__, "")
    assert node.ask(GET_THREADS) == ["25.0"]
    os.kill(pid, signal.SIGKILL)
    (ended,) = eventually(lambda: say(node, {"verb": "describe"})["exits"])
    assert ended.items() >= (process | {"status": -9}).items()
    assert "restart the holder" in say(node, {"verb": "from the future"})["error"]


@on("550")
def test_the_supervisor_asks_as_the_first_version_did_and_skips_newer_keys(node):
    socket_path(node.layout).parent.mkdir(parents=True)
    with new_socket() as listener:
        listener.bind(str(socket_path(node.layout)))
        listener.listen()
        listener.settimeout(DEADLINE_S)
        node.start("--holder")
        heard = []
        while not node.daemon() or "its own words" not in node.daemon().reason:
            with listener.accept()[0] as connection:
                heard.append(json.loads(connection.recv(1 << 16)))
                error = "its own words" if heard[-1]["verb"] == "start" else ""
                reply = {"version": "9.0", "error": error, "from_the_future": [1]}
                connection.send(json.dumps(reply).encode())
    assert {request["verb"] for request in heard} == {"describe", "start"}
    expected = START | {"uuids": node.nvml.uuids}
    assert any(request.items() >= expected.items() for request in heard)


def test_a_bad_request_is_refused_and_starts_nothing(node):
    holder = start_holder(node)
    directories.prepare(node.layout, GPU, None)
    changes = [
        *({"name": name} for name in ("", "/tmp", "nvidia.com/..", "nvidia.com/gpu/../gpu", "a/b")),
        *({"uuids": uuids} for uuids in ([], ["0"], [f"{UUID}\n"], [f"{UUID},{UUID}"], UUID)),
        *({"active_thread_percentage": value} for value in (101, -1, "25")),
        {"multi_user": "-d"},
    ]
    for message in (*(START | change for change in changes), {}, [], b"\xff", b"[" * 60_000):
        assert "the request is refused" in say(node, message)["error"], message
    assert "cannot prepare" in say(node, START | {"name": "nvidia.com/other"})["error"]
    with call(node):  # says nothing
        assert say(node, {"verb": "describe"})["error"] == ""
    assert children(holder.pid) == []


def test_a_request_whose_caller_has_given_up_starts_nothing(node):
    holder = start_holder(node)
    directories.prepare(node.layout, GPU, None)
    holder.send_signal(signal.SIGSTOP)
    wait_stopped(holder.pid)
    with call(node) as connection:
        connection.send(json.dumps(START).encode())
    holder.send_signal(signal.SIGCONT)
    say(node, {"verb": "describe"})
    assert "started the control daemon" not in holder.log


def test_the_socket_is_roots_alone_and_a_second_holder_leaves_it(node):
    socket_path(node.layout).parent.mkdir(0o777, parents=True)
    holder = start_holder(node, umask=0)
    places = socket_path(node.layout), socket_path(node.layout).parent
    assert [stat.S_IMODE(place.stat().st_mode) for place in places] == [0o600, 0o700]
    second = launch_holder(node)
    assert second.finish() == 1
    assert "another `mpsd hold` is running" in second.log
    holder.send_signal(signal.SIGHUP)
    assert say(node, {"verb": "describe"})["error"] == ""


def test_a_holder_with_pids_of_its_own_is_named_as_the_cause(node):
    own_pids = ("unshare", "--pid", "--mount-proc", "--kill-child")
    start_holder(node, command=(*own_pids, *MPSD, "hold"))
    node.start("--holder")
    assert "hostPID: true" in node.wait_daemon(State.BACKING_OFF).reason
    assert node.nvml.changing_calls() == []


@pytest.mark.parametrize("lacks", ["mount-shm", "privileged"])
def test_a_holder_that_cannot_have_the_roots_shm_does_not_start(node, lacks):
    needs_mounts()
    if lacks == "privileged":
        node.layout.shm.mkdir(parents=True)
    holder = node.spawn("setpriv", "--bounding-set=-sys_admin", *MPSD, "hold")
    assert holder.finish() == 1
    assert lacks in holder.log
    assert not socket_path(node.layout).exists()


@on("550")
def test_the_cdi_file_goes_by_the_shm_that_a_holder_gives(node):
    start_holder(node)
    node.start("--holder", "--standalone", "--cdi-dir", node.base / "cdi")
    theirs = Path(f"/proc/{node.wait_ready().daemons[0].pid}/root/dev/shm")
    device = json.loads((node.base / "cdi/mpsd.json").read_text())["devices"][0]
    mounts = {
        each["containerPath"]: each["hostPath"] for each in device["containerEdits"]["mounts"]
    }
    assert theirs.samefile(mounts["/dev/shm"])


@on("550")
def test_doctor_misses_the_shm_that_a_holder_needs_on_any_driver(node):
    node.nvml.load_driver("580.178.04")
    start_holder(node)
    node.layout.shm.rmdir()
    node.start("--holder", "--standalone")
    assert "mount-shm" in node.wait_daemon(State.BACKING_OFF).reason
    checks = json.loads(node.mpsd("doctor", "--json").stdout)["checks"]
    assert any("mount-shm" in (c["fix"] or "") for c in checks if c["verdict"] == "fail")
