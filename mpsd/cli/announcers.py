"""Which announcers a supervisor gets, in the order in which they hear of a change.

One with a `run` method gets a task for it while the supervisor lives. One with a `finish` method
is awaited after the last announcement. Import each where it is used: most nodes need none.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mpsd.announce.markers import Markers
from mpsd.announce.status_file import StatusFile
from mpsd.announce.systemd import Systemd
from mpsd.cli import options
from mpsd.cli.parser import listen_address
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError
from mpsd.status import PLUGIN_CONFIG_TOPIC

if TYPE_CHECKING:
    from mpsd.announce.protocol import Context
    from mpsd.supervisor.ports import Announcer, AsyncDriver

# The flags that ask for an optional announcer. Without one, "off" needs no event loop.
_OPTIONAL_FLAGS = (
    "plugin_config",
    "labels_file",
    "plugin_unit",
    "plugin_process",
    "metrics_file",
    "metrics_listen",
)


def add_flags(parser: ArgumentParser) -> None:
    """For `run` and for `stop`, which stands in for a supervisor that is gone."""
    options.add_plugin(parser)
    parser.add_argument(
        "--plugin-config",
        type=Path,
        metavar="FILE",
        help="keep the config in this file as the YAML that the device plugin reads",
    )
    options.add_labels_file(parser)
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


def check_files(args: Namespace) -> None:
    """Raises ConfigError if one of them would write over the config, or over another's file."""
    writers: dict[str, str] = {}
    for flag in ("plugin_config", "labels_file", "metrics_file"):
        if getattr(args, flag):
            path, name = options.output_path(args, flag), f"--{flag.replace('_', '-')}"
            if (first := writers.setdefault(os.path.realpath(path), name)) != name:
                raise ConfigError(f"{first} and {name} both name {path}; give each its own file")


def any_optional(args: Namespace) -> bool:
    return any(getattr(args, flag) for flag in _OPTIONAL_FLAGS)


def need_gpus(args: Namespace) -> bool:
    """Whether one of them wants a survey of the GPUs even when MPS is off."""
    return args.labels_file is not None


def first(args: Namespace, layout: Layout, context: "Context") -> "dict[str, Announcer]":
    """Ahead of readiness, on which the device plugin starts and reads its file."""
    if args.plugin_config is None:
        return {}
    from mpsd.announce.plugin_config import PluginConfigFile

    return {PLUGIN_CONFIG_TOPIC: PluginConfigFile(args.plugin_config, layout, context)}


def standard(layout: Layout) -> "dict[str, Announcer]":
    return {"status file": StatusFile(layout), "markers": Markers(layout), "systemd": Systemd()}


def optional(
    args: Namespace, layout: Layout, context: "Context", driver: "AsyncDriver"
) -> "dict[str, Announcer]":
    """Called before anything on the node has changed, so it may raise MpsdError."""
    announcers: dict[str, Announcer] = {}
    if args.labels_file:
        from mpsd.announce.labels_file import LabelsAnnouncer, LabelsFile

        file = LabelsFile(
            args.labels_file, args.mig_strategy, args.added_labels_only, args.standalone
        )
        announcers["labels file"] = LabelsAnnouncer(file, context, args.probe_interval)
    if plugin := options.plugin_for(args, args.plugin_config):
        from mpsd.announce.plugin import PluginAnnouncer

        announcers["device plugin"] = PluginAnnouncer(plugin, layout, context)
    if args.metrics_file or args.metrics_listen:
        from mpsd.announce.metrics_exporter import MetricsExporter

        exporter = MetricsExporter(args.metrics_file, args.metrics_listen, driver.survey)
        announcers["metrics"] = exporter
    return announcers
