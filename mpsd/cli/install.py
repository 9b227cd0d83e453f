"""Write the systemd units for this installation of mpsd, and print the command to run next.

The units hold the root and the config's path, so run this again when either changes, and after an
upgrade. Other flags of `mpsd run` go in /etc/default/mpsd, as MPSD_<FLAG>=VALUE lines.
The mpsd-mig units are written too, and do nothing until they are enabled.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd.cli import mount_shm, options
from mpsd.config import values
from mpsd.config.tree import Field
from mpsd.errors import ConfigError
from mpsd.systemd import units
from mpsd.systemd.install import install_units, own_executable, with_settled_paths
from mpsd.systemd.units import OWN_PLUGIN_UNIT, SERVICE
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
    changes, notes, in_use = install_units(directory, wanted, ask_systemd=args.dest is None)
    for line in [*changes, *notes] or [f"nothing to change in {directory}"]:
        print(printable(line))
    if changes or wanted:
        print(f"next: {_next_command(args, in_use=in_use)}")
    return 0


def _installation(args: Namespace) -> units.Installation:
    if args.config_file and not options.of(args).can_read_again:
        raise ConfigError("a service has no standard input or pipe; give --config-file a file")
    given = units.Installation(
        root=options.of(args).stated_layout().root,
        config_file=options.of(args).config_path,
        executable=args.executable or own_executable(),
        config_name=args.config_name,
        plugin_unit=args.plugin_unit,
        shm_size=args.shm_size,
        host_shm=args.host_shm,
        device_plugin=args.device_plugin,
        default_pipe=args.default_pipe,
    )
    return with_settled_paths(given, for_this_host=args.dest is None)


def _next_command(args: Namespace, *, in_use: bool) -> str:
    if args.remove:
        return "systemctl daemon-reload"
    own, plugin = (Path(unit).stem for unit in (SERVICE, OWN_PLUGIN_UNIT))
    names = f"{own} {plugin}" if args.device_plugin else own
    if args.dest:
        return f"systemctl enable {names}  # in the system that gets these units"
    enable = f" && systemctl enable {plugin}" if args.device_plugin and in_use else ""
    verb = "restart" if in_use else "enable --now"
    return f"systemctl daemon-reload{enable} && systemctl {verb} {names}"


def _resource_name(text: str) -> str:
    try:
        return values.resource_name(Field.of_flag(text))
    except ConfigError:
        problem = f"{text!r} is not a resource's name, such as nvidia.com/gpu"
        raise ArgumentTypeError(problem) from None


def _service_name(text: str) -> str:
    name = text if text.endswith(".service") else f"{text}.service"
    if not re.fullmatch(r"(?!mpsd[.-])\w[\w:.@-]{0,200}", name, re.ASCII):
        raise ArgumentTypeError(f"{text!r} cannot be the name of the plugin's service")
    return name
