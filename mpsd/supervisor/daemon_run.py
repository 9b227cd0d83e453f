"""One control daemon, from its spawn or adoption until it and its servers are gone."""

import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

import anyio

from mpsd.control.commands import BusyError, ControlError, Reading
from mpsd.control.cuda import SERVER_NOT_READY
from mpsd.control.daemon import insist_on_quit
from mpsd.control.log import LogNews
from mpsd.errors import HostError
from mpsd.gpu import visible
from mpsd.host.pid_namespace import HOW_TO_JOIN, in_host_pid_namespace
from mpsd.service import IncidentKind, Mishap
from mpsd.spec import DaemonSpec, GpuShare, found_spec
from mpsd.status import Client, LostClient
from mpsd.supervisor import stop_budget
from mpsd.supervisor.gpu_claims import GpuClaims
from mpsd.supervisor.ports import Daemon, DaemonHost
from mpsd.supervisor.roster import Roster
from mpsd.supervisor.state import DaemonRecord
from mpsd.text import count, some_of

# The daemon reports memory only to the GiB, so a small raise shows in no probe.
_PROBES_PER_REFRESH = 12
_SERVER_EXIT_S = 0.25  # a server followed its daemon within 32 ms on an H200

_FAULT_CAUSE = "a fatal GPU error put their MPS server in FAULT"

T = TypeVar("T")

log = logging.getLogger(__name__)


class LimitsError(ControlError):
    """The daemon answers, but will not take its limits."""


class TamperedError(ControlError):
    """Limits that had read back no longer do. The next `verify` sets them again."""


