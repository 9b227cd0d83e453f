"""Keep the device plugin in step with the daemons. `policy` decides, and this acts."""

import logging
from contextlib import suppress
from math import inf

import anyio

from mpsd import codec
from mpsd.config.model import Config
from mpsd.config.render import plugin_view, with_root
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file, files
from mpsd.host.procfs import is_alive, uptime
from mpsd.host.shortage import outlast
from mpsd.root.layout import Layout
from mpsd.service import Feedback, Service, Snapshot
from mpsd.status import Status
from mpsd.stock_plugin import process as plugin_process
from mpsd.stock_plugin.policy import LOOK_S, Policy, View
from mpsd.stock_plugin.process import SAFE_AGE_S, Found, Plugin

log = logging.getLogger(__name__)

_TOPIC = "device plugin"
_FILE_POLL_S = 2.0
_RETRY_S = 5.0


class PluginService(Service):
    def __init__(self, plugin: Plugin, layout: Layout, feedback: Feedback) -> None:
        self._plugin, self._feedback = plugin, feedback
        self._root = str(layout.root)
        self._memo = layout.own_dir / "plugin.json"
        told = self._recall()
        self._policy = Policy(told)
        self._config_digest = ""
        self._config = told.config if told else ""  # stays if we adopt under a broken config
        self._held_by: object = None  # what the last attempt found, if the file was in its way
        self._status = Status(ready=False)
        self._changed = anyio.Event()
        self._acting = anyio.Lock()

    def update(self, snapshot: Snapshot) -> None:
        status = self._status = snapshot.status
        config, digest = snapshot.config, snapshot.config_digest
        in_force = status.in_force(digest)
        if config is not None and in_force and digest != self._config_digest:
            self._config_digest, self._config = digest, self._fingerprint(config)
        before = self._policy.view, self._policy.due_at
        self._policy.observe(status, self._config, uptime(), is_alive)
        if (self._policy.view, self._policy.due_at) != before:
            self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed = anyio.Event()
            delay_s = await outlast(self._catch_up)
            with anyio.move_on_after(delay_s):
                await self._changed.wait()

    async def finish(self) -> None:
        """Wait for a young plugin, but not for a file or systemd; the next mpsd sees to those."""
        if (delay_s := await self._catch_up()) <= SAFE_AGE_S:
            await anyio.sleep(delay_s)
            await self._catch_up()

    async def _catch_up(self) -> float:
        """Do what is due, and return the seconds until more may be."""
        async with self._acting:
            view, due_at = self._policy.view, self._policy.due_at
            if view is not None and due_at == inf:
                self._feedback.note(_TOPIC, None)
            if view is None or due_at > uptime():
                return due_at - uptime()
            if self._held_by and self._held_by == (due_at, view, self._read()):
                return _FILE_POLL_S
            try:
                found = await plugin_process.search(self._plugin).wait()
                unchanged = (self._policy.view, self._policy.due_at) == (view, due_at)
                return self._signal(found, view) if unchanged else 0
            except HostError as error:
                self._feedback.note(_TOPIC, str(error))
                return _RETRY_S

    def _signal(self, found: list[Found], view: View) -> float:
        policy, reading = self._policy, self._read()
        would_see = view
        if isinstance(reading, Config):
            would_see = view._replace(config=self._fingerprint(reading))
        behind = [each for each in found if policy.is_behind(each.stat.started_at, would_see)]
        refusal = reading if behind and isinstance(reading, str) else None
        if isinstance(reading, Config):
            try:
                behind = plugin_process.survivors(behind, reading, self._plugin)
            except ConfigError as error:
                refusal = str(error)
        self._feedback.note(_TOPIC, refusal)
        self._held_by = None

        too_soon = isinstance(reading, Config) and plugin_process.is_too_soon(reading, self._status)
        if not (refusal or too_soon):
            if young := self._hang_up(behind):
                policy.caught_up(would_see, but_from=young.stat.started_at)
                return young.safe_at - uptime()
            policy.caught_up(would_see)
            self._remember(would_see)
            if would_see == view:
                return inf
        # The file is refused, or ahead of the plan. It may be put right with no change of plan.
        self._held_by = policy.due_at, view, reading
        return _FILE_POLL_S

    def _hang_up(self, behind: list[Found]) -> Found | None:
        """Signal those that are old enough, and return the oldest that is not."""
        for process in sorted(behind, key=lambda process: process.safe_at):
            if uptime() < process.safe_at:
                return process
            self._feedback.hold_probes(LOOK_S)  # the daemon takes one front end at a time
            if plugin_process.hang_up(process):
                self._policy.signalled(uptime())
                log.info("sent SIGHUP to the device plugin (pid %d)", process.pid)
        return None

    def _read(self) -> Config | str:
        """What a signal would have the plugin read at this moment, or why it would exit."""
        try:
            return plugin_process.accepted_config(self._plugin)
        except ConfigError as error:
            return str(error)

    def _fingerprint(self, config: Config) -> str:
        # With the root that rendering adds, so that a config and its rendering are alike.
        return config_file.digest(plugin_view(with_root(config, self._root)).encode())

    def _recall(self) -> View | None:
        with suppress(OSError, ValueError):
            return codec.unpack(View, self._memo.read_bytes())
        return None

    def _remember(self, told: View) -> None:
        with suppress(OSError):  # without the file, the next mpsd sends one signal too many
            self._memo.unlink(missing_ok=True)
            files.write_atomically(self._memo, codec.pack(told))
