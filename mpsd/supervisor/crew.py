"""All of a node's keepers: those that were found at start, and those that the plan asks for."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mpsd.errors import HostError
from mpsd.plan import Plan
from mpsd.supervisor.keeper import Keeper, Owner
from mpsd.supervisor.ports import Site
from mpsd.supervisor.slot import Slot
from mpsd.supervisor.state import DaemonRecord
from mpsd.supervisor.tenure import Tenure


class Crew:
    def __init__(self, owner: Owner, site_for: Callable[[str], Site]) -> None:
        self._owner, self._site_for = owner, site_for
        self._keepers: dict[str, Keeper] = {}  # in order of name
        self._running: set[str] = set()

    def __iter__(self) -> Iterator[Keeper]:
        return iter(self._keepers.values())

    def __len__(self) -> int:
        return len(self._keepers)

    def take_over(self, records: Iterable[DaemonRecord], resources_on_disk: Iterable[str]) -> None:
        """Give a keeper to whatever was left running. None of them acts before the first plan."""
        by_resource = {record.spec.resource: record for record in records}
        for resource in sorted({*by_resource, *resources_on_disk}):
            slot = self._slot(resource)
            slot.take_over(by_resource.get(resource))
            if slot.tenure:
                self._keepers[resource] = Keeper(slot, self._owner)

    def follow(self, plan: Plan, tasks: TaskGroup) -> None:
        wanted = {spec.resource: spec for spec in plan.daemons}
        for resource in wanted.keys() - self._keepers.keys():
            self._keepers[resource] = Keeper(self._slot(resource), self._owner)
        self._keepers = dict(sorted(self._keepers.items()))
        for resource, keeper in self._keepers.items():
            keeper.want(wanted.get(resource))
            if resource not in self._running:
                self._running.add(resource)
                tasks.start_soon(self._keep, keeper)

    def would_drain(self, plan: Plan) -> bool:
        """Whether it would give up a daemon that is not draining already."""
        wanted = {spec.resource: spec for spec in plan.daemons}
        return any(
            (keeper.wanted or resource not in self._running)
            and not keeper.slot.can_become(wanted.get(resource))
            for resource, keeper in self._keepers.items()
        )

    def tenures(self) -> list[Tenure]:
        return [keeper.slot.tenure for keeper in self if keeper.slot.tenure]

    def adopted(self) -> list[Tenure]:
        return [tenure for tenure in self.tenures() if tenure.adopted and tenure.live]

    def knows_its_gpus(self) -> bool:
        return all(tenure.knows_its_gpus for tenure in self.tenures())

    async def learn_its_gpus(self) -> None:
        """Another program's daemon does not name its GPUs by UUID. Raises HostError."""
        if not self.knows_its_gpus():
            await self._owner.hardware.survey()
            for tenure in self.tenures():
                if not tenure.knows_its_gpus:
                    tenure.learn_its_gpus()

    async def stop(self, timeout_s: float) -> list[str]:
        """After the keepers' tasks have been cancelled. Returns what had to be left behind."""
        deadline = anyio.current_time() + timeout_s
        for keeper in self:
            keeper.begin_stop()
        with anyio.move_on_after(timeout_s / 3), suppress(HostError):
            await self.learn_its_gpus()
        async with anyio.create_task_group() as stops:
            for keeper in self:
                stops.start_soon(keeper.stop, deadline - anyio.current_time())
        self._keepers = {name: each for name, each in self._keepers.items() if each.slot.tenure}
        return [keeper.status().reason for keeper in self]

    def _slot(self, resource: str) -> Slot:
        return Slot(resource, self._site_for(resource), self._owner.hardware)

    async def _keep(self, keeper: Keeper) -> None:
        await keeper.run()
        self._running.remove(keeper.slot.resource)
        del self._keepers[keeper.slot.resource]
        self._owner.changed()
