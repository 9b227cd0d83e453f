"""The CDI file, with its hook run as a runtime runs it. integration/vm has the real Podman."""

import fcntl
import json
import os
import signal
import subprocess

import pytest

from integration.doubles.control import STAND_IN, on
from integration.rig import GPU, MPSD, sharing
from integration.shares_rig import SMALL, daemon_on, start, tiers
from integration.waiting import DEADLINE_S, eventually, wait_gone
from mpsd.admission import why_no_start
from mpsd.cdi.spec import device
from mpsd.root.layout import Layout
from mpsd.root.status_file import StatusFile
from mpsd.service import Snapshot
from mpsd.spec import Share
from mpsd.status import Phase, State
from tests.statuses import SPEC, status_with


@pytest.fixture
def cdi(node):
    node.env["MPSD_CDI_DIR"] = str(node.base / "cdi")
    return node.base / "cdi/mpsd.json"


def devices(cdi):
    return {each["name"]: each["containerEdits"] for each in json.loads(cdi.read_text())["devices"]}


def hook(edits, wait_s=0):
    (entry,) = edits["hooks"]
    *command, usual_wait_s, held_daemon = entry["args"]
    assert usual_wait_s == "5"
    return subprocess.Popen(
        [*command, str(wait_s), held_daemon],
        executable=entry["path"],
        env={"PATH": ""},
        stderr=subprocess.PIPE,
        text=True,
    )


def verdict(running):
    """Why the container would not start."""
    said = running.communicate(timeout=DEADLINE_S)[1]
    assert running.returncode == bool(said)
    return said


def test_each_offer_and_gpu_is_a_device_from_the_moment_of_readiness(node, cdi):
    node.nvml.load_driver("580.178.04")
    start(node, tiers("[1]"))
    whole, shared = node.nvml.uuids
    name, found = daemon_on(node, 1), devices(cdi)
    assert list(found) == ["gpu-0", "large-1", "small-1"]
    assert found["gpu-0"] == {"env": [f"CUDA_VISIBLE_DEVICES={whole}"]}
    assert found["small-1"]["env"] == [
        f"CUDA_MPS_PIPE_DIRECTORY=/mps/{name}/pipe",
        f"CUDA_VISIBLE_DEVICES={shared}",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=10",
        f"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT={shared}=2048M",
        "CUDA_MPS_CLIENT_PRIORITY=1",
    ]
    mounts = [(m["hostPath"], m["containerPath"]) for m in found["small-1"]["mounts"]]
    assert mounts == [(str(node.pipe_dir(name)), f"/mps/{name}/pipe")]


@pytest.mark.root
@pytest.mark.parametrize("as_in_the_unit", [True, False])
def test_before_driver_580_a_container_gets_the_dev_shm_that_the_servers_have(
    node, cdi, as_in_the_unit
):
    node.layout.shm.mkdir(parents=True)
    bind = f'mount --bind {node.layout.shm} /dev/shm; exec "$@"'
    wrapper = ("unshare", "--mount", "sh", "-ec", bind, "sh") if as_in_the_unit else ()
    node.start(command=(*wrapper, *MPSD, "run"))
    node.wait_ready()
    mounts = {m["containerPath"]: m["hostPath"] for m in devices(cdi)["gpu-0"]["mounts"]}
    assert mounts["/dev/shm"] == (str(node.layout.shm) if as_in_the_unit else "/dev/shm")


