"""The flags that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mpsd import keep_released_names
from mpsd.agent.options import Options
from mpsd.cli.parser import listen_address
from mpsd.host.config_file import DEFAULT_CONFIG_FILE
from mpsd.nvidia import MIG_STRATEGIES
from mpsd.root.layout import DEFAULT_ROOT, Layout

if TYPE_CHECKING:
    from mpsd.config.model import Config

keep_released_names(__name__)


def of(args: Namespace) -> Options:
    """What leaves this package in place of the parsed flags."""
    return Options(**{name: value for name, value in vars(args).items() if name in Options._fields})


def load_config(args: Namespace) -> "Config":
    return of(args).load_config()


def layout_for(args: Namespace, config: "Config | None") -> Layout:
    return of(args).layout_for(config)


def find_layout(args: Namespace) -> Layout:
    return of(args).find_layout()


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
        f"(default: {DEFAULT_CONFIG_FILE}, and MPS is off if that is absent)",
    )
    parser.add_argument(
        "--config-name",
        metavar="NAME",
        help="which config to take from a file that holds several; SHARING,LAYOUT names one of "
        "each",
    )


def add_mig_strategy(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--mig-strategy",
        choices=MIG_STRATEGIES,
        help="as given to the device plugin; also MIG_STRATEGY (default: flags.migStrategy)",
    )


def add_standalone(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--standalone",
        action="store_true",
        help="no stock device plugin reads this config: honour devices, rename, resources, "
        "tiers, daemonPerGpu and MPS on slices",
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


def add_services(parser: ArgumentParser) -> None:
    """For `run` and for `stop`, which stands in for a supervisor that is gone."""
    add_plugin(parser)
    parser.add_argument(
        "--plugin-config",
        type=Path,
        metavar="FILE",
        help="keep the config in this file as the YAML that the device plugin reads",
    )
    add_labels_file(parser)
    parser.add_argument(
        "--metrics-file",
        type=Path,
        metavar="FILE",
        help="write Prometheus metrics to this .prom file, for node_exporter",
    )
    parser.add_argument(
        "--metrics-listen",
        type=listen_address,
        metavar="[HOST:]PORT",
        help="serve /metrics, /readyz and /healthz; on loopback unless HOST is an IP address",
    )


def add_mig_followers(parser: ArgumentParser) -> None:
    """Who is told when the slices change."""
    add_plugin(parser)
    parser.add_argument(
        "--plugin-config",
        type=Path,
        metavar="FILE",
        help="the file that the plugin reads, to check that it will survive the signal (default: "
        "--config-file if that is in the plugin's form, else the default of --config-file)",
    )
    add_labels_file(parser)
    add_standalone(parser)
