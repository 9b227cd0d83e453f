"""What `mig apply` and `mig watch` do about slices that have changed, and the watch itself."""

import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpsd.announce.labels_file import LabelsFile
from mpsd.announce.slices import tell_plugin
from mpsd.cli import offline, options
from mpsd.cli.mig_view import say, tally, title
from mpsd.config.model import Config
from mpsd.control.layout import Layout
from mpsd.errors import HostError, MpsdError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Node
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host.config_file import DEFAULT_CONFIG_FILE
from mpsd.mig.node import Host


def add_flags(parser: ArgumentParser) -> None:
    options.add_plugin(parser)
    parser.add_argument(
        "--plugin-config",
        type=Path,
        metavar="FILE",
        help="the file that the plugin reads, to check that it will survive the signal (default: "
        "--config-file if that is in the plugin's form, else the default of --config-file)",
    )
    options.add_labels_file(parser)


class Follower:
    def __init__(self, args: Namespace, layout: Layout, config: Config) -> None:
        self._args, self._layout, self._config = args, layout, config
        plugin_file = args.plugin_config or (None if config.plugin_form else DEFAULT_CONFIG_FILE)
        self._plugin = options.plugin_for(args, plugin_file)
        self._labels = args.labels_file and LabelsFile(
            options.output_path(args, "labels_file"), args.mig_strategy, args.added_labels_only
        )

    def follow(self, node: Node, *, force: bool = False) -> list[MpsdError]:
        """Returns what failed. Neither the labels nor the plugin wait for the other."""
        failures = []
        try:
            labels = None if node.faults else self._labels  # a lost GPU is no change of layout
            if labels and labels.update(self._load_config(), node):
                say(f"wrote {labels.path}")
        except MpsdError as error:
            failures.append(error)
        try:
            if self._plugin:
                for pid in tell_plugin(self._plugin, self._layout, node, force=force):
                    say(f"sent SIGHUP to the device plugin (pid {pid})")
        except MpsdError as error:
            failures.append(error)
        return failures

    def _load_config(self) -> Config:
        """A watch outlives edits of the file, but a pipe can be read only once."""
        if self._args.config_file is None or self._args.config_file.is_file():
            self._config = options.load_config(self._args)
        return self._config


def watch(host: Host, follower: Follower, interval_s: float) -> None:
    """Until SIGINT or SIGTERM. NVML has no event for a new slice, so this looks and lets go."""
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    shown: dict[str, str] = {}
    troubles: list[str] = []
    while True:
        if not host.state.is_locked():  # an open handle would get in the way of `apply`
            found = _look(host, follower, shown)
            offline.warn(trouble for trouble in found if trouble not in troubles)
            troubles = found
        signal.sigtimedwait([signal.SIGHUP], interval_s)


def _look(host: Host, follower: Follower, shown: dict[str, str]) -> list[str]:
    try:
        node = call_driver(NvmlDriver().survey, host.driver_timeout_s).result()
    except HostError as error:
        return [str(error)]
    for gpu in node.gpus:
        slices = tally(device.profile for device in gpu.mig_devices)
        line = f"{title(gpu)}: " + (f"slices: {slices}" if gpu.mig_enabled else "MIG is off")
        if gpu.mig_capable and shown.get(gpu.uuid) != line:
            shown[gpu.uuid] = line
            say(line)
    return [*node.faults, *map(str, follower.follow(node))]
