"""The config file and the flags that shape its plan, as the supervisor's source."""

import os
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mpsd.cli import options
from mpsd.config.model import Config
from mpsd.config.reader import read_config
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.host import config_file
from mpsd.plan import Plan, make_plan

if TYPE_CHECKING:
    from mpsd.host.watch import FileWatch

_read_config = lru_cache(maxsize=1)(read_config)  # the first draft is parsed twice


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
        return _read_config(self.data, str(self.path), name=self.config_name)


class FileSource:
    def __init__(self, args: Namespace) -> None:
        if args.config_file == config_file.STANDARD_INPUT:
            raise ConfigError(
                "the supervisor reads its config again, so it cannot be standard input"
            )
        self._args = args
        self._path: Path = (args.config_file or config_file.DEFAULT_CONFIG_FILE).absolute()
        self._may_be_absent = args.config_file is None  # until it has been seen
        self._watch: FileWatch | None = None
        self.name = str(self._path)
        self.layout: Layout | None = None  # set once the root has been chosen
        self.driver_version: Callable[[], str] = str  # set once somebody has asked the driver

    def read(self) -> FileDraft:
        draft = FileDraft(self._path, self._args.config_name, (), b"")
        try:
            found = os.stat(self._path)
            draft = draft._replace(stamp=(found.st_ino, found.st_size, found.st_mtime_ns))
            self._may_be_absent = False
        except OSError:
            pass  # `read_bytes` says why
        try:
            data = config_file.read_bytes(
                self._path, absent_is_off=self._may_be_absent, regular_only=True
            )
        except ConfigError as error:
            return draft._replace(unreadable=str(error))
        return draft._replace(data=data)

    async def touched(self) -> None:
        from mpsd.host.watch import FileWatch

        self._watch = self._watch or FileWatch(self._path)
        await self._watch.touched()

    def plan(self, config: Config, gpus: Sequence[Gpu], held: Mapping[str, str]) -> Plan:
        args = self._args
        plan = make_plan(
            config,
            gpus,
            mig_strategy=args.mig_strategy,
            standalone=args.standalone,
            held=held,
            driver_version=self.driver_version(),
        )
        layout = options.layout_for(args, config)
        if plan.daemons and self.layout not in (None, layout):
            raise ConfigError(
                f"{self.name}: flags.mpsRoot would move the root to {layout.root}, away from the "
                "pods that have it mounted; put it back, or stop mpsd and start it again"
            )
        for daemon in plan.daemons:
            layout.check_fits(daemon.resource)
        if config.plugin_form or args.plugin_config or args.standalone:
            return plan
        unread = (
            f"{self.name}: the device plugin cannot read this form; pass --plugin-config FILE, "
            "and point the plugin at that file"
        )
        return plan._replace(warnings=(*plan.warnings, unread))
