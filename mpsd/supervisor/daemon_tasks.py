"""A task for each daemon: those that were found at start, and those that the plan asks for."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mpsd.errors import HostError
from mpsd.host.shortage import outlast
from mpsd.plan import Plan
from mpsd.status import Client, State
from mpsd.supervisor import stop_budget
from mpsd.supervisor.daemon_run import DaemonRun
from mpsd.supervisor.daemon_task import DaemonTask, Owner
from mpsd.supervisor.launcher import Launcher
from mpsd.supervisor.ports import DaemonHost
from mpsd.supervisor.state import DaemonRecord

_LIST_S, _TERMINATE_S = 5.0, 15.0  # for an eviction, the wait for the front end included


class DaemonTasks:
    def __init__(self, owner: Owner, host_for: Callable[[str], DaemonHost]) -> None:
        self._owner, self._host_for = owner, host_for
        self._by_name: dict[str, DaemonTask] = {}  # in order of name
        self._running: set[str] = set()

    def __iter__(self) -> Iterator[DaemonTask]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def take_over(self, records: Iterable[DaemonRecord], resources_on_disk: Iterable[str]) -> None:
        """Give a task to whatever was left running. None of them acts before the first plan."""
        by_resource = {record.spec.name: record for record in records}
        for resource in sorted({*by_resource, *resources_on_disk}):
            launcher = self._launcher(resource)
            launcher.take_over(by_resource.get(resource))
            if launcher.run:
                self._by_name[resource] = DaemonTask(launcher, self._owner)

    def follow(self, plan: Plan, tasks: TaskGroup) -> None:
        wanted = {spec.name: spec for spec in plan.daemons}
        for resource in wanted.keys() - self._by_name.keys():
            self._by_name[resource] = DaemonTask(self._launcher(resource), self._owner)
        self._by_name = dict(sorted(self._by_name.items()))
        for resource, task in self._by_name.items():
            task.want(wanted.get(resource))
            if resource not in self._running:
                self._running.add(resource)
                tasks.start_soon(self._keep, task)

    def look_again(self, *states: State) -> None:
        for task in self:
            if task.state in states:
                task.look_again()

    def would_drain(self, plan: Plan) -> bool:
        return bool(self.given_up_by(plan))

    def given_up_by(self, plan: Plan) -> list[DaemonTask]:
        """Those that it would drain, and that are not draining already."""
        wanted = {spec.name: spec for spec in plan.daemons}
        return [
            task
            for name, task in self._by_name.items()
            if (task.wanted or name not in self._running)
            and not task.launcher.can_become(wanted.get(name))
        ]

    def runs(self) -> list[DaemonRun]:
        return [task.launcher.run for task in self if task.launcher.run]

    def adopted(self) -> list[DaemonRun]:
        return [run for run in self.runs() if run.adopted and run.live]

    def knows_its_gpus(self) -> bool:
        return all(run.knows_its_gpus for run in self.runs())

    async def learn_its_gpus(self) -> None:
        """Another program's daemon does not name its GPUs by UUID. Raises HostError."""
        if not self.knows_its_gpus():
            await self._owner.hardware.survey()
            for run in self.runs():
                if not run.knows_its_gpus:
                    run.learn_its_gpus()

    async def list_clients(self) -> None:
        with anyio.move_on_after(_LIST_S):
            async with anyio.create_task_group() as asking:
                for run in self.runs():
                    asking.start_soon(run.list_clients)

    async def terminate_client(self, name: str, client: Client) -> None:
        task = self._by_name.get(name)
        if task is None or task.launcher.run is None:
            raise HostError(f"the control daemon of pid {client.pid} has gone")
        await task.launcher.run.terminate(client, _TERMINATE_S)

    async def stop(self, timeout_s: float) -> list[str]:
        """After the tasks' tasks have been cancelled. Returns what had to be left behind."""
        deadline = anyio.current_time() + timeout_s
        for task in self:
            task.begin_stop()
        with anyio.move_on_after(stop_budget.SURVEY.of(timeout_s)), suppress(HostError):
            await self.learn_its_gpus()
        async with anyio.create_task_group() as stops:
            for task in self:
                stops.start_soon(task.stop, deadline - anyio.current_time())
        self._by_name = {name: each for name, each in self._by_name.items() if each.launcher.run}
        return [task.status().reason for task in self]

    def _launcher(self, resource: str) -> Launcher:
        return Launcher(resource, self._host_for(resource), self._owner.hardware)

    async def _keep(self, task: DaemonTask) -> None:
        async def run() -> None:
            try:
                await task.run()
            finally:  # a task that is broken off may have just seen its daemon die
                self._owner.changed()

        await outlast(run)
        self._running.remove(task.launcher.resource)
        del self._by_name[task.launcher.resource]
        self._owner.changed()
