"""What `mig apply` and `mig watch` do about slices that have changed, and the watch itself."""

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mpsd.agent.labels_file import LabelsFile
from mpsd.agent.options import Options
from mpsd.agent.source import FileDraft, FileSource
from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError, MpsdError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Node
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host import signals
from mpsd.host.config_file import DEFAULT_CONFIG_FILE
from mpsd.mig.node import Host
from mpsd.mig.words import tally, title
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned
from mpsd.root.status_file import may_be_absent, read_status
from mpsd.status import Status
from mpsd.stock_plugin.slices import tell_plugin
from mpsd.supervisor.state import peek_state
from mpsd.text import print_warnings


class Follower:
    def __init__(
        self, options: Options, layout: Layout, config: Config, say: Callable[[str], None] = print
    ) -> None:
        self._options, self._layout, self._config, self.say = options, layout, config, say
        self._source: FileSource | None = None
        self._digests: list[str] = []  # of the configs taken since it was level with mpsd
        # `run` would render another form for the plugin. Here the host does, as Bottlerocket does.
        plugin_file = options.plugin_config or (None if config.plugin_form else DEFAULT_CONFIG_FILE)
        self._plugin = options.plugin(plugin_file)
        options.check_files(only_read="plugin_config")
        self._labels = options.labels_file and LabelsFile.of(options, options.labels_file)

    def follow(self, node: Node, *, force: bool = False) -> list[MpsdError]:
        """Returns what failed. Neither the labels nor the plugin wait for the other."""
        failures: list[MpsdError] = []
        try:
            if self._labels and not node.has_lost(peek_state(self._layout).gpus):
                status = read_status(self._layout)
                failures += self._catch_up(status)
                if self._labels.update(self._config, node, status.held):
                    self.say(f"wrote {self._labels.path}")
        except MpsdError as error:
            failures.append(error)
        try:
            if self._plugin:
                for pid in tell_plugin(self._plugin, self._layout, node, force=force):
                    self.say(f"sent SIGHUP to the device plugin (pid {pid})")
        except MpsdError as error:
            failures.append(error)
        return failures

    def follow_edits(self) -> None:
        """For a watch, which outlives its first config. `apply` has no later chance to write."""
        if self._options.can_read_again:
            self._source = FileSource(self._options)
            with suppress(ConfigError):
                self._take(self._source.read())

    def _catch_up(self, status: Status) -> list[MpsdError]:
        """A live supervisor of this file is its judge. Raises rather than guess what it serves."""
        is_live = status.pid is not None
        announced = status.announced_digest or status.config_digest  # 0.1.0 has only the latter
        if is_level := announced in self._digests[-1:]:
            del self._digests[:-1]
        if self._source is None or (is_live and is_level):
            return []
        draft = self._source.read(absent_is_off=may_be_absent(status, Path(self._source.name)))
        is_judged = status.config_file == str(draft.path) or status.has_read(draft.digest)
        if is_live and is_judged and announced != (draft.digest or None):
            raise HostError(f"the labels wait until {draft.path} is in force; see `mpsd status`")
        try:
            if not draft.unreadable:
                self._take(draft)
                if announced == draft.digest:
                    del self._digests[:-1]
        except ConfigError as error:
            if announced and announced not in self._digests:
                raise  # a config that it never read has served since
            return [error]
        return []

    def _take(self, draft: FileDraft) -> None:
        self._config = draft.parse()
        if draft.digest not in self._digests[-1:]:
            self._digests.append(draft.digest)


def watch(host: Host, follower: Follower, interval_s: float) -> None:
    """Until a signal ends it. NVML has no event for a new slice, so this looks and lets go."""
    for signum in signals.ENDING:
        signal.signal(signum, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    follower.follow_edits()
    shown: dict[str, str] = {}
    troubles: list[str] = []
    while True:
        if not is_being_applied(host):
            found = _look(host, follower, shown)
            print_warnings(trouble for trouble in found if trouble not in troubles)
            troubles = found
        signal.sigtimedwait([signal.SIGHUP], interval_s)


def is_being_applied(host: Host) -> bool:
    """An open handle would get in its way. It can say so only under a root that exists."""
    return bool(being_partitioned(host.layout)) or host.state.is_locked()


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
            follower.say(line)
    return [*node.faults, *map(str, follower.follow(node))]
