"""Random faults and reloads over several resources, with the promises checked after each."""

import os
import random

import anyio
import pytest

from mpsd.control.log import LogNews
from mpsd.gpu.model import ComputeMode
from mpsd.plan import make_plan
from mpsd.status import Phase, State
from tests.supervisor.clock import in_virtual_time
from tests.supervisor.rig import BROKEN, config, open_rig
from tests.supervisor.world import limits_of

SEEDS = int(os.environ.get("PROMISE_SEEDS", "40"))
NAMES = ("a", "b", "c")
NOTICE_S = 10.0  # an interval and two timeouts
SURVEY_S = 400.0
PAUSES_S = (0, 0.002, 0.01, 0.03, 0.3, 1.5, 6, 12, 45)


class Storm:
    def __init__(self, rig, seed):
        self.rig, self.world = rig, rig.world
        self.random = random.Random(seed)
        self.good_config = ""
        self.offered = []  # every plan that the file has held since the last check
        self.hurt_at = {}
        self.excused = set()  # daemons that something has happened to
        self.outdated_until = 0.0
        self.edit()

    def some_daemon(self):
        healthy = [daemon for daemon in self.world.live() if daemon.fault is None]
        return self.random.choice(healthy) if healthy else None

    def edit(self):
        cuts = self.random.choice([([0, 1], [2, 3], [4]), ([0], [1, 2, 3], [4, 5])] * 3 + [None])
        devices = cuts or self.random.sample([[0, 1], [2, 3], [4, 5]], 3)
        chosen = [pair for pair in zip(NAMES, devices, strict=True) if self.random.random() < 0.8]
        shares = {name: (self.random.choice((2, 4, 8)), gpus) for name, gpus in chosen}
        self.good_config = config(**shares)
        self.rig.source.write(self.good_config)
        self.offered.append(self.plan())

    def plan(self):
        parsed = self.rig.source.draft._replace(text=self.good_config).parse()
        return make_plan(parsed, self.world.node.gpus, standalone=True).daemons

    def break_config(self):
        self.rig.source.write(BROKEN)

    async def save_slowly(self):
        self.rig.source.write("")
        await anyio.sleep(0.4)
        self.rig.source.write(self.good_config)

    def hurt_daemon(self):
        if daemon := self.some_daemon():
            fault = self.random.choice(["dies", "frozen", "hung", "unreachable", "busy", "raised"])
            if fault == "dies":
                daemon.die()
            elif fault == "raised":
                daemon.limits = (100,)
            else:
                daemon.fault = fault
                if fault != "busy":
                    self.hurt_at[daemon] = anyio.current_time()
                    self.excused.add(daemon)

    def hurt_site(self):
        site = self.rig.site(self.random.choice(NAMES))
        site.fault = self.random.choice(["crashes", "denied", "stranger", "no servers"])
        site.news = LogNews(server_exits=6, server_failures=6)

    def hurt_host(self):
        fault = self.random.choice(["absent", "hung", "full", "lost", "job", "upgrade"])
        if fault == "full":
            self.world.store.full = True
        elif fault == "lost":
            self.world.lost.add(self.random.choice(self.world.uuids))
        elif fault == "job":
            self.world.jobs[self.random.choice(self.world.uuids)] = 9
        elif fault == "upgrade":
            self.world.node = self.world.node._replace(driver_version=str(next(self.world.pids)))
            # A repair asks no driver, so until the next survey it records the old version.
            self.outdated_until = anyio.current_time() + SURVEY_S
        else:
            self.world.driver = fault

    def connect(self):
        """As a pod does: only to a resource that the node offers."""
        daemon = self.some_daemon()
        shown = daemon and self.rig.of(daemon.site.resource.partition("/")[2])
        if shown and shown.state is State.READY and daemon not in self.excused:
            daemon.connect()

    def finish_jobs(self):
        for server in self.world.servers:
            server.clients.clear()

    def mend(self):
        self.world.driver, self.world.store.full = "well", False
        self.world.jobs.clear()
        self.world.lost.clear()
        for site in self.world.sites.values():
            site.fault = None
        for daemon in self.world.live():
            if daemon.fault in ("busy", "hung"):
                daemon.fault = None

    async def restart(self):
        # State that cannot be saved cannot survive either. test_healing.py has that case, in
        # `test_no_mode_changes_until_its_original_can_be_saved`.
        if self.rig.supervisor and not self.world.store.full:
            await anyio.sleep(0.001)
            await self.random.choice([self.rig.crash, self.rig.detach])()
        if self.rig.supervisor is None:
            self.rig.start()

    def reload(self):
        if self.rig.supervisor:
            self.rig.supervisor.reload()

    async def step(self):
        acts = [self.hurt_daemon] * 4 + [self.connect, self.edit, self.mend, self.restart] * 2
        acts += [self.hurt_site, self.hurt_host, self.break_config, self.save_slowly]
        acts += [self.finish_jobs, self.reload]
        if pending := self.random.choice(acts)():
            await pending
        await anyio.sleep(self.random.choice(PAUSES_S) + 0.002)
        self.check()

    def check(self):
        assert not self.world.harm
        if self.world.lost:
            self.excused.update(self.world.live())
        for daemon in self.world.daemons:
            healthy = daemon.limits and daemon.started_at >= self.outdated_until
            if daemon.ended_by_mpsd and healthy and daemon not in self.excused:
                self.excused.add(daemon)
                shape = (daemon.site.resource, set(daemon.spec.uuids))
                plans = [[(each.resource, set(each.uuids)) for each in p] for p in self.offered]
                assert any(shape not in plan for plan in plans), f"{shape} was ended for nothing"
        status = self.rig.status
        if status and status.config_digest == self.rig.source.draft.digest and status.ready:
            states = {daemon.state for daemon in status.daemons}
            self.offered = self.offered[-1:] if states <= {State.READY} else self.offered
        for shown in status.daemons if status and self.rig.supervisor else ():
            if shown.state is State.READY:
                self.check_ready(shown)

    def check_ready(self, shown):
        daemon = self.world.site(shown.resource).daemon
        assert daemon, f"{shown.resource} is ready with no daemon"
        if daemon.fault in ("frozen", "hung", "unreachable"):
            assert anyio.current_time() - self.hurt_at[daemon] < NOTICE_S
        for uuid in set(daemon.spec.uuids) - self.world.lost:
            assert self.world.modes[uuid] is ComputeMode.EXCLUSIVE_PROCESS

    def converged(self):
        served = {d.site.resource: (d.spec.uuids, d.limits, d.fault) for d in self.world.live()}
        planned = {spec.resource: (spec.uuids, limits_of(spec), None) for spec in self.plan()}
        status = self.rig.status
        taken = status and status.config_digest == self.rig.source.draft.digest
        return taken and status.ready and served == planned


@pytest.mark.parametrize("seed", range(SEEDS))
@in_virtual_time
async def test_the_promises_hold_through_any_storm_and_the_node_converges(seed):
    async with open_rig() as rig:
        storm = Storm(rig, seed)
        rig.start()
        await anyio.sleep(1)
        for _ in range(40):
            await storm.step()

        storm.mend()
        storm.finish_jobs()
        rig.source.write(storm.good_config)
        await anyio.sleep(35)  # a driver call that was hanging runs into its deadline
        if rig.supervisor is None:
            rig.start()
        await rig.until(storm.converged, within_s=400)
        storm.check()

        if storm.plan():
            await rig.stop()
        await rig.until(lambda: rig.supervisor is None, within_s=35)
        assert rig.ending is (Phase.STOPPED if storm.plan() else Phase.IDLE)
        assert (rig.world.live(), rig.world.servers) == ([], [])
        assert rig.world.modes == rig.world.original_modes
        assert rig.world.store.state.is_empty
