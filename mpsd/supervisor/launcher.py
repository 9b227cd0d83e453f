"""Starting one daemon after another under one name, and what can stand in their way."""

from contextlib import suppress

import anyio

from mpsd.control.identity import orphans_before
from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.host.process import unkillable
from mpsd.spec import DaemonSpec
from mpsd.supervisor import stop_budget
from mpsd.supervisor.daemon_run import DaemonRun
from mpsd.supervisor.gpu_claims import RECENT_S, GpuClaims
from mpsd.supervisor.ports import Daemon, DaemonHost
from mpsd.supervisor.state import DaemonRecord
from mpsd.supervisor.stop_budget import END_GRACE_S
from mpsd.text import some_of

_BRIEF_OUTAGE_S = 0.5
_LOOK_S = 5.0  # how long a repair waits for the driver


class Launcher:
    def __init__(self, resource: str, host: DaemonHost, hardware: GpuClaims) -> None:
        self.resource = resource  # the daemon's name
        self.host = host
        self.run: DaemonRun | None = None
        self.restarts = 0
        self._hardware = hardware
        self._has_spawned = False
        self._last_seen_jobs = ""  # they are waited for until the driver says otherwise

    def take_over(self, record: DaemonRecord | None) -> None:
        """Pick up whatever an earlier supervisor left here."""
        self.run = DaemonRun.take_over(self.resource, self.host, self._hardware, record)
        self.restarts = record.restarts if record else 0

    def take_over_latecomer(self) -> None:
        """A daemon of our own that took its lock only after we had looked."""
        if self.run and (self.run.daemon or self.run.servers):
            return
        seen = self.host.own_lock_holder()
        if seen and seen.may_be_adopted_late(self.resource, self._hardware.owners):
            found = DaemonRun.take_over(self.resource, self.host, self._hardware, None)
            self.run = found or self.run

    def can_become(self, spec: DaemonSpec | None) -> bool:
        """Whether it can follow a plan without giving up a daemon."""
        return spec is not None and (self.run is None or self.run.fits(spec))

    @property
    def is_vacant(self) -> bool:
        run = self.run
        return run is None or not (run.live or self.host.servers(run.record.identity))

    async def obstacle(self, wanted: DaemonSpec) -> str:
        """Why a daemon cannot start yet. Empty if it can."""
        if obstacle := await self._orphans() or await self._stranger() or self._neighbour(wanted):
            return obstacle
        if self.run is None or not (self._has_spawned or self.run.adopted):
            return await self._jobs(wanted)
        # A repair must not depend on the driver. But without a daemon CUDA bypasses MPS, so in
        # a longer outage a job may have taken a GPU for itself.
        if anyio.current_time() - self.run.closed_at > _BRIEF_OUTAGE_S:
            with anyio.move_on_after(_LOOK_S), suppress(HostError):
                self._last_seen_jobs = await self._jobs(wanted)
            return self._last_seen_jobs
        return ""

    async def spawn(self, wanted: DaemonSpec) -> tuple[DaemonRun, Daemon]:
        hardware, last = self._hardware, self.run
        # CUDA stops reading its list of devices at the first that it cannot find.
        spec = wanted._replace(gpus=hardware.reachable(wanted))
        if not spec.gpus:
            raise HostError(hardware.describe_losses(wanted))
        await hardware.claim(self.resource, spec.uuids)
        daemon = self.host.spawn(spec)
        if last or self._has_spawned:
            self.restarts += 1
        self._has_spawned, self._last_seen_jobs = True, ""
        short = spec != wanted or bool(hardware.unseen_fault and not spec.device_name)
        if last and hardware.node is None:  # nothing newer is known
            short |= last.record.short_of_gpus
        reachable = {gpu.uuid for gpu in hardware.gpus} - hardware.lost if short else set()
        record = DaemonRecord(
            daemon.identity,
            spec,
            driver_version=hardware.driver_version,
            short_of_gpus=short,
            restarts=self.restarts,
            client_fault=last.record.client_fault if last else "",
            last_loss=last.roster.last_loss if last else None,
            lost_clients=last.roster.lost if last else 0,
            passed_over=tuple(sorted(reachable.difference(spec.uuids))),
        )
        if last:
            last.close()
        self.run = DaemonRun(self.host, hardware, record, daemon, adopted=False)
        return self.run, daemon

    async def clear(self, timeout_s: float) -> str:
        """End its clients, daemon and servers, and give up its GPUs. Returns what prevents that."""
        if run := self.run:
            with anyio.move_on_after(stop_budget.TERMINATE_CLIENTS.of(timeout_s)):
                await run.terminate_clients()
            await run.end_daemon(stop_budget.END_DAEMON.of(timeout_s))
            stuck = await run.end_servers(stop_budget.END_SERVERS.of(timeout_s))
            if daemon := run.live:
                stuck.append(daemon.identity.pid)
            if stuck:
                return unkillable(stuck[0])
        self.vacate()
        return ""

    def vacate(self) -> None:
        if self.run:
            self.run.close()
        self.run = None
        self._hardware.release(self.resource)

    def shed(self, wanted: DaemonSpec | None) -> None:
        """Give up GPUs that its daemon was started without, once the plan no longer has them."""
        specs = (wanted, self.run and self.run.record.spec)
        self._hardware.release(self.resource, but={u for spec in specs if spec for u in spec.uuids})

    async def _orphans(self) -> str:
        """A server that is stuck outlives its daemon, and holds its GPUs. An idle one is ended."""
        if self.run is None:
            return ""
        if occupants := await self.run.occupants(ask_daemon=False):
            return f"the last daemon's server is left to finish its work: {occupants}"
        stuck = await self.run.end_servers(END_GRACE_S) if self.run.servers else []
        return unkillable(stuck[0]) if stuck else ""

    async def _stranger(self) -> str:
        who = await self.host.stranger()
        return who and f"{who} runs a control daemon on this pipe directory; stop it"

    def _neighbour(self, wanted: DaemonSpec) -> str:
        for gpu in wanted.gpus:
            if (owner := self._hardware.owners.get(gpu.uuid)) not in (None, self.resource):
                return f"GPU {gpu.index} is still with {owner}, which is draining"
        return self._hardware.rival(wanted)

    async def _jobs(self, wanted: DaemonSpec) -> str:
        node = await self._hardware.survey(max_age_s=RECENT_S)
        if self.run is None and self._take_over_orphan(wanted, node):
            return await self._orphans() or await self._jobs(wanted)
        for gpu in node.gpus:
            in_the_way = gpu.jobs_in_the_way(wanted.uuids, sets_mode=self._hardware.exclusive)
            if jobs := [pid for pid in in_the_way if not self._is_lost(pid)]:
                names = some_of(map(self.host.describe, jobs))
                return f"GPU {gpu.index} is in use by {names}; MPS starts when that has finished"
        return ""

    def _is_lost(self, pid: int) -> bool:
        return self.run is not None and self.run.roster.is_lost(pid)

    def _take_over_orphan(self, wanted: DaemonSpec, node: Node) -> bool:
        """A server whose daemon no record names. An idle one would hold its GPUs for ever."""
        for _, daemon, spec in orphans_before(wanted, node.gpus, self.host.dead_daemon_of):
            record = DaemonRecord(daemon, spec)
            self.run = DaemonRun(self.host, self._hardware, record, None, adopted=False)
            return True
        return False
