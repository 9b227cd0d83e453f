"""Write the systemd units for this installation of mpsd, and print the command to run next.

The units hold the root and the config's path, so run this again when either changes, and after an
upgrade. Other flags of `mpsd run` go in /etc/default/mpsd, as MPSD_<FLAG>=VALUE lines.
The mpsd-mig units are written too, and do nothing until they are enabled.
"""

import os
import re
import shlex
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd.cli import mount_shm, options
from mpsd.errors import ConfigError, HostError
from mpsd.host import files, procfs
from mpsd.host.config_file import DEFAULT_CONFIG_FILE, STANDARD_INPUT
from mpsd.root.waiting import full_name
from mpsd.systemd import manager, units
from mpsd.text import printable

EXAMPLES = """
mpsd install
mpsd install --config-file /etc/mpsd/sharing.yaml --host-shm
mpsd install --device-plugin
mpsd install --host-shm --default-pipe nvidia.com/gpu
mpsd install --dest rootfs/usr/lib/systemd/system --executable /usr/bin/mpsd
mpsd install --remove
"""

_UNIT_DIRECTORY = units.DIRECTORY
_PIPE_MOUNT = units.mount_unit_at(units.DEFAULT_PIPE_DIR)
_CLEAN_UP_S = 90.0


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument(
        "--dest",
        type=Path,
        metavar="DIR",
        help=f"write the units here, and ask nothing of systemd (default: {_UNIT_DIRECTORY})",
    )
    parser.add_argument(
        "--executable",
        type=Path,
        metavar="FILE",
        help="the path of mpsd where the units will run (default: this program's)",
    )
    parser.add_argument(
        "--plugin-unit",
        type=_service_name,
        default=units.PLUGIN_UNIT,
        metavar="UNIT",
        help=f"the device plugin's service, which need not exist (default: {units.PLUGIN_UNIT})",
    )
    mount_shm.add_size(parser, "--shm-size")
    parser.add_argument(
        "--host-shm",
        action="store_true",
        help="give the MPS servers the host's /dev/shm, for clients that are not the plugin's pods",
    )
    parser.add_argument(
        "--device-plugin",
        action="store_true",
        help="also write a unit for `mpsd device-plugin`, and run mpsd with --standalone",
    )
    parser.add_argument(
        "--default-pipe",
        type=_resource_name,
        metavar="RESOURCE",
        help=f"mount this resource's pipe directory at {units.DEFAULT_PIPE_DIR} too, for clients "
        "that set no CUDA_MPS_PIPE_DIRECTORY",
    )
    parser.add_argument("--remove", action="store_true", help="remove the units instead")


def execute(args: Namespace) -> int:
    directory = args.dest or _UNIT_DIRECTORY
    wanted = {} if args.remove else units.render(_installation(args))
    live = args.dest is None and manager.is_running()
    clean_up = _settled_clean_up() if live else "inactive"
    in_use = clean_up != "inactive"
    if live and wanted:
        units.check_systemd(manager.version())
    # Until the first `mpsd install`, the units in force are the package's.
    present = units.installed(directory)
    current = directory if present or not live else units.PACKAGE_DIRECTORY
    if live and _PIPE_MOUNT in wanted and _PIPE_MOUNT not in present:
        _check_default_pipe_is_free()
    if in_use and _leaves_its_root(current, wanted):
        if clean_up == "failed":
            raise HostError(units.CLEAN_UP_FAILED)
        verb = "disable --now" if args.remove else "stop"
        raise HostError(
            f"{units.SERVICE} is in use, and nothing would stop its daemons after this change; "
            f"run `systemctl {verb} mpsd` first, which ends the MPS jobs"
        )
    notes = _beyond_a_restart(current, wanted) if in_use else []
    if live and units.OWN_PLUGIN_UNIT in set(present) - wanted.keys():
        notes.append(
            "note: a running device plugin outlives its unit; run `systemctl stop "
            "mpsd-device-plugin`, or pass --device-plugin to keep it"
        )
    if live and _PIPE_MOUNT in present:
        notes += _for_the_default_pipe(directory, wanted)
    changes = units.synchronise(directory, wanted)
    for line in [*changes, *notes] or [f"nothing to change in {directory}"]:
        print(printable(line))
    if changes or wanted:
        print(f"next: {_next_command(args, in_use=in_use)}")
    return 0


def _leaves_its_root(directory: Path, wanted: dict[str, str]) -> bool:
    text = wanted.get(units.CLEAN_UP, "")
    return units.differs(directory / units.CLEAN_UP, text, "RequiresMountsFor")


