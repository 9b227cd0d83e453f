"""Keep the device plugin in step with the daemons. `plugin_policy` decides, and this acts."""

import json
import logging
from contextlib import suppress
from math import inf

import anyio

from mpsd import codec
from mpsd.announce import plugin_process
from mpsd.announce.plugin_policy import LOOK_S, Policy, View
from mpsd.announce.plugin_process import SAFE_AGE_S, Found, Plugin
from mpsd.announce.protocol import Context
from mpsd.config.model import Config
from mpsd.config.render import plugin_view
from mpsd.control.layout import Layout
from mpsd.errors import ConfigError, HostError
from mpsd.host import config_file, files
from mpsd.host.procfs import is_alive, uptime
from mpsd.status import Status

log = logging.getLogger(__name__)

_TOPIC = "device plugin"
_FILE_POLL_S = 2.0
_RETRY_S = 5.0


class PluginAnnouncer:
    def __init__(self, plugin: Plugin, layout: Layout, context: Context) -> None:
        self._plugin, self._context = plugin, context
        self._memo = layout.own_dir / "plugin.json"
        told = self._recall()
        self._policy = Policy(told)
        self._config_digest = ""
        self._config = told.config if told else ""  # stays if we adopt under a broken config
        self._held_by: object = None  # what the last attempt found, if the file was in its way
        self._changed = anyio.Event()
        self._acting = anyio.Lock()

    def announce(self, status: Status) -> None:
        if status.config_digest != self._config_digest and self._context.config is not None:
            self._config_digest = status.config_digest
            self._config = _fingerprint(self._context.config)
        before = self._policy.view, self._policy.due_at
        self._policy.observe(status, self._config, uptime(), is_alive)
        if (self._policy.view, self._policy.due_at) != before:
            self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed = anyio.Event()
            delay_s = await self._catch_up()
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
                self._context.note(_TOPIC, None)
            if view is None or due_at > uptime():
                return due_at - uptime()
            if self._held_by == (due_at, view, self._read(view)):
                return _FILE_POLL_S
            try:
                found = await plugin_process.search(self._plugin).wait()
                unchanged = (self._policy.view, self._policy.due_at) == (view, due_at)
                return self._signal(found, view) if unchanged else 0
            except HostError as error:
                self._context.note(_TOPIC, str(error))
                return _RETRY_S

    def _signal(self, found: list[Found], view: View) -> float:
        would_see, refusal = reading = self._read(view)
        behind = [p for p in found if self._policy.is_behind(p.stat.started_at, would_see)]
        self._context.note(_TOPIC, refusal if behind else None)
        if behind and refusal:
            self._held_by = self._policy.due_at, view, reading
            return _FILE_POLL_S

        now = uptime()
        young = [process for process in behind if now < process.safe_at]
        for process in behind:
            if process not in young:
                self._context.hold_probes(LOOK_S)  # the daemon takes one front end at a time
                if plugin_process.hang_up(process):
                    self._policy.signalled(now)
                    log.info("sent SIGHUP to the device plugin (pid %d)", process.pid)
        if young:
            first = min(young, key=lambda process: process.safe_at)
            self._policy.caught_up(would_see, but_from=first.stat.started_at)
            return first.safe_at - now

        self._policy.caught_up(would_see)
        self._remember(would_see)
        if would_see == view:
            self._held_by = None
            return inf
        # The file is ahead of the plan, and may go back without the plan ever changing.
        self._held_by = self._policy.due_at, view, reading
        return _FILE_POLL_S

    def _read(self, view: View) -> tuple[View, str | None]:
        """What a signal would show the plugin at this moment, and why it would exit, if so."""
        try:
            config = plugin_process.accepted_config(self._plugin)
        except ConfigError as error:
            return view, str(error)
        return view._replace(config=_fingerprint(config)), None

    def _recall(self) -> View | None:
        with suppress(OSError, ValueError):
            return codec.decode(View, json.loads(self._memo.read_bytes()))
        return None

    def _remember(self, told: View) -> None:
        with suppress(OSError):  # without the file, the next mpsd sends one signal too many
            self._memo.unlink(missing_ok=True)
            files.write_atomically(self._memo, json.dumps(codec.encode(told)).encode())


def _fingerprint(config: Config) -> str:
    return config_file.digest(plugin_view(config).encode())
