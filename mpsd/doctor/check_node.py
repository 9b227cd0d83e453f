"""Checks of what MPS stands on: the config, the driver, its programs, the GPUs and the kernel."""

import os
import re
from pathlib import Path

from mpsd.control import binary
from mpsd.control.leftovers import has_modes_to_restore
from mpsd.doctor.check_neighbours import control_daemons, gpus_of
from mpsd.doctor.facts import NodeFacts
from mpsd.doctor.finding import Findings, fail, ok, shell, skip, warn
from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.host.pid_namespace import in_host_pid_namespace
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY, default_mode_command, mig_off_command
from mpsd.root.status_file import counts_our_pids
from mpsd.status import ReloadResult
from mpsd.text import count

MIN_OPEN_FILES = 16384  # NVIDIA's advice


def check_config(facts: NodeFacts) -> Findings:
    path, last = facts.settings.config_file, facts.status.last_reload
    explain = shell("mpsd", "plan", *facts.settings.plan_flags)
    if facts.config_error:
        yield fail(facts.config_error, f"{explain}  # after correcting the file")
    elif facts.supervised and last and not last.taken:
        verb = "refused" if last.result is ReloadResult.REFUSED else "yet to apply"
        yield fail(f"mpsd has {verb} its config: {last.message}", facts.mpsd("reload"))
    else:
        yield ok(f"{path}: MPS is {'on' if facts.config and facts.config.wants_mps else 'off'}")
    for warning in (
        facts.status.warnings if facts.supervised or not facts.plan else facts.plan.warnings
    ):
        yield warn(warning, f"{explain}  # after correcting the file")


def check_driver(facts: NodeFacts) -> Findings:
    kernel_log = "dmesg | grep -E 'NVRM|Xid'"
    if facts.node is None:
        yield fail(facts.driver_error, "nvidia-smi  # which works once that is mended")
    elif facts.node.faults:
        yield from (fail(fault, kernel_log) for fault in facts.node.faults)
    elif not facts.gpus:
        yield fail("the driver finds no GPU", f"lspci -d 10de: ; {kernel_log}")
    else:
        yield ok(f"driver {facts.node.driver_version}, {count(len(facts.gpus), 'GPU')}")


def check_binaries(facts: NodeFacts) -> Findings:
    missing = fail if facts.wants_mps else warn
    install = (
        f"apt-get install {binary.DEBIAN_PACKAGE}  # in the driver's version; {binary.ELSEWHERE}"
    )
    given = facts.settings.control_binary
    # A running daemon's own view counts: it may be in a container, or have another PATH.
    pid = next(iter(facts.daemon_pids().values()), 0)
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


def check_compute_mode(facts: NodeFacts) -> Findings:
    if not facts.gpus:
        yield skip("no GPU")
        return
    if 0 in facts.daemon_pids().values():
        yield skip("the control daemon is in another PID namespace")
        return
    served = {uuid for pid in control_daemons() for uuid in gpus_of(pid, facts.gpus)}
    if facts.supervised:  # it keeps the mode while it repairs a daemon
        served.update(*(daemon.limits.uuids for daemon in facts.status.daemons if daemon.limits))
    turns = (share for share in facts.shares if share.takes_turns)
    sliced = {share.gpu_uuid for share in turns if served.isdisjoint((share.uuid, share.gpu_uuid))}
    served |= {gpu.uuid for gpu in facts.gpus for piece in gpu.mig_devices if piece.uuid in served}
    # `mpsd stop` would also end the daemons that still run, and their jobs.
    ours = not (facts.supervised or facts.daemon_pids()) and has_modes_to_restore(facts.layout)
    # On a node that shares nothing, an administrator may well want exclusive GPUs.
    meant_to_share = facts.config and facts.config.sharing and not facts.settings.standalone
    for gpu in facts.gpus:
        reset = default_mode_command(gpu.uuid)
        if (mode := gpu.compute_mode).shuts_out(taking_turns=gpu.uuid in sliced):
            yield fail(
                f"GPU {gpu.index} is in mode {mode.name}, which shuts workloads out",
                facts.mpsd("stop") if ours and mode is not ComputeMode.PROHIBITED else reset,
            )
        elif gpu.compute_mode is not ComputeMode.DEFAULT and gpu.uuid not in served:
            yield (fail if ours or meant_to_share else warn)(
                f"GPU {gpu.index} is in mode {gpu.compute_mode.name} with no control daemon, so "
                "a second process on it fails",
                facts.mpsd("stop") if ours else reset,
            )


def check_mig(facts: NodeFacts) -> Findings:
    if not facts.gpus or not facts.wants_mps:
        yield skip("MPS is off" if facts.gpus else "no GPU")
        return
    names_slices = facts.config and facts.config.names_slices
    if facts.settings.standalone and (facts.plan or facts.supervised or names_slices):
        yield skip("--standalone shares slices too; the plan warns of any that it leaves out")
        return
    working = bool(facts.plan and facts.plan.daemons) or (facts.supervised and facts.status.ready)
    for gpu in facts.gpus:
        if gpu.mig_enabled and facts.settings.standalone:
            yield warn(
                f"GPU {gpu.index} is in MIG mode, so the config can name only its slices",
                "nvidia-smi -L  # lists them",
            )
        elif gpu.mig_enabled:
            yield (warn if working else fail)(
                f"GPU {gpu.index} is in MIG mode, so MPS cannot share it",
                mig_off_command(gpu.uuid) + "  # destroys its MIG slices",
            )


def check_pid_namespace(facts: NodeFacts) -> Findings:
    pid = facts.status.pid
    if pid == 0:
        yield skip("mpsd is in a PID namespace that is not visible from here")
        return
    if not in_host_pid_namespace() or (pid and not counts_our_pids(facts.status)):
        patch = '{"spec":{"template":{"spec":{"hostPID":true}}}}'
        yield warn(
            f"{'mpsd' if pid else 'this process'} is not in the host's PID namespace, so it can "
            "neither name clients, nor end them in good order, nor signal the device plugin",
            shell("kubectl", "-n", "mpsd", "patch", "daemonset", "mpsd", "-p", patch)
            + "  # replaces the pods, so drain first; with Docker, --pid=host",
        )


def check_descriptors(facts: NodeFacts) -> Findings:
    pids = {f"the daemon of {name}": pid for name, pid in facts.daemon_pids().items() if pid}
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