def _check_default_pipe_is_free() -> None:
    pipe_dir = units.DEFAULT_PIPE_DIR
    holder = files.lock_holder_at(pipe_dir / "control_lock")
    # One that is still mounted from an earlier installation shows mpsd's own daemon.
    if holder is not None and manager.state_of(_PIPE_MOUNT).active != "active":
        raise HostError(
            f"{procfs.describe(holder) if holder else 'a container'} serves {pipe_dir}, and the "
            "mount would hide it; let its jobs finish, stop it, and run this again"
        )


def _for_the_default_pipe(directory: Path, wanted: dict[str, str]) -> list[str]:
    if not units.differs(directory / _PIPE_MOUNT, wanted.get(_PIPE_MOUNT, ""), "What"):
        return []
    verb = "restart" if _PIPE_MOUNT in wanted else "stop"
    return [
        f"note: {units.DEFAULT_PIPE_DIR} stays as it is; after the next command, run "
        f"`systemctl {verb} {units.DEFAULT_PIPE_DIR}`, which disturbs no job"
    ]


def _settled_clean_up() -> str:
    """`systemctl stop mpsd` returns while the clean-up that it sets off is still running."""
    deadline = time.monotonic() + _CLEAN_UP_S
    while (state := manager.state_of(units.CLEAN_UP).active) == "deactivating":
        if time.monotonic() > deadline:
            break
        time.sleep(0.25)
    return state


def _beyond_a_restart(directory: Path, wanted: dict[str, str]) -> list[str]:
    """A restart keeps the daemons with the mounts that they have, and leaves the tmpfs alone."""
    notes = []
    for name, text in wanted.items():
        if name == units.SERVICE and units.differs(directory / name, text, "BindPaths"):
            notes.append(
                "note: running daemons keep their /dev/shm; after the next command, run "
                "`systemctl stop mpsd && systemctl start mpsd`, which ends the MPS jobs"
            )
        if name.endswith(".mount") and units.differs(directory / name, text, "Options"):
            notes.append(
                "note: the tmpfs keeps its size; after the next command, run "
                f"`systemctl reload {shlex.quote(name)}`, which disturbs no job"
            )
    return notes


def _installation(args: Namespace) -> units.Installation:
    if args.config_file == STANDARD_INPUT:
        raise ConfigError("a service has no standard input; give --config-file a path")
    # systemd refuses a mount point whose path has a link in it, as /var/run/nvidia has.
    settle = os.path.abspath if args.dest else os.path.realpath
    root = Path(settle(options.find_layout(args).root))
    if root == root.parent:
        raise ConfigError("the MPS root cannot be /; pass a directory of its own as --root")
    config = Path(os.path.abspath(options.of(args).config_path))
    return units.Installation(
        executable=Path(os.path.abspath(args.executable or _own_executable())),
        root=root,
        config_file=None if config == DEFAULT_CONFIG_FILE else config,
        config_name=args.config_name,
        plugin_unit=args.plugin_unit,
        shm_size=args.shm_size,
        host_shm=args.host_shm,
        device_plugin=args.device_plugin,
        default_pipe=args.default_pipe,
    )


def _own_executable() -> Path:
    """Under `python -m mpsd`, the script that was installed beside that Python."""
    for path in (Path(sys.argv[0]), Path(sys.executable).with_name("mpsd")):
        if path.name == "mpsd" and path.is_file() and os.access(path, os.X_OK):
            return path
    raise ConfigError(
        "cannot tell where the mpsd program is; install the package and run `mpsd install`, "
        "or pass --executable"
    )


def _next_command(args: Namespace, *, in_use: bool) -> str:
    if args.remove:
        return "systemctl daemon-reload"
    names = "mpsd mpsd-device-plugin" if args.device_plugin else "mpsd"
    if args.dest:
        return f"systemctl enable {names}  # in the system that gets these units"
    enable = " && systemctl enable mpsd-device-plugin" if args.device_plugin and in_use else ""
    verb = "restart" if in_use else "enable --now"
    return f"systemctl daemon-reload{enable} && systemctl {verb} {names}"


def _resource_name(text: str) -> str:
    name = full_name(text)
    if not re.fullmatch(r"nvidia\.com/[A-Za-z0-9][\w.-]*", name, re.ASCII):
        raise ArgumentTypeError(f"{text!r} is not a resource's name, such as nvidia.com/gpu")
    return name


def _service_name(text: str) -> str:
    name = text if text.endswith(".service") else f"{text}.service"
    if not re.fullmatch(r"(?!mpsd[.-])\w[\w:.@-]{0,200}", name, re.ASCII):
        raise ArgumentTypeError(f"{text!r} cannot be the name of the plugin's service")
    return name
