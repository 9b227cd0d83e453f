"""The flags that several commands share, and what they resolve to."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mpsd.announce.status_file import read_status
from mpsd.control.layout import DEFAULT_ROOT, Layout
from mpsd.errors import ConfigError

if TYPE_CHECKING:
    from mpsd.announce.plugin_process import Plugin
    from mpsd.config.model import Config


def add_root(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        type=Path,
        metavar="DIR",
        help=f"the MPS root (default: flags.mpsRoot in the config, else {DEFAULT_ROOT})",
    )


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        type=Path,
        metavar="FILE",
        help="the sharing settings, in any form that mpsd reads; also CONFIG_FILE "
        "(default: /etc/nvidia-k8s-device-plugin/settings.yaml, and MPS is off if that is absent)",
    )
    parser.add_argument(
        "--config-name", metavar="NAME", help="which config to take from a file that holds several"
    )


def add_mig_strategy(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--mig-strategy",
        choices=("none", "single", "mixed"),
        help="as given to the device plugin; also MIG_STRATEGY (default: flags.migStrategy)",
    )


def add_standalone(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="no stock device plugin reads this config: honour devices, rename and resources",
    )


def add_plugin(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugin-unit",
        metavar="UNIT",
        help="keep the device plugin in step by SIGHUP: the main process of this systemd service",
    )
    parser.add_argument(
        "--plugin-process",
        metavar="NAME",
        help="the same, for the process with this name, such as nvidia-device-plugin",
    )


def add_labels_file(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels-file",
        type=Path,
        metavar="FILE",
        help="keep the node's labels in this file, for Node Feature Discovery",
    )
    add_labels_choice(parser)


def add_labels_choice(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--added-labels-only",
        action="store_true",
        help="leave out the labels that gpu-feature-discovery writes, for nodes where it runs too",
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def load_config(args: Namespace) -> "Config":
    """The config that `add_config`'s flags name."""
    from mpsd.config.reader import read_config  # YAML is most of a quick command's start-up
    from mpsd.host import config_file

    path = args.config_file or config_file.DEFAULT_CONFIG_FILE
    if path == config_file.STANDARD_INPUT and sys.stdin is None:
        raise ConfigError("standard input is closed; pipe the config in, or name its file")
    data = config_file.read_bytes(path, absent_is_off=args.config_file is None)
    source = "standard input" if path == config_file.STANDARD_INPUT else str(path)
    return read_config(data, source, name=args.config_name)


def output_path(args: Namespace, flag: str) -> Path:
    """The file that this flag names for writing, unless that would destroy the config."""
    from mpsd.host.config_file import DEFAULT_CONFIG_FILE

    path: Path = getattr(args, flag)
    if os.path.realpath(path) == os.path.realpath(args.config_file or DEFAULT_CONFIG_FILE):
        raise ConfigError(
            f"--{flag.replace('_', '-')} would overwrite the config, {path}; name another file, "
            "or point --config-file at the settings"
        )
    return path


def layout_for(args: Namespace, config: "Config | None") -> Layout:
    return Layout(Path(args.root or (config and config.mps_root) or DEFAULT_ROOT).absolute())


def find_layout(args: Namespace) -> Layout:
    """The root of a running node, for commands that must work even when its config is broken."""
    if args.root is not None:
        return layout_for(args, None)
    from mpsd.host import config_file

    path = args.config_file or config_file.DEFAULT_CONFIG_FILE
    status = read_status(layout := Layout(DEFAULT_ROOT))
    if status.pid is not None and Path(status.config_file) == path.absolute():
        return layout  # the usual case, without the cost of parsing
    with suppress(ConfigError):
        return layout_for(args, load_config(args))
    with suppress(ConfigError):
        return salvaged_layout(args, config_file.read_bytes(path, regular_only=True))
    return layout


def salvaged_layout(args: Namespace, refused: bytes) -> Layout:
    """`layout_for`, given a config that cannot be read as a whole."""
    from mpsd.config.reader import salvage_root

    stated = None if args.config_name else salvage_root(refused)  # it may be another config's
    return Layout(Path(args.root or stated or DEFAULT_ROOT).absolute())


def plugin_for(args: Namespace, rendered: Path | None = None) -> "Plugin | None":
    """The plugin that `add_plugin`'s flags name. It reads `rendered`, or else --config-file."""
    if not (args.plugin_unit or args.plugin_process):
        return None
    if args.plugin_unit and args.plugin_process:
        raise ConfigError("--plugin-unit and --plugin-process exclude each other; give one")
    from mpsd.announce.plugin_process import Plugin
    from mpsd.host.config_file import DEFAULT_CONFIG_FILE

    return Plugin(
        unit=args.plugin_unit or None,
        process_name=Path(args.plugin_process).name if args.plugin_process else None,
        config_file=rendered or args.config_file or DEFAULT_CONFIG_FILE,
        mig_strategy=getattr(args, "mig_strategy", None),
    )
