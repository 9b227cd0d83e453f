"""The real supervisor on the simulated world."""

from contextlib import asynccontextmanager

import anyio

from mpsd.errors import MpsdError
from mpsd.status import State
from mpsd.supervisor.loop import Supervisor
from mpsd.supervisor.ports import Settings
from tests.supervisor.world import Source, World

BROKEN = "sharing: {mps: {resources: [{name: gpu, replicas: many}]}}"


def config(**resources):
    """`config(train=(2, [0, 1]))` shares GPUs 0 and 1 two ways, as nvidia.com/train."""
    entries = ", ".join(
        f"{{name: gpu, rename: {name}, replicas: {replicas}, devices: {devices}}}"
        for name, (replicas, devices) in resources.items()
    )
    return f"sharing: {{mps: {{resources: [{entries}]}}}}" if resources else ""


class Rig:
    def __init__(self, tasks, settings):
        self.world, self.source = World(), Source()
        self.settings = settings
        self.supervisor = self.status = self.ending = None
        self.history = []
        self._tasks = tasks

    def start(self):
        world = self.world
        self.supervisor = Supervisor(
            self.settings, self.source, world, world.store, world.site, list(world.sites)
        )
        self.status = self.ending = None
        self._scope, self._over = anyio.CancelScope(), anyio.Event()
        self._tasks.start_soon(self._run)

    async def _run(self):
        with self._scope:
            try:
                self.ending = await self.supervisor.serve({"rig": self})
            except MpsdError as error:
                self.ending = error
        self.supervisor = None
        self._over.set()

    def update(self, snapshot):
        self.status = status = snapshot.status
        self.history.append((anyio.current_time(), status))
        for daemon in status.daemons:
            if daemon.state is State.READY:
                assert daemon.limits, "ready while dead, or before its limits had read back"
            elif daemon.planned:
                assert not status.ready

    async def crash(self):
        self._scope.cancel()
        await self._over.wait()

    async def detach(self):
        self.supervisor.detach()
        await self._over.wait()

    async def stop(self):
        self.world.may_end_jobs = True
        self.supervisor.stop()
        await self._over.wait()
        self.world.may_end_jobs = False

    async def until(self, check, within_s):
        """How long it took."""
        began = anyio.current_time()
        while not check():
            waited_s = anyio.current_time() - began
            assert waited_s <= within_s, self.status
            await anyio.sleep(max(0.001, waited_s / 50))
        return anyio.current_time() - began

    async def until_ready(self, within_s=1.0):
        return await self.until(lambda: self.ready, within_s)

    @property
    def ready(self):
        return bool(self.status and self.status.ready)

    def site(self, name):
        return self.world.site(f"nvidia.com/{name}")

    def of(self, name):
        """The resource's published status, or None."""
        daemons = self.status.daemons if self.status else ()
        return next((each for each in daemons if each.resource == f"nvidia.com/{name}"), None)

    def in_state(self, name, state):
        return lambda: (daemon := self.of(name)) and daemon.state is state


@asynccontextmanager
async def open_rig(**settings):
    async with anyio.create_task_group() as tasks:
        rig = Rig(tasks, Settings(**settings))
        yield rig
        assert not rig.world.harm
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def serving(**settings):
    """Two resources that have been ready for a while."""
    async with open_rig(**settings) as rig:
        rig.source.write(config(train=(2, [0, 1]), serve=(4, [2, 3])))
        rig.start()
        await rig.until_ready()
        await anyio.sleep(7)
        yield rig