@on("535", "550", STAND_IN)
def test_the_hook_believes_neither_a_lagging_status_nor_a_dead_supervisor(node, cdi):
    mpsd = start(node, tiers())
    first, second = devices(cdi)["small-0"], devices(cdi)["small-1"]
    assert verdict(hook(first)) == ""
    pid = node.daemon_pid(daemon_on(node, 0))
    mpsd.send_signal(signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    wait_gone(pid)
    assert "small-0: its control daemon is not ready" in verdict(hook(first))
    assert verdict(hook(second)) == ""
    patient = hook(first, wait_s=DEADLINE_S)
    mpsd.send_signal(signal.SIGCONT)
    assert verdict(patient) == ""
    mpsd.stop(signal.SIGKILL)
    assert "mpsd is not running" in verdict(hook(second))
    node.mpsd("stop")
    assert "mpsd is not running" in verdict(hook(second))
    node.layout.status_file.unlink()
    assert "mpsd is not running" in verdict(hook(second))


def test_the_file_follows_the_plan_and_a_stale_device_starts_nothing(node, cdi):
    mpsd = start(node, tiers())
    stale = devices(cdi)
    node.configure(tiers(small=SMALL.replace("2Gi", "1Gi")))
    eventually(lambda: devices(cdi)["small-0"] != stale["small-0"])
    assert verdict(hook(devices(cdi)["small-0"], wait_s=DEADLINE_S)) == ""
    assert "has changed" in verdict(hook(stale["small-0"]))
    assert verdict(hook(stale["large-0"])) == ""
    cdi.unlink()
    eventually(cdi.exists)
    node.configure("")
    assert mpsd.finish() == 0
    assert not cdi.exists() or not any("hooks" in edits for edits in devices(cdi).values())


def test_a_start_with_mps_off_removes_the_last_file(node, cdi):
    cdi.parent.mkdir()
    cdi.write_text("{}")
    node.configure("")
    assert node.start().finish() == 0
    assert not cdi.exists()


def test_a_directory_that_cannot_be_written_is_noted_and_stops_no_daemon(node, cdi):
    cdi.parent.write_text("")
    start(node, sharing())
    assert "check --cdi-dir" in node.wait_status(lambda status: status.notes).notes["CDI file"]
    cdi.parent.unlink()
    eventually(cdi.exists)


def test_it_never_overwrites_the_config(node):
    config = node.config_file.rename(node.base / "mpsd.json")
    run = node.mpsd("run", "--config-file", config, "--cdi-dir", node.base)
    assert (run.returncode, "--cdi-dir would overwrite the config" in run.stderr) == (2, True)


HOLDERS_CASES = {
    **{state.value: status_with(state=state, name=GPU) for state in State},
    **{f"{state}, dead": status_with(state=state, name=GPU, pid=None) for state in State},
    **{f"mpsd {phase}": status_with(name=GPU)._replace(phase=phase) for phase in Phase},
    "never verified": status_with(state=State.DRAINING, name=GPU, limits=None),
    "other GPUs": status_with(name=GPU, limits=SPEC._replace(gpus=SPEC.gpus[:1])),
    "another daemon": status_with(name="nvidia.com/other"),
}
del HOLDERS_CASES["mpsd idle"]  # which has no daemon


@pytest.mark.parametrize("status", HOLDERS_CASES.values(), ids=HOLDERS_CASES)
def test_a_holders_hook_admits_whom_the_device_plugin_does(tmp_path, status):
    layout, share = Layout(tmp_path), Share(2, "GPU-cc", daemon=GPU)
    (neighbour,) = status_with(name="nvidia.com/neighbour").daemons
    status = status._replace(daemons=(neighbour, *status.daemons, neighbour))
    layout.of(GPU).pipe_dir.mkdir(parents=True)
    (file := StatusFile(layout)).update(Snapshot(status))
    with layout.of(GPU).control_lock.open("w") as lock:
        if status.daemons[1].pid:
            fcntl.lockf(lock, fcntl.LOCK_EX)
        edits = device("d", share, layout, "580")["containerEdits"]
        assert bool(verdict(hook(edits))) == bool(why_no_start(status, share))
    del file  # and its lock


@pytest.mark.root
def test_a_container_gets_the_dev_shm_of_a_daemon_that_was_adopted(node, cdi):
    node.layout.shm.mkdir(parents=True)
    bind = f'mount --bind {node.layout.shm} /dev/shm; exec "$@"'
    first = node.start(command=("unshare", "--mount", "sh", "-ec", bind, "sh", *MPSD, "run"))
    node.wait_ready()
    first.stop(signal.SIGKILL)
    second = node.start()
    node.wait_status(lambda status: status.ready and status.pid == second.pid)
    mounts = {m["containerPath"]: m["hostPath"] for m in devices(cdi)["gpu-0"]["mounts"]}
    assert mounts["/dev/shm"] == str(node.layout.shm)
