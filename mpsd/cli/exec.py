"""Run a command as an MPS client of a resource, or not at all.

A CUDA program that cannot reach a control daemon silently runs without MPS and its limits. This
waits until the resource is ready and this user can reach its daemon, sets CUDA_MPS_PIPE_DIRECTORY
and CUDA_VISIBLE_DEVICES, and becomes the command.
"""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from mpsd.cli import options
from mpsd.cli.parser import duration
from mpsd.control import visible
from mpsd.control.connect import try_connect
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.model import needs_shared_shm
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status
from mpsd.root.waiting import await_status, full_name, why_not_ready
from mpsd.spec import DaemonSpec
from mpsd.status import DaemonStatus, Phase, Status
from mpsd.text import printable

EXAMPLES = """
mpsd exec -- python train.py --epochs 3
mpsd exec --resource nvidia.com/gpu.small --timeout 5m -- ./serve
CUDA_VISIBLE_DEVICES=2 mpsd exec -- ./nbody
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "mpsd exec [FLAGS] -- COMMAND [ARGUMENT ...]"
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument("--resource", metavar="NAME", help="needed only if the node has several")
    parser.add_argument(
        "--timeout",
        type=duration,
        default=60.0,
        metavar="TIME",
        help="how long to wait for the resource (default: 60s)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise ConfigError("no command given; as in `mpsd exec -- python train.py`")
    layout = options.find_layout(args)
    spec = _wait_for_daemon(layout, args.resource, args.timeout)
    environment = {
        **os.environ,
        "CUDA_MPS_PIPE_DIRECTORY": str(layout.of(spec.resource).pipe_dir),
        "CUDA_VISIBLE_DEVICES": visible_devices(spec, os.environ.get("CUDA_VISIBLE_DEVICES")),
    }
    _become(command, environment)


def visible_devices(spec: DaemonSpec, wanted: str | None) -> str:
    """The user's choice of GPUs, numbered as by nvidia-smi, as UUIDs.

    Under MPS a number counts within the daemon's own GPUs, so it could select another one.
    """
    if wanted is None:
        return ",".join(spec.uuids)
    chosen = []
    for word in map(str.strip, wanted.split(",")):
        matches = [gpu.uuid for gpu in visible.named(word, spec.gpus)]
        if len(matches) != 1:
            choices = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in spec.gpus)
            raise ConfigError(
                f"CUDA_VISIBLE_DEVICES: {word!r} does not name one GPU of {spec.resource}; "
                f"unset it, or choose from {choices}"
            )
        chosen += matches
    return ",".join(dict.fromkeys(chosen))  # CUDA takes a repeated GPU for an error


def _wait_for_daemon(layout: Layout, resource: str | None, timeout_s: float) -> DaemonSpec:
    def obstacle(status: Status) -> str:
        if (daemon := _choose(status, resource)) is None:
            return status.reason or "MPS is not ready"
        if daemon.limits_pending:
            return f"the limits of {daemon.resource} are being changed"
        socket = layout.of(daemon.resource).control_socket
        return why_not_ready(status, daemon.resource) or _unreachable(socket)

    reason = obstacle(status := read_status(layout))
    if reason and timeout_s:
        _say(f"waiting up to {timeout_s:g} s: {reason}")
        reason = obstacle(status := await_status(layout, lambda now: not obstacle(now), timeout_s))
    if reason:
        raise HostError(f"not running the command: {reason}")
    daemon = _choose(status, resource)
    if daemon is None or daemon.limits is None:  # it was seen to die an instant ago
        raise HostError("not running the command: the control daemon has just ended; try again")
    if procfs.counts_pids_as_we_do(status.pid or 0):
        _warn_of_queue(daemon)
        if needs_shared_shm(status.driver_version):
            _warn_of_other_shm(daemon)
    return daemon.limits


def _choose(status: Status, resource: str | None) -> DaemonStatus | None:
    """None while there is no plan to choose from."""
    planned = {daemon.resource: daemon for daemon in status.daemons if daemon.planned}
    if not planned:
        if status.ready:
            raise HostError(
                "not running the command: MPS is off on this node; give a resource 2 or more "
                "replicas under sharing.mps"
            )
        return None
    if status.phase is not Phase.RUNNING:
        return None
    if resource is None and len(planned) == 1:
        (resource,) = planned
    daemon = planned.get(full_name(resource)) if resource else None
    if daemon is None:
        problem = f"no resource {resource!r}" if resource else "several resources"
        raise ConfigError(f"this node has {problem}; pass --resource with {' or '.join(planned)}")
    return daemon


def _unreachable(path: Path) -> str:
    """What is in the way, if it is something that may pass."""
    try:
        try_connect(path)
    except PermissionError:
        raise HostError(
            f"not running the command: uid {os.geteuid()} may not connect to {path}, so CUDA "
            "would run without MPS; `mpsd doctor` shows which mode or label to change"
        ) from None
    except OSError as error:
        return f"cannot connect to {path}: {error.strerror or error}"
    return ""


def _warn_of_queue(daemon: DaemonStatus) -> None:
    if not daemon.clients:
        return
    owner = procfs.uid(daemon.clients[0].server)
    if owner not in (None, os.geteuid()) and not (daemon.limits and daemon.limits.multi_user):
        _say(f"the command will queue until the clients of uid {owner} have left {daemon.resource}")


def _warn_of_other_shm(daemon: DaemonStatus) -> None:
    """Not a refusal: no driver before 580 has been tried with the two apart."""
    theirs = procfs.mounted_at(daemon.pid or 0, "/dev/shm")
    if theirs and theirs != procfs.mounted_at(os.getpid(), "/dev/shm"):
        _say(
            "the MPS servers have another /dev/shm than this command, which may then fail to "
            "connect; run it with theirs, or on a node without the device plugin's pods, give "
            "them the host's with `mpsd install --host-shm`"
        )


def _say(text: str) -> None:
    print(f"mpsd: {printable(text)}", file=sys.stderr, flush=True)


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    for signum in (
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):  # Python ignores these, and exec would keep that
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as cause:
        error = MpsdError(f"cannot run {command[0]!r}: {cause.strerror}")
        error.exit_code = 127 if isinstance(cause, FileNotFoundError) else 126  # as a shell does
        raise error from None