class DaemonRun:
    def __init__(
        self,
        host: DaemonHost,
        hardware: GpuClaims,
        record: DaemonRecord,
        daemon: Daemon | None,
        *,
        adopted: bool,
    ) -> None:
        self.record = record
        self.daemon = daemon
        self.adopted = adopted
        self.servers: tuple[int, ...] = ()
        self.clients: tuple[Client, ...] = ()
        self.roster = Roster(hardware.neighbours, record, self._report)
        self.turn = anyio.Lock(fast_acquire=True)  # at the daemon's one front end
        self.reading = Reading()  # the last
        self.closed_at = math.inf  # when its daemon was seen to have ended
        self.earlier_spec: DaemonSpec | None = None  # that of its old clients, if it is known
        self.fault_is_unproven = False
        self._host = host
        self._hardware = hardware
        self._answering = False
        self._probes = 0
        self._is_due = False  # for the refresh, and just seen to be unchanged
        self._in_fault = None if adopted else False  # when last looked at
        self._fault_is_hinted = False  # by the log, since then

    @classmethod
    def take_over(
        cls, resource: str, host: DaemonHost, hardware: GpuClaims, record: DaemonRecord | None
    ) -> Self | None:
        """What an earlier supervisor left: a daemon, or the record that finds its orphans."""
        daemon = host.attach(record.identity) if record else None
        recorded = record is not None
        if daemon is None and (seen := host.own_lock_holder()):
            daemon = host.attach(seen.identity)
            record = DaemonRecord(seen.identity, found_spec(resource, seen.uuids, seen.multi_user))
        if record is None:
            return None
        run = cls(host, hardware, record, daemon, adopted=daemon is not None)
        if run.knows_its_gpus:
            hardware.inherit(resource, record.spec.uuids, recorded=recorded)
        return run

    @property
    def knows_its_gpus(self) -> bool:
        spec = self.record.spec  # it has replicas once mpsd has started it, or set its limits
        return bool(spec.replicas) or visible.are_uuids(spec.uuids)

    @property
    def saved(self) -> DaemonRecord:
        roster = self.roster
        return self.record._replace(
            clients=roster.present, last_loss=roster.last_loss, lost_clients=roster.lost
        )

    @property
    def has_one_gpu(self) -> bool:
        """Then a fatal GPU error has ended the work of all its clients."""
        return len(self.record.spec.gpus) == 1

    def read_log(self, *, relay: bool = True) -> LogNews:
        self.roster.hear(news := self._host.read_log(relay=relay))
        self._fault_is_hinted |= news.fault
        return news

    def learn_its_gpus(self) -> None:
        """After a survey."""
        spec = self.record.spec
        guess = visible.guess_devices(spec.uuids, self._hardware.gpus)
        whole = [gpu for gpu in self._hardware.gpus if not gpu.mig_enabled]
        # Not all in doubt, as `mig` has it: a GPU that the daemon lacks would pass for ready.
        devices = guess.devices or [(gpu, gpu.uuid) for gpu in whole]
        spec = spec._replace(gpus=tuple(GpuShare(gpu.index, uuid, None) for gpu, uuid in devices))
        # CUDA numbers unlike GPUs fastest first, so a number or a limit may mean another one.
        # A version that no driver has gets such a daemon replaced once it has no clients.
        possible = [*(gpu for gpu, _ in devices), *(() if guess.is_sure else whole)]
        version = "unknown" if len({gpu.name for gpu in possible}) > 1 else ""
        self.record = self.record._replace(spec=spec, driver_version=version)
        self._hardware.inherit(spec.name, spec.uuids, recorded=False)

    @property
    def live(self) -> Daemon | None:
        return self.daemon if self.daemon and not self.daemon.exited() else None

    def fits(self, wanted: DaemonSpec) -> bool:
        """Whether this daemon can be what is wanted, given other limits at the most."""
        spec = self.record.spec
        return spec == wanted or spec.can_become(self.record.within_reach(wanted))

    def narrowed(self, wanted: DaemonSpec) -> DaemonSpec:
        """A spec that fits, for this daemon's GPUs in this daemon's order."""
        if wanted.gpus == self.record.spec.gpus:
            return wanted
        shares = {gpu.uuid: gpu for gpu in wanted.gpus}
        return wanted._replace(gpus=tuple(shares[uuid] for uuid in self.record.spec.uuids))

    def serves(self, wanted: DaemonSpec) -> bool:
        in_force = self.record.verified and not self.record.unset_servers
        return in_force and self.fits(wanted) and self.record.spec == self.narrowed(wanted)

    def glance(self, daemon: Daemon) -> bool:
        """Whether a probe can be done without asking it, which it can for under a minute."""
        if not (self.reading.is_idle and daemon.is_unchanged()):
            return False
        self._probes += 1
        self._is_due = self._probes % _PROBES_PER_REFRESH == 0
        return not self._is_due

    async def verify(self, daemon: Daemon, wanted: DaemonSpec) -> None:
        """Make sure that it answers with the wanted limits, setting them if need be."""
        spec, known = self.narrowed(wanted), self.record
        self._answering = False
        is_due, self._is_due = self._is_due, False
        self._probes += not is_due
        if not known.verified:
            # Whoever is a client already has other limits, unless they were right all along.
            changing = not self.adopted or bool((await daemon.read(spec)).mismatch)
            reading = await daemon.apply(spec)
        elif (
            changing := _limits(spec) != _limits(known.spec) or bool(known.unset_servers)
        ) or is_due:
            reading = await daemon.apply(spec)
        else:
            reading = await daemon.read(spec)
            if reading.mismatch:
                self.record = known._replace(verified=False)
                raise TamperedError(f"someone changed its limits: it reports {reading.mismatch}")
            lost_server = self.servers and not reading.servers  # a warm one is started again
            if lost_server or self._probes % _PROBES_PER_REFRESH == 0:
                reading = await daemon.apply(spec)
        if reading.mismatch:
            self.record = self.record._replace(verified=False)
            raise LimitsError(
                f"the control daemon does not take its limits: it reports {reading.mismatch}; "
                "it must run as mpsd's user, from the driver's own control binary"
            )
        if not known.verified or _limits(spec) != _limits(known.spec):
            self.earlier_spec = known.spec if known.verified else None
        pids = [client.pid for client in reading.clients]
        old = tuple(pid for pid in pids if changing or pid in known.old_clients)
        unset = reading.mute if changing else ()
        self.record = self.record._replace(
            spec=spec, verified=True, old_clients=old, unset_servers=unset
        )
        self._saw(reading)

    async def server_in_fault(self, *, answered: bool) -> int | None:
        """The daemon says so. Where it cannot be asked, the log hints, and cuInit decides."""
        reading, hinted = self.reading, self._fault_is_hinted or self.fault_is_unproven
        unseen = self._in_fault is None and reading.status_unknown
        server = None
        code: int | None = 0
        if answered and not reading.status_unknown:
            server = next(iter(reading.faulted), None)
        elif self.clients and (hinted or unseen or self._in_fault):
            suspect = self.clients[0].server
            with suppress(HostError):
                code = (await self._host.try_client(suspect)).code
            server = suspect if code == SERVER_NOT_READY else None
        self._in_fault, self._fault_is_hinted = server is not None, False
        self.fault_is_unproven = hinted and code is None
        if server:
            self.roster.in_fault(server)
        return server

    def lose_all_to_fault(self) -> bool:
        """False if it has several GPUs: the clients on the others may be healthy."""
        if self.has_one_gpu:
            self.roster.lose_all(_FAULT_CAUSE)
        return self.has_one_gpu

    async def occupants(self, *, ask_daemon: bool, until: float = math.inf) -> str:
        """Whose work would end with this daemon and its servers. Empty only if surely nobody's."""
        if ask_daemon and (daemon := self.live):
            self._answering = False
            with suppress(ControlError):
                self._saw(await daemon.read(self.record.spec))
                self.read_log()
                is_known = self._in_fault and self.reading.status_unknown  # it would take a trial
                if self.has_one_gpu or not is_known:
                    # No sooner: a trial that is cut short proves nothing, and would be repeated.
                    with anyio.CancelScope(deadline=until):
                        if await self.server_in_fault(answered=True) and self.lose_all_to_fault():
                            return ""
                return self.name_clients()
        if not await self._has_servers():
            return ""
        try:
            pids = (await self._hardware.survey()).clients_on(self.record.spec.uuids)
        except HostError:
            pids = None
        if not await self._has_servers():  # the driver took its time
            return ""
        if self._hardware.has_gone(self.record.spec):
            return ""  # the driver removes no slice that is in use
        if pids is None:
            return (
                f"MPS server {self.servers[0]}, whose clients the driver cannot list "
                f"(if it has none, `kill {self.servers[0]}`)"
            ) + ("" if in_host_pid_namespace() else f"; for mpsd to see them, {HOW_TO_JOIN}")
        self.clients = self._marked(tuple(Client(pid, self.servers[0]) for pid in pids))
        self.roster.saw(self.servers, self.clients)
        return self.name_clients()

    async def list_clients(self) -> None:
        """Between two probes."""
        async with self.turn:
            if (daemon := self.live) and self.record.verified:
                with suppress(ControlError):
                    self._saw(await daemon.read(self.record.spec))
                    self.roster.hear(LogNews())

    async def terminate(self, client: Client, within_s: float) -> None:
        """Raises HostError unless the server confirms that this client's GPU work has ended."""
        cause: str | None = "its front end stayed busy; close any interactive one"
        with anyio.move_on_after(within_s):
            async with self.turn:
                try:
                    if (daemon := self.live) is None:
                        raise ControlError("its control daemon has died")
                    cause = await _until_heard(partial(daemon.terminate, client))
                except ControlError as error:
                    cause = str(error)
        if cause:
            raise HostError(
                f"MPS server {client.server} did not confirm that the GPU work of pid {client.pid} "
                f"has ended: {cause}"
            )

    async def terminate_clients(self) -> None:
        """Have the server end their GPU work: a signal could corrupt it for the others.

        The caller sets the deadline.
        """
        for client in self.clients:
            if client.pid and (daemon := self.live):
                log.warning("%s: terminating client %d", self.record.spec.title, client.pid)
                with suppress(ControlError):
                    await _until_heard(partial(daemon.terminate, client))

    async def end_daemon(self, grace_s: float) -> None:
        """Ask it to quit if it is answering, and kill it in any case. Safe to repeat."""
        self.roster.expect_end()
        if (daemon := self.live) and self._answering:
            with anyio.move_on_after(stop_budget.QUIT.of(grace_s)), suppress(ControlError):
                ask = partial(daemon.quit, stop_budget.QUIT_SERVERS.of(grace_s))
                await insist_on_quit(ask, daemon.wait)
        if daemon := self.live:
            daemon.kill()
            with anyio.move_on_after(stop_budget.KILL.of(grace_s)):
                await daemon.wait()
        if self.daemon and not self.live:
            self.close()

    async def end_servers(self, grace_s: float) -> list[int]:
        """Returns those that outlived SIGKILL."""
        if servers := self._host.servers(self.record.identity):
            async with anyio.create_task_group() as group:
                for server in servers:
                    log.info("%s: ending MPS server %d", self.record.spec.title, server.pid)
                    group.start_soon(self._host.end_server, server, grace_s)
            self._hardware.outdate_survey()
            servers = self._host.servers(self.record.identity)
        self.servers, self.clients = tuple(server.pid for server in servers), ()
        return list(self.servers)

    def close(self) -> None:
        if self.daemon:
            self.daemon.close()
            self.daemon, self.closed_at = None, anyio.current_time()

    async def _has_servers(self) -> bool:
        """By /proc. A dead daemon's get a moment to follow it, and their jobs end with them."""
        while True:
            self.servers = tuple(each.pid for each in self._host.servers(self.record.identity))
            if not (self.servers and 0 <= anyio.current_time() - self.closed_at < _SERVER_EXIT_S):
                break
            await anyio.sleep(0.005)
        if not self.servers:
            self.clients = ()
            self.roster.lose_living(daemon_lives=self.live is not None)
        return bool(self.servers)

    def _report(self, kind: IncidentKind, detail: str, clients: tuple[LostClient, ...]) -> None:
        self._hardware.on_mishap(Mishap(time.time(), kind, self.record.spec, detail, clients))

    def _saw(self, reading: Reading) -> None:
        self._answering = True
        self.record = self.record._replace(fell_silent=False)
        self.servers, self.clients = reading.servers, self._marked(reading.clients)
        self.reading = reading
        self.roster.saw(self.servers, self.clients)

    def _marked(self, clients: tuple[Client, ...]) -> tuple[Client, ...]:
        old = self.record.old_clients
        return tuple(client._replace(old_limits=client.pid in old) for client in clients)

    def name_clients(self) -> str:
        if not self.clients:
            return ""
        names = some_of(self._host.describe(client.pid) for client in self.clients)
        return f"{count(len(self.clients), 'client')}: {names}"


async def _until_heard(ask: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(BusyError):
            return await ask()
        await anyio.sleep(0.1)


def _limits(spec: DaemonSpec) -> tuple[object, ...]:
    memory = (gpu.memory_limit_mib for gpu in spec.gpus)
    return (spec.active_thread_percentage, spec.priority, *memory)
