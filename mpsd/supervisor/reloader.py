"""From the config file to a plan: at start, when asked, and when the file changes."""

import logging
import time
from typing import Protocol

import anyio

from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError
from mpsd.plan import Plan
from mpsd.status import IDLE_REASON, Reload, ReloadResult
from mpsd.supervisor.ports import Draft, Source
from mpsd.supervisor.timing import Backoff, Bell, first_of

HOLD_STILL_S = 1.0  # an empty file means "off", and editors empty a file before they write it

log = logging.getLogger(__name__)


class Target(Protocol):
    async def plan_for(self, config: Config) -> Plan:
        """Raises ConfigError or HostError, by whose fault it is."""

    def would_drain(self, plan: Plan) -> bool: ...

    def take(self, config: Config, plan: Plan, digest: str) -> bool:
        """True if the plan differs from the last."""

    def keep_last_plan(self, error: ConfigError | HostError) -> bool:
        """False if there is none to keep."""

    def changed(self) -> None: ...


class Reloader:
    def __init__(self, source: Source, target: Target, *, watch: bool) -> None:
        self.last: Reload | None = None
        self.counts: dict[str, int] = {}
        self._source = source
        self._target = target
        self._watching = watch
        self._requests = Bell()
        self._draft: Draft | None = None
        self.loading = True

    def request(self) -> None:
        self._requests.ring()

    def has_work(self) -> bool:
        """Whether the plan may be about to change, so that this is no time to exit."""
        return self.loading or self._requests.rung or (self._watching and self._file_changed())

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            if self._watching:
                tasks.start_soon(self._watch)
            while True:
                self.loading = True
                await first_of(self._load_and_rest, self._requests.wait)  # the newest request wins

    async def _watch(self) -> None:
        while True:
            await self._source.touched()
            if self._file_changed():
                self.request()
            else:
                self._target.changed()  # `has_work` may have seen a change that is now undone

    def _file_changed(self) -> bool:
        return self._source.read() != self._draft

    async def _load_and_rest(self) -> bool:
        backoff, read_at = Backoff(), time.time()
        draft = self._draft = self._source.read()
        while True:
            result, message = await self._load(draft)
            self._report(Reload(result, message, read_at, draft.digest))
            if result is not ReloadResult.FAILED:
                break
            await anyio.sleep(backoff.next())
        self.loading = False
        await anyio.Event().wait()
        return False

    async def _load(self, draft: Draft) -> tuple[ReloadResult, str]:
        try:
            config = draft.parse()
            plan = await self._target.plan_for(config)
        except (ConfigError, HostError) as error:
            kept = " (the running plan is unchanged)" if self._target.keep_last_plan(error) else ""
            refused = isinstance(error, ConfigError)
            return ReloadResult.REFUSED if refused else ReloadResult.FAILED, f"{error}{kept}"
        if self._target.would_drain(plan):
            await anyio.sleep(HOLD_STILL_S)
            if self._file_changed():
                self.request()
                await anyio.sleep_forever()
        differs = self._target.take(config, plan, draft.digest)
        shares = [f"{daemon.resource} at {daemon.replicas} replicas" for daemon in plan.daemons]
        summary = ", ".join(shares) or IDLE_REASON
        return ReloadResult.APPLIED if differs else ReloadResult.UNCHANGED, summary

    def _report(self, reload: Reload) -> None:
        if reload != self.last:  # not for each retry of the same fault
            good = reload.result in (ReloadResult.APPLIED, ReloadResult.UNCHANGED)
            level = logging.INFO if good else logging.ERROR
            subject = "cannot plan yet" if reload.result is ReloadResult.FAILED else "config"
            verdict = "" if reload.result is ReloadResult.FAILED else f" {reload.result}"
            log.log(level, "%s%s: %s", subject, verdict, reload.message)
            self.counts = self.counts | {reload.result: self.counts.get(reload.result, 0) + 1}
        self.last = reload
        self._target.changed()
