"""The plan in force: from the config, the GPUs as they are, and what was saved."""

import logging
from collections.abc import Callable
from contextlib import suppress

from mpsd.config.model import Config
from mpsd.errors import ConfigError, HostError
from mpsd.gpu.model import Gpu
from mpsd.plan import MissingGpuError, Plan
from mpsd.spec import OfferKind
from mpsd.status import ReloadResult
from mpsd.supervisor.daemon_tasks import DaemonTasks
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.ports import Settings, Source
from mpsd.supervisor.state import SavedState

log = logging.getLogger(__name__)


class NodePlan:
    """The reloader's `Target`, where those methods are described."""

    def __init__(
        self,
        settings: Settings,
        source: Source,
        saved: SavedState,
        hardware: GpuClaims,
        daemons: DaemonTasks,
        *,
        on_change: Callable[[Plan], None],
        on_refusal: Callable[[ConfigError], None],
        changed: Callable[[], None],
    ) -> None:
        """`on_refusal` is for a first config that is refused, with nothing to look after."""
        self.plan: Plan | None = None
        self.config: Config | None = None  # None while the plan is the saved one
        self.digest = ""  # of that config
        self.digest_in_force = ""
        self.changed = changed
        self._settings, self._source, self._saved = settings, source, saved
        self._hardware, self._daemons = hardware, daemons
        self._on_change, self._on_refusal = on_change, on_refusal
        self._is_first = True

    @property
    def is_off(self) -> bool:
        wanted = self.config is not None and self.config.wants_mps  # on slices that are yet to come
        return self.plan is not None and not (self.plan.daemons or wanted)

    @property
    def follows_slices(self) -> bool:
        in_mig_mode = any(gpu.mig_enabled for gpu in self._hardware.gpus)
        named = self.config is not None and self.config.names_slices
        return self._settings.standalone and (in_mig_mode or named)

    @property
    def saved(self) -> SavedState:
        if self.plan is None:
            return self._saved
        return SavedState(self.plan.daemons, self.digest, offers=self.plan.offers)

    @property
    def held(self) -> dict[str, str]:
        """The resource that has each device, so that a count of `devices` keeps them.

        The first are the last to be given up: those that serve, then those that drain.
        A daemon that drains has its devices until it is gone, so the drain can be called off.
        Meanwhile, those that are only planned for its resource do not count.
        """
        last = self.saved
        resources = {task.launcher.resource: task.resource for task in self._daemons}
        owned = {uuid: resources.get(name, name) for uuid, name in self._hardware.owners.items()}
        planned = {uuid: spec.resource for spec in last.plan for uuid in spec.uuids}
        moving = {resource for uuid, resource in owned.items() if planned.get(uuid) != resource}
        sliced = (offer for offer in last.offers if offer.kind is OfferKind.TIME_SLICING)
        held = {share.uuid: offer.resource for offer in sliced for share in offer.devices}
        held |= {uuid: name for uuid, name in planned.items() if name not in moving} | owned
        order = sorted(held, key=lambda uuid: (uuid not in owned, planned.get(uuid) != held[uuid]))
        return {uuid: held[uuid] for uuid in order}

    def give_up(self) -> None:
        self.plan, self._saved = None, SavedState()

    async def plan_for(self, config: Config) -> Plan:
        gpus = await self._gpus_for(config)
        try:
            return self._source.plan(config, gpus, self.held)
        except MissingGpuError as error:
            if self._hardware.node is None:
                raise HostError(f"the driver is yet to answer; as last seen, {error}") from None
            raise error.given(self._hardware.unseen_fault) from None

    def would_drain(self, plan: Plan) -> bool:
        return self._daemons.would_drain(plan)

    def take(self, config: Config, plan: Plan, digest: str) -> bool:
        last, self.config, self._is_first = self.plan, config, False
        self._follow(plan, digest)
        return last is None or (plan.daemons, plan.offers) != (last.daemons, last.offers)

    def keep_last_plan(self, error: ConfigError | HostError) -> bool:
        saved, is_first, self._is_first = self._saved, self._is_first, False
        refused = isinstance(error, ConfigError)
        was_draining = refused and saved.config_digest and self._daemons  # its plan is "off"
        if self.plan is None and (saved.plan or was_draining) and self._daemons.knows_its_gpus():
            self._follow(Plan(saved.plan, (), saved.offers), saved.config_digest)
        elif self.plan is None and isinstance(error, ConfigError):
            if is_first and not self._daemons:
                self._on_refusal(error)
        elif self.is_off and not ReloadResult.of(error).keeps_off:
            self.plan = None
        return self.plan is not None

    def follow_devices(self) -> None:
        """Take in new GPUs and slices, and drop slices that have gone. Nothing else is drained."""
        if self.config and self.plan and (self.plan.daemons or self._settings.standalone):
            with suppress(ConfigError):
                plan = self._source.plan(self.config, self._hardware.gpus, self.held)
                given_up = (task.wanted for task in self._daemons.given_up_by(plan))
                if plan != self.plan and all(s and self._hardware.has_gone(s) for s in given_up):
                    self._follow(plan, self.digest)

    def announce(self) -> None:
        """Have the same plan applied again."""
        if self.plan:
            self._on_change(self.plan)

    def _follow(self, plan: Plan, digest: str) -> None:
        last = self.plan or Plan()
        for warning in (each for each in plan.warnings if each not in last.warnings):
            log.warning("%s", warning)
        for note in (each for each in plan.notes if each not in last.notes):
            log.info("%s", note)
        if self.plan is None or plan.daemons != last.daemons:
            self.digest_in_force = ""  # some daemons will have left the last config before others
        self.plan, self.digest, self._saved = plan, digest, SavedState()
        self._on_change(plan)

    async def _gpus_for(self, config: Config) -> tuple[Gpu, ...]:
        hardware = self._hardware
        await self._daemons.learn_its_gpus()
        if not self._settings.needs_driver(config):
            return ()
        if not config.wants_mps:
            with suppress(HostError):  # they are offered once the driver has come
                await hardware.survey()
            return hardware.gpus
        if self._is_first and hardware.gpus and self._daemons.adopted():
            return hardware.gpus  # daemons that are serving need not wait for the driver
        try:
            node = await hardware.survey()
        except HostError:
            if self._daemons and hardware.gpus:
                return hardware.gpus
            raise
        if not hardware.gpus:
            cause = node.faults[0] if node.faults else "check `nvidia-smi -L` and `dmesg`"
            raise HostError(f"MPS is configured, but the driver offers no GPU; {cause}")
        return hardware.gpus
