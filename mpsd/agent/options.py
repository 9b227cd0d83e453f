"""What the operator has asked for, by flag or variable, and what follows from it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from mpsd.errors import ConfigError
from mpsd.gpu.driver import DRIVER_TIMEOUT_S
from mpsd.host import config_file
from mpsd.root.layout import DEFAULT_ROOT, Layout
from mpsd.root.status_file import may_be_absent, read_status
from mpsd.spec import LOG_FORMAT, MAX_TICK_S, PROBE_INTERVAL_S, STOP_TIMEOUT_S
from mpsd.startup import config_reader, config_salvage, plugin_process
from mpsd.status import Status

if TYPE_CHECKING:
    from mpsd.config.model import Config
    from mpsd.stock_plugin.process import Plugin

_OUTPUTS = ("plugin_config", "labels_file", "metrics_file", "cdi_dir")


class Options(NamedTuple):
    """A field for each flag of `mpsd run`. Other commands have some, and get these defaults."""

    config_file: Path | None = None
    config_name: str | None = None
    root: Path | None = None
    mig_strategy: str | None = None
    standalone: bool = False
    control_binary: Path | None = None
    driver_timeout: float = DRIVER_TIMEOUT_S
    compute_mode: str = "exclusive"
    probe_timeout: float = 2.0
    probe_interval: float = PROBE_INTERVAL_S
    stop_timeout: float = STOP_TIMEOUT_S
    drain_timeout: float | None = None
    log_format: str = LOG_FORMAT
    selinux_label: str = "off"
    when_idle: str = "exit"
    on_term: str = "stop"
    no_watch: bool = False
    warm_server: int | None = None
    plugin_unit: str | None = None
    plugin_process: str | None = None
    plugin_config: Path | None = None
    labels_file: Path | None = None
    added_labels_only: bool = False
    metrics_file: Path | None = None
    metrics_listen: tuple[str, int] | None = None
    holder: bool = False
    watch_xids: bool = False
    cdi_dir: Path | None = None
    piped: bytes | None = None  # no flag: see `with_pipe_read`

    @property
    def config_path(self) -> Path:
        return config_file.path_or_default(self.config_file)

    @property
    def config_may_be_absent(self) -> bool:
        """Only the default file may, and MPS is then off."""
        return self.config_file is None

    @property
    def can_read_again(self) -> bool:
        """Not so for standard input, or a pipe such as `<(helm template ...)` gives."""
        path = self.config_path
        is_pipe = os.path.exists(path) and not (config_file.is_plain_file(path) or path.is_dir())
        return not (is_pipe or path == config_file.STANDARD_INPUT)

    @property
    def tick_s(self) -> float:
        """The longest that services go without an update."""
        return min(self.probe_interval, MAX_TICK_S)

    @property
    def label(self) -> str | None:
        return None if self.selinux_label == "off" else self.selinux_label

    @property
    def sets_compute_modes(self) -> bool:
        return self.compute_mode == "exclusive"

    @property
    def cdi_file(self) -> Path | None:
        return self.cdi_dir and self.cdi_dir / "mpsd.json"

    def as_status(self) -> Status:
        """One with nothing but the flags that other commands must know."""
        return Status(
            ready=False,
            config_name=self.config_name,
            mig_strategy=self.mig_strategy,
            standalone=self.standalone,
            keeps_compute_modes=not self.sets_compute_modes,
            warm_server=self.warm_server,
            watch_xids=self.watch_xids,
            config_must_exist=not self.config_may_be_absent,
            root_from_config=self.root is None,
        )

    def as_supervisor_has_them(self, status: Status) -> Self:
        """With the flags that bear on a plan taken from the status, unless they were given."""
        return self._replace(
            config_file=self.config_file or self._config_of(status),
            config_name=self.config_name or status.config_name,
            mig_strategy=self.mig_strategy or status.mig_strategy,
            standalone=self.standalone or status.standalone,
        )

    def plan_flags(self) -> tuple[object, ...]:
        """Those same flags, for a command line."""
        words: list[object] = []
        for flag in ("config_file", "config_name", "mig_strategy", "standalone"):
            if value := getattr(self, flag):
                words += [_spelled(flag)] if value is True else [_spelled(flag), value]
        return tuple(words)

    def _config_of(self, status: Status) -> Path | None:
        """A file that is gone stays the node's config, unless its absence means "off"."""
        if not status.config_file:
            return None
        if os.path.exists(theirs := Path(status.config_file)):
            return theirs if Options(theirs).can_read_again else None
        is_current = status.pid is not None or status.phase.serves
        return theirs if is_current and not may_be_absent(status, theirs) else None

    def on_running_node(self) -> tuple[Self, Status]:
        """`as_supervisor_has_them`, with its root, if one has run there."""
        options = self.with_pipe_read()
        status = read_status(layout := options.find_layout())
        if status.config_file:
            options = options._replace(root=layout.root)
        return options.as_supervisor_has_them(status), status

    def with_pipe_read(self) -> Self:
        """For a command that needs its config twice. A pipe then means what a file would."""
        with suppress(ConfigError):  # whoever loads it is told why
            if not self.can_read_again:
                return self._replace(piped=self._read())
        return self

    def load_config(self) -> "Config":
        return self._parse(self._read())

    def layout_for(self, config: "Config | None") -> Layout:
        return self._layout(config.mps_root if config else None)

    def salvaged_layout(self, refused: bytes) -> Layout:
        """`layout_for`, given a config that cannot be read as a whole."""
        return self._layout(config_salvage.salvage_root(refused, self.config_name))

    def find_layout(self) -> Layout:
        """The root of a running node, for commands that must work even if its config is broken."""
        if self.root is not None:
            return self._layout(None)
        status = read_status(layout := Layout(DEFAULT_ROOT))
        if status.pid is None or Path(status.config_file) != self.config_path.absolute():
            return self.stated_layout()
        if self.config_name in (None, status.config_name):
            return layout  # the usual case, without the cost of parsing
        # Another name can mean the same config, or only another MIG layout.
        stated, its = self.stated_layout(), self._replace(config_name=status.config_name)
        there = read_status(stated)
        has_its_own = there.pid is not None and there.config_file == status.config_file
        return stated if has_its_own or stated != its.stated_layout() else layout

    def stated_layout(self) -> Layout:
        """Where a supervisor would start now, even under a broken config."""
        data = b""
        try:
            data = self._read()
            return self.layout_for(self._parse(data))
        except ConfigError:
            return self.salvaged_layout(data)

    def spare_config(self, path: Path, flag: str) -> Path:
        """The file that this flag names for writing, unless that would destroy the config."""
        if os.path.realpath(path) == os.path.realpath(self.config_path):
            raise ConfigError(
                f"{_spelled(flag)} would overwrite the config, {path}; name another file, "
                "or point --config-file at the settings"
            )
        return path

    def check_files(self, *, only_read: str = "") -> None:
        """Raises ConfigError if one output would write over the config, or over another.

        The file of the flag `only_read` is another program's output, and so may be the config.
        """
        writers: dict[str, str] = {}
        for flag in _OUTPUTS:
            if path := self.cdi_file if flag == "cdi_dir" else getattr(self, flag):
                if flag != only_read:
                    self.spare_config(path, flag)
                first = writers.setdefault(os.path.realpath(path), flag)
                if first != flag:
                    raise ConfigError(
                        f"{_spelled(first)} and {_spelled(flag)} both name {path}; give each its "
                        "own file"
                    )

    def plugin(self, rendered: Path | None = None) -> "Plugin | None":
        """The stock plugin, if a flag names it. It reads `rendered`, or else the config."""
        if not (self.plugin_unit or self.plugin_process):
            return None
        if self.plugin_unit and self.plugin_process:
            raise ConfigError("--plugin-unit and --plugin-process exclude each other; give one")
        return plugin_process.Plugin(
            unit=self.plugin_unit or None,
            process_name=Path(self.plugin_process).name if self.plugin_process else None,
            config_file=rendered or self.config_path,
            mig_strategy=self.mig_strategy,
        )

    def _read(self) -> bytes:
        if self.piped is not None:
            return self.piped
        return config_file.read_bytes(self.config_path, absent_is_off=self.config_may_be_absent)

    def _parse(self, data: bytes) -> "Config":
        source = config_file.name_of(self.config_path)
        return config_reader.read_config(data, source, name=self.config_name)

    def _layout(self, stated_root: str | None) -> Layout:
        return Layout(Path(self.root or stated_root or DEFAULT_ROOT).absolute())


def other_flags_of(last: Status) -> Iterator[object]:
    """Beyond `Options.plan_flags`, those that a status tells of, for a command line."""
    if last.keeps_compute_modes:
        yield from ("--compute-mode", "keep")
    if last.warm_server is not None:
        yield from ("--warm-server", last.warm_server)
    if last.watch_xids:
        yield "--watch-xids"
    if last.stays_for_offers:
        yield from ("--when-idle", "wait")


def _spelled(flag: str) -> str:
    return f"--{flag.replace('_', '-')}"
