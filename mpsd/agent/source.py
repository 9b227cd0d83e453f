"""The config file and the flags that shape its plan, as the supervisor's source."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node, why_root_moves
from mpsd.config.model import Config
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu, Node
from mpsd.host import config_file
from mpsd.plan import Plan
from mpsd.root.layout import Layout
from mpsd.startup import config_reader, file_watch


@lru_cache(maxsize=1)  # the first draft is parsed twice
def _read_config(data: bytes, source: str, name: str | None) -> Config:
    return config_reader.read_config(data, source, name=name)


class FileDraft(NamedTuple):
    path: Path
    config_name: str | None
    stamp: tuple[int, ...]
    data: bytes
    unreadable: str = ""

    @property
    def digest(self) -> str:
        return "" if self.unreadable else config_file.digest(self.data)

    def parse(self) -> Config:
        if self.unreadable:
            raise ConfigError(self.unreadable)
        return _read_config(self.data, str(self.path), self.config_name)


class FileSource:
    def __init__(self, options: Options) -> None:
        # A pipe at its path is refused as any bad file is, so that running daemons are adopted.
        if options.config_file == config_file.STANDARD_INPUT:
            raise ConfigError(
                "the supervisor reads its config again, so it cannot be standard input"
            )
        self._options = options
        self._path: Path = options.config_path.absolute()
        self.may_be_absent = options.config_may_be_absent  # until it has been seen
        self.name = str(self._path)
        self.layout: Layout | None = None  # set once the root has been chosen
        self.driver_version: Callable[[], str] = str  # set once somebody has asked the driver

    def read(self, *, absent_is_off: bool = False) -> FileDraft:
        draft = FileDraft(self._path, self._options.config_name, (), b"")
        try:
            found = os.stat(self._path)
            draft = draft._replace(stamp=(found.st_ino, found.st_size, found.st_mtime_ns))
            self.may_be_absent = False
        except OSError:
            pass  # `read_bytes` says why
        try:
            data = config_file.read_bytes(
                self._path, absent_is_off=absent_is_off or self.may_be_absent, regular_only=True
            )
        except ConfigError as error:
            return draft._replace(unreadable=str(error))
        return draft._replace(data=data)

    async def touched(self) -> None:
        await self._watch.touched()

    @cached_property
    def _watch(self) -> "file_watch.FileWatch":
        return file_watch.FileWatch(self._path)

    def plan(self, config: Config, gpus: Sequence[Gpu], held: Mapping[str, str]) -> Plan:
        options = self._options
        plan = plan_node(options, config, Node(self.driver_version(), tuple(gpus)), held)
        if self.layout and (moved := why_root_moves(options, config, plan, self.layout)):
            raise ConfigError(f"{self.name}: {moved}")
        if config.plugin_form or options.plugin_config or options.standalone:
            return plan
        unread = (
            f"{self.name}: the device plugin cannot read this form; pass --plugin-config FILE, "
            "and point the plugin at that file"
        )
        return plan._replace(warnings=(*plan.warnings, unread))
