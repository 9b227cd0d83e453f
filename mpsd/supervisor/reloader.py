"""From the config file to a plan: at start, when asked, and when the file changes."""

import logging
import time
from typing import Protocol

import anyio

from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError
from mpsd.host import procfs
from mpsd.host.timing import Backoff, Bell, first_of
from mpsd.plan import Plan
from mpsd.spec import OfferKind
from mpsd.status import Reload, ReloadResult
from mpsd.supervisor.headline import why_no_daemon
from mpsd.supervisor.ports import Draft, Settings, Source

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
    def __init__(
        self, source: Source, target: Target, *, watch: bool, settings: Settings | None = None
    ) -> None:
        self.last: Reload | None = None
        self.counts: dict[str, int] = {}
        self._source = source
        self._target = target
        self._watching, self._settings = watch, settings or Settings()
        self._requests = Bell()
        self._draft: Draft | None = None
        self._due = False  # a request has come since the file was read
        self._asked, self._answered = 1, 0  # requests that are not the watcher's; the start is one
        self._applied_unasked = self._exit_waits = False
        self._patience = Backoff()
        self.loading = True

    def request(self) -> None:
        self._asked += 1
        self._read_again()

    def has_work(self) -> bool:
        """Whether the plan may be about to change, so that this is no time to exit."""
        if self.loading or self._due:
            return True
        changed = self._watching and self._file_changed()
        self._exit_waits |= changed
        return changed

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            if self._watching:
                tasks.start_soon(self._watch)
            while True:
                await self._follow_file()

    def _read_again(self) -> None:
        self._due = True
        self._requests.ring()

    async def _watch(self) -> None:
        while True:
            await self._source.touched()
            if self._file_changed():
                self._read_again()
            elif self._exit_waits:
                self._exit_waits = False
                self._target.changed()  # the change that `has_work` saw is undone

    def _file_changed(self) -> bool:
        return self._source.read() != self._draft

    async def _follow_file(self) -> None:
        """Read it once, and return when it is to be read again."""
        self.loading, self._due, self._requests = True, False, Bell()
        backoff, read_at, read_uptime = Backoff(), time.time(), procfs.uptime()
        draft = self._draft = self._source.read()
        asked = self._asked

        async def attempt() -> None:
            outcome = await self._load(draft)
            self._patience.reset()
            if outcome is None:
                return
            result, message = outcome
            self._applied_unasked |= result is ReloadResult.APPLIED and asked == self._answered
            self._report(
                Reload(result, message, read_at, draft.digest, read_uptime, self._applied_unasked)
            )
            self.loading = result is ReloadResult.FAILED
            if asked > self._answered and not self.loading:
                self._answered, self._applied_unasked = asked, False

        while not self._due:
            await first_of(attempt, self._superseded)
            if not self._due:
                await self._requests.wait(backoff.next() if self.loading else None)

    async def _superseded(self) -> None:
        """Return when a load under way should give way to a newer file.

        The driver may hang, so it cannot always be waited for. But each load in a row that gives
        way doubles the time that the next one has, so no stream of edits keeps all from ending.
        """
        patient_until = anyio.current_time() + self._patience.next()
        while True:
            left_s = patient_until - anyio.current_time()
            newer = self._due and (draft := self._source.read()) != self._draft
            if newer and (left_s <= 0 or not _needs_driver(self._settings, draft)):
                return
            await self._requests.wait(left_s if newer else None)

    async def _load(self, draft: Draft) -> tuple[ReloadResult, str] | None:
        """None if the file did not hold still."""
        try:
            config = draft.parse()
            plan = await self._target.plan_for(config)
        except (ConfigError, HostError) as error:
            kept = " (the running plan is unchanged)" if self._target.keep_last_plan(error) else ""
            return ReloadResult.of(error), f"{error}{kept}"
        if self._target.would_drain(plan):
            await anyio.sleep(HOLD_STILL_S)
            if self._file_changed():
                self._read_again()
                return None
        differs = self._target.take(config, plan, draft.digest)
        replicas = {daemon.resource: daemon.replicas for daemon in plan.daemons}
        shared = (offer for offer in plan.offers if offer.kind is OfferKind.MPS)
        replicas |= {offer.resource: offer.devices[0].replicas for offer in shared}
        summary = ", ".join(f"{name} at {each} replicas" for name, each in replicas.items())
        summary = summary or why_no_daemon(plan, wants_mps=config.wants_mps)
        return ReloadResult.APPLIED if differs else ReloadResult.UNCHANGED, summary

    def _report(self, reload: Reload) -> None:
        if reload != self.last:  # not for each retry of the same fault
            level = logging.INFO if reload.taken else logging.ERROR
            subject = "cannot plan yet" if reload.result is ReloadResult.FAILED else "config"
            verdict = "" if reload.result is ReloadResult.FAILED else f" {reload.result}"
            log.log(level, "%s%s: %s", subject, verdict, reload.message)
            self.counts = self.counts | {reload.result: self.counts.get(reload.result, 0) + 1}
        self.last = reload
        self._target.changed()


def _needs_driver(settings: Settings, draft: Draft) -> bool:
    try:
        return settings.needs_driver(draft.parse())
    except ConfigError:
        return False
