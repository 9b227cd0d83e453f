"""Checks of what MPS stands on: the config, the driver, its programs, the GPUs and the kernel."""

import os
import re
from pathlib import Path

from mpsd.control import binary
from mpsd.control.layout import CONTROL_BINARY, SERVER_BINARY
from mpsd.doctor.finding import Findings, fail, ok, shell, skip, warn
from mpsd.doctor.neighbours import control_daemons, gpus_of
from mpsd.doctor.scene import Scene
from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.host.pid_namespace import in_host_pid_namespace
from mpsd.status import ReloadResult
from mpsd.text import count

MIN_OPEN_FILES = 16384  # NVIDIA's advice
HOST_PID_NAMESPACE = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO


def check_config(scene: Scene) -> Findings:
    path, last = scene.settings.config_file, scene.status.last_reload
    explain = shell("mpsd", "plan", "--config-file", path)
    if scene.config_error:
        yield fail(scene.config_error, f"{explain}  # after correcting the file")
    elif scene.supervised and last and last.result is ReloadResult.REFUSED:
        yield fail(f"mpsd has refused its config: {last.message}", scene.mpsd("reload"))
    else:
        yield ok(f"{path}: MPS is {'on' if scene.config and scene.config.wants_mps else 'off'}")
    for warning in (
        scene.status.warnings if scene.supervised or not scene.plan else scene.plan.warnings
    ):
        yield warn(warning, f"{explain}  # after correcting the file")


def check_driver(scene: Scene) -> Findings:
    kernel_log = "dmesg | grep -E 'NVRM|Xid'"
    if scene.node is None:
        yield fail(scene.driver_error, "modprobe nvidia && nvidia-smi  # once it is installed")
    elif scene.node.faults:
        yield from (fail(fault, kernel_log) for fault in scene.node.faults)
    elif not scene.gpus:
        yield fail("the driver finds no GPU", f"lspci -d 10de: ; {kernel_log}")
    else:
        yield ok(f"driver {scene.node.driver_version}, {count(len(scene.gpus), 'GPU')}")


def check_binaries(scene: Scene) -> Findings:
    missing = fail if scene.wants_mps else warn
    install = "apt-get install nvidia-cuda-mps  # Debian's name; take the driver's own version"
    given = scene.settings.control_binary
    # A running daemon's own view counts: it may be in a container, or have another PATH.
    pid = next(iter(scene.daemon_pids().values()), 0)
    if given is None and (path := procfs.environment(pid).get("PATH")):
        directories = [f"/proc/{pid}/root/{entry}" for entry in path.split(os.pathsep)]
        where = f"the daemon's PATH ({path})"
    else:
        try:
            control = binary.find_binary(given)
        except HostError as error:
            yield missing(str(error), install)
            return
        directories = binary.search_path(control)
        where = f"PATH or beside {control}"
    if binary.which(SERVER_BINARY, directories):
        yield ok(f"{CONTROL_BINARY} and {SERVER_BINARY} are installed")
    else:
        yield missing(f"no {SERVER_BINARY} on {where}, so every client would fail", install)


def check_compute_mode(scene: Scene) -> Findings:
    if not scene.gpus:
        yield skip("no GPU")
        return
    if 0 in scene.daemon_pids().values():
        yield skip("the control daemon is in another PID namespace")
        return
    served = {uuid for pid in control_daemons() for uuid in gpus_of(pid, scene.gpus)}
    if scene.supervised:  # it keeps the mode while it repairs a daemon
        served.update(*(daemon.limits.uuids for daemon in scene.status.daemons if daemon.limits))
    # `mpsd stop` would also end the daemons that still run, and their jobs.
    ours = not (scene.supervised or scene.daemon_pids()) and scene.layout.state_file.exists()
    # On a node that shares nothing, an administrator may well want exclusive GPUs.
    meant_to_share = scene.config and scene.config.sharing and not scene.settings.standalone
    for gpu in scene.gpus:
        reset = shell("nvidia-smi", "-i", gpu.uuid, "-c", "DEFAULT")
        if gpu.compute_mode is ComputeMode.PROHIBITED:
            yield fail(f"GPU {gpu.index} is in mode PROHIBITED, so nothing can run on it", reset)
        elif gpu.compute_mode is not ComputeMode.DEFAULT and gpu.uuid not in served:
            yield (fail if ours or meant_to_share else warn)(
                f"GPU {gpu.index} is in mode {gpu.compute_mode.name} with no control daemon, so "
                "a second process on it fails",
                scene.mpsd("stop") if ours else reset,
            )


def check_mig(scene: Scene) -> Findings:
    if not scene.gpus or not scene.wants_mps:
        yield skip("MPS is off" if scene.gpus else "no GPU")
        return
    working = bool(scene.plan and scene.plan.daemons) or (scene.supervised and scene.status.ready)
    for gpu in scene.gpus:
        if gpu.mig_enabled:
            yield (warn if working else fail)(
                f"GPU {gpu.index} is in MIG mode, so MPS cannot share it",
                shell("nvidia-smi", "-i", gpu.index, "-mig", 0) + "  # destroys its MIG slices",
            )


def check_pid_namespace(scene: Scene) -> Findings:
    pid = scene.status.pid
    if pid == 0:
        yield skip("mpsd is in a PID namespace that is not visible from here")
        return
    if not in_host_pid_namespace() or (pid and not procfs.counts_pids_as_we_do(pid)):
        patch = '{"spec":{"template":{"spec":{"hostPID":true}}}}'
        yield warn(
            f"{'mpsd' if pid else 'this process'} is not in the host's PID namespace, so it can "
            "neither name clients, nor end them in good order, nor signal the device plugin",
            shell("kubectl", "-n", "mpsd", "patch", "daemonset", "mpsd", "-p", patch)
            + "  # replaces the pods, so drain first; with Docker, --pid=host",
        )


def check_descriptors(scene: Scene) -> Findings:
    pids = {f"the daemon of {name}": pid for name, pid in scene.daemon_pids().items() if pid}
    if not pids:
        yield skip("no control daemon to look at")
    for who, pid in pids.items():
        limits = Path(f"/proc/{pid}/limits").read_text()  # prlimit(2) would need privileges
        soft = re.search(r"^Max open files +([0-9]+)", limits, re.MULTILINE)
        if soft and int(soft[1]) < MIN_OPEN_FILES:
            yield warn(
                f"{who} may open {soft[1]} files; below {MIN_OPEN_FILES} its servers can fail "
                "with 'failed to create/open SHM segment'",
                shell("prlimit", "--pid", pid, f"--nofile={MIN_OPEN_FILES}")
                + "  # for its next server; to make it last, raise LimitNOFILE",
            )
