"""The GPUs as the supervisor knows them: which exist, who has them, and their compute modes."""

import logging
import math
from collections.abc import Callable, Container, Iterable, Mapping

import anyio

from mpsd.errors import LOOK_FOR_XIDS, HostError
from mpsd.gpu.model import ComputeMode, Gpu, Node, has_own_mode, with_lost
from mpsd.host.timing import Batched
from mpsd.service import Mishap
from mpsd.spec import DaemonSpec, GpuShare, Share
from mpsd.supervisor.ports import Alone, AsyncDriver, Neighbours
from mpsd.supervisor.state import SavedState

RECENT_S = 1.0  # a start may use the survey that its plan was made from

log = logging.getLogger(__name__)


def describe_lost(indices: Iterable[int]) -> str:
    numbers = ", ".join(map(str, indices))
    return f"GPU {numbers} is lost; {LOOK_FOR_XIDS}, and reset it"


class GpuClaims:
    """Modes are reconciled, not toggled: a GPU whose original mode is on record should be
    exclusive while a resource owns it, and as it was otherwise. `settle` makes that so."""

    def __init__(
        self,
        driver: AsyncDriver,
        saved: SavedState,
        *,
        exclusive: bool,
        save: Callable[[], None],
        on_release: Callable[[], None],
        neighbours: Neighbours | None = None,
        on_mishap: Callable[[Mishap], None] = lambda _: None,
    ) -> None:
        self.on_mishap = on_mishap
        self.neighbours = neighbours or Alone()
        self.node: Node | None = None
        self.gpus = saved.gpus  # lost ones included
        self.lost = frozenset(saved.lost_gpus)
        self.driver_version = saved.driver_version
        self.original_modes = dict(saved.original_modes)
        self.modes_unknown = saved.modes_unknown and exclusive
        self.last_served = saved.last_served
        self.surveyed_at = -math.inf
        self.driver_fault = ""  # once two surveys in a row have failed
        self._has_failed = False
        self._driver = driver
        self.exclusive = exclusive
        self._save = save
        self._on_release = on_release
        self._owners: dict[str, str] = {}
        self._modes: dict[str, ComputeMode] = {}  # as last seen or set; absent when in doubt
        lock = anyio.Lock()  # shared, so that a survey never reports a mode that is being changed
        self._survey = Batched(self._take_survey, lock)
        self._settle = Batched(self._set_modes, lock)

    @property
    def may_poll(self) -> bool:
        """Not during `mig apply`: an open handle would keep a GPU's MIG mode from changing.

        A reload, a start and a drain still ask, since they cannot go by an old answer.
        """
        return not self.neighbours.partitioning()

    async def survey(self, *, max_age_s: float = 0.0) -> Node:
        if self.node is not None and anyio.current_time() - self.surveyed_at < max_age_s:
            return self.node
        return await self._survey()

    def is_lost(self, device: GpuShare | Share) -> bool:
        return device.gpu_uuid in self.lost

    def reachable(self, spec: DaemonSpec) -> tuple[GpuShare, ...]:
        return tuple(gpu for gpu in spec.gpus if not self.is_lost(gpu))

    def describe_losses(self, spec: DaemonSpec) -> str:
        """Which of its GPUs are gone, or that the node has one that was never reached."""
        if lost := [gpu.index for gpu in spec.gpus if self.is_lost(gpu)]:
            return describe_lost(lost)
        return self.unseen_fault

    def has_gone(self, spec: DaemonSpec) -> bool:
        """Whether all that it serves is gone, and not by a fault."""
        return bool(spec.gpus) and all(map(self.why_gone, spec.gpus))

    def why_gone(self, device: GpuShare | Share) -> str:
        """Of a slice that the driver has stopped listing, or a GPU that has been cut up."""
        if self.node is None or self.is_lost(device):
            return ""
        found = self.node.device(device.uuid)
        if device.parent and found is None:
            return f"its slice of GPU {device.index} is gone; make it again, or `mpsd reload`"
        if isinstance(found, Gpu) and found.mig_enabled:
            return f"GPU {device.index} is in MIG mode; turn that off, or `mpsd reload`"
        return ""

    def mode_of(self, uuid: str) -> ComputeMode | None:
        return self._modes.get(uuid)

    @property
    def unseen_fault(self) -> str:
        """What is wrong with a GPU that was never reached, and so is in no plan."""
        node = self.node
        return next(iter(node.with_known(self.gpus).faults), "") if node and node.faults else ""

    @property
    def owners(self) -> Mapping[str, str]:
        """The name of the daemon that has each GPU or slice, by UUID."""
        return self._owners

    def inherit(self, resource: str, uuids: Iterable[str], *, recorded: bool) -> None:
        """Take over the GPUs of a daemon that an earlier supervisor started."""
        for uuid in uuids:
            self._owners[uuid] = resource
            if uuid in self.original_modes:
                self._modes.setdefault(uuid, ComputeMode.EXCLUSIVE_PROCESS)  # set before a spawn
            elif self.exclusive and not recorded and has_own_mode(uuid):
                self.original_modes[uuid] = self._presumed_original(uuid)
        self._reserve()

    def rival(self, spec: DaemonSpec) -> str:
        """Which other supervisor has one of these GPUs, and the fix."""
        for gpu in spec.gpus:
            if gpu.uuid not in self._owners and (who := self.neighbours.other_supervisor(gpu.uuid)):
                return (
                    f"GPU {gpu.index} belongs to {who}, and a GPU has one supervisor; run "
                    "`mpsd stop` on that root, or give each mpsd its own `devices`"
                )
        return ""

    async def claim(self, resource: str, uuids: Iterable[str]) -> None:
        """Own these GPUs and make them exclusive. No driver call if that is so already."""
        uuids = list(uuids)
        if any(self._owners.get(uuid, resource) != resource for uuid in uuids):
            raise HostError("another resource has just taken its GPUs; it will wait for them")
        if new := [uuid for uuid in uuids if uuid not in self._owners]:
            self._reserve(*new)  # before the look, so that of two who start at once, one sees it
            if who := next(filter(None, map(self.neighbours.other_supervisor, new)), ""):
                self._reserve()
                raise HostError(f"{who} has just taken its GPUs; it will wait for them")
        for uuid in uuids:
            self._owners[uuid] = resource
        uuids = list(filter(has_own_mode, uuids))
        if not self.exclusive:
            return
        if any(uuid not in self.original_modes for uuid in uuids):
            await self.survey(max_age_s=RECENT_S)
            for uuid in uuids:
                self.original_modes.setdefault(uuid, self._modes.get(uuid, ComputeMode.DEFAULT))
        if not self._due().keys().isdisjoint(uuids):
            failures = await self._settle()
            if causes := [failures[uuid] for uuid in uuids if uuid in failures]:
                raise HostError(causes[0])

    def release(self, resource: str, *, but: Container[str] = ()) -> None:
        """Give up its GPUs. The next `settle` restores their modes."""
        owned = (uuid for uuid, name in self._owners.items() if name == resource)
        if freed := [uuid for uuid in owned if uuid not in but]:
            for uuid in freed:
                del self._owners[uuid]
            self._reserve()
            self.outdate_survey()
            self._on_release()

    def outdate_survey(self) -> None:
        """The last one may list servers that have ended since."""
        self.surveyed_at = -math.inf

    @property
    def settled(self) -> bool:
        return not (self._due() or self.modes_unknown)

    async def settle(self) -> None:
        if self.modes_unknown:
            await self.survey()
        if self._due() and (failures := await self._settle()):
            raise HostError(next(iter(failures.values())))

    def forget(self) -> None:
        """With nothing running, a GPU that is gone may have been removed on purpose."""
        self.gpus, self.lost = (), frozenset()

    def _reserve(self, *more: str) -> None:
        """A GPU stays ours until its mode is back, or the next would take ours for its first."""
        self.neighbours.reserve({*self._owners, *self.original_modes, *more})

    def _guess_original_modes(self, node: Node) -> None:
        """With the record lost: of each exclusive GPU that may have been ours."""
        for gpu in node.gpus:
            if (
                gpu.compute_mode is ComputeMode.EXCLUSIVE_PROCESS
                and gpu.uuid in (self.last_served or (gpu.uuid,))
                and not self.neighbours.other_supervisor(gpu.uuid)
            ):
                self.original_modes.setdefault(gpu.uuid, self._presumed_original(gpu.uuid))
        self.modes_unknown, self.last_served = False, ()
        self._reserve()

    def _presumed_original(self, uuid: str) -> ComputeMode:
        mode = self._modes.get(uuid, ComputeMode.DEFAULT)
        return ComputeMode.DEFAULT if mode is ComputeMode.EXCLUSIVE_PROCESS else mode

    def _due(self) -> dict[str, ComputeMode]:
        due = {}
        for uuid, original in self.original_modes.items():
            if uuid not in self._owners:
                due[uuid] = original
            elif self._modes.get(uuid) != ComputeMode.EXCLUSIVE_PROCESS and uuid not in self.lost:
                due[uuid] = ComputeMode.EXCLUSIVE_PROCESS
        return due

    async def _set_modes(self) -> dict[str, str]:
        due = self._due()
        if any(uuid in self._owners for uuid in due):
            self._save()  # before the change, so that a crash cannot lose the original
        changes = {uuid: mode for uuid, mode in due.items() if self._modes.pop(uuid, None) != mode}
        failures = await self._driver.set_compute_modes(changes) if changes else {}
        for uuid in due.keys() - failures.keys():
            self._modes[uuid] = due[uuid]
            if uuid not in self._owners and due[uuid] == self.original_modes[uuid]:
                del self.original_modes[uuid]
        self._reserve()
        return failures

    async def _take_survey(self) -> Node:
        try:
            node = await self._driver.survey()
        except HostError as error:
            self.driver_fault, self._has_failed = str(error) if self._has_failed else "", True
            raise
        self.driver_fault, self._has_failed = "", False
        present = {gpu.uuid: _lasting_part(gpu) for gpu in node.gpus}
        lost = frozenset(gpu.uuid for gpu in self.gpus if gpu.uuid not in present)
        for uuid in sorted(lost - self.lost):
            log.error("%s is no longer reachable; %s", uuid, LOOK_FOR_XIDS)
        self.gpus = with_lost(present.values(), self.gpus)
        self._modes = {gpu.uuid: gpu.compute_mode for gpu in node.gpus}
        self.node, self.lost, self.driver_version = node, lost, node.driver_version
        self.surveyed_at = anyio.current_time()
        if self.modes_unknown:
            self._guess_original_modes(node)
        return node


def _lasting_part(gpu: Gpu) -> Gpu:
    return gpu.without_processes()._replace(compute_mode=ComputeMode.DEFAULT)
