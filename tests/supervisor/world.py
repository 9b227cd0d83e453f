"""A node made of plain objects, behind the supervisor's ports.

It notes in `harm` whatever the supervisor does to it that the promises forbid.
"""

import hashlib
import itertools
from typing import NamedTuple

import anyio

from mpsd import codec
from mpsd.config.reader import read_config
from mpsd.control.commands import BusyError, Reading, SilentError
from mpsd.control.cuda import CudaResult
from mpsd.control.identity import Identity, Sighting
from mpsd.control.log import LogNews
from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode, GpuProcess
from mpsd.host.timing import Bell
from mpsd.plan import make_plan
from mpsd.sim.gpus import parse_node
from mpsd.status import Client
from mpsd.supervisor.state import SavedState

PROBE_TIMEOUT_S, DRIVER_TIMEOUT_S, CALL_S = 2.0, 30.0, 0.003


def limits_of(spec):
    return (spec.active_thread_percentage, *(gpu.memory_limit_mib for gpu in spec.gpus))


class World:
    def __init__(self):
        self.node = parse_node("6xv100.16gb")
        self.uuids = [gpu.uuid for gpu in self.node.gpus]
        self.original_modes = dict.fromkeys(self.uuids, ComputeMode.DEFAULT)
        self.original_modes[self.uuids[1]] = ComputeMode.PROHIBITED
        self.modes = dict(self.original_modes)
        self.driver = "well"  # or "absent" or "hung"
        self.driver_calls = 0
        self.lost = set()
        self.jobs = {}  # an ordinary job's pid, by UUID
        self.pids = itertools.count(100)
        self.daemons = []
        self.servers = []
        self.sites = {}
        self.harm = []
        self.may_end_jobs = False
        self.store = Store()

    def site(self, resource):
        return self.sites.setdefault(resource, Site(self, resource))

    def live(self):
        return [daemon for daemon in self.daemons if not daemon.exited()]

    def spare(self, clients, what):
        if clients and not self.may_end_jobs:
            self.harm.append(f"{what} while it had clients {clients}")

    async def survey(self):
        await self._call_driver()
        gpus = tuple(self._gpu(gpu) for gpu in self.node.gpus if gpu.uuid not in self.lost)
        return self.node._replace(gpus=gpus, faults=tuple(f"{uuid} is lost" for uuid in self.lost))

    async def set_compute_modes(self, modes):
        await self._call_driver()
        reachable = {uuid: mode for uuid, mode in modes.items() if uuid not in self.lost}
        self.modes |= reachable
        await anyio.sleep(CALL_S)  # room for a crash between the change and word of it
        return dict.fromkeys(modes.keys() - reachable.keys(), "the GPU is lost")

    async def _call_driver(self):
        self.driver_calls += 1
        hung = self.driver == "hung"
        await anyio.sleep(DRIVER_TIMEOUT_S if hung else 0.02)
        if hung or self.driver == "absent":
            raise HostError("the driver is hung" if hung else "the driver is absent")

    def _gpu(self, gpu):
        servers = [server for server in self.servers if gpu.uuid in server.daemon.spec.uuids]
        holders = [server.pid for server in servers]
        holders += [self.jobs[gpu.uuid]] if gpu.uuid in self.jobs else []
        return gpu._replace(
            compute_mode=self.modes[gpu.uuid],
            processes=tuple(map(GpuProcess, holders)),
            mps_clients=tuple(GpuProcess(pid) for server in servers for pid in server.clients),
        )


class Server:
    def __init__(self, daemon):
        self.pid, self.daemon = next(daemon.world.pids), daemon
        self.limits, self.clients = daemon.limits, []


class Daemon:
    def __init__(self, site, spec):
        self.world, self.site, self.spec = site.world, site, spec
        pid = next(self.world.pids)
        self.identity = Identity(pid, pid, pid, site.resource)
        self.started_at = anyio.current_time()
        self.limits = None
        self.fault = None  # "frozen", "hung", "unreachable" or "busy"
        self.ended_by_mpsd = False
        self._listens_at = self.started_at + site.start_delay_s
        self._dead = anyio.Event()

    @property
    def server(self):
        return next((server for server in self.world.servers if server.daemon is self), None)

    @property
    def clients(self):
        return list(self.server.clients) if self.server else []

    def connect(self):
        if self.server is None:
            self.world.servers.append(Server(self))
        self.server.clients.append(next(self.world.pids))
        return self.server.clients[-1]

    def die(self):
        self._dead.set()

    def exited(self):
        return self._dead.is_set()

    async def wait(self):
        await self._dead.wait()

    def describe_exit(self):
        return "died"

    def kill(self):
        self.world.spare(self.clients, f"{self.site.resource} was ended")
        self.ended_by_mpsd = True
        self.die()

    def close(self):
        pass

    def resume(self):
        was_frozen = self.fault == "frozen"
        self.fault = None if was_frozen else self.fault
        return was_frozen

    async def read(self, spec):
        await self._call()
        return self._reading(spec)

    async def apply(self, spec):
        await self._call()
        assert spec.uuids == self.spec.uuids, "limits go by position in the daemon's own list"
        self.limits = limits_of(spec)
        if self.server:
            self.server.limits = self.limits
        return self._reading(spec)

    async def is_starting(self, server, for_s):
        return False

    async def terminate(self, client):
        await self._call()
        self.world.spare([client.pid], "a client was terminated")
        if client.pid in self.clients:
            self.server.clients.remove(client.pid)

    async def quit(self, grace_s):
        await self._call()
        self.kill()
        if self.server:
            self.world.servers.remove(self.server)

    async def _call(self):
        if self.fault in ("frozen", "hung"):
            with anyio.move_on_after(PROBE_TIMEOUT_S):
                await self.wait()
            raise SilentError("no answer")
        await anyio.sleep(CALL_S)
        if self.exited() or self.fault == "unreachable" or anyio.current_time() < self._listens_at:
            raise SilentError("unreachable")
        if self.fault == "busy":
            raise BusyError("busy")

    def _reading(self, spec):
        return Reading(
            "" if self.limits == limits_of(spec) else "other limits",
            (self.server.pid,) if self.server else (),
            tuple(Client(pid, self.server.pid) for pid in self.clients),
        )


class Site:
    def __init__(self, world, resource):
        self.world, self.resource = world, resource
        self.fault = None  # "crashes", "denied", "stranger" or "no servers"
        self.start_delay_s = 0.005
        self.news = LogNews()
        self.spawned_at = []
        self.client_tries = 0

    @property
    def daemon(self):
        return next((daemon for daemon in self.world.live() if daemon.site is self), None)

    def prepare(self):
        if self.fault == "denied":
            raise HostError("the label is denied")

    def spawn(self, spec):
        holders = [*self.world.live(), *(server.daemon for server in self.world.servers)]
        if any(other.site is self or set(spec.uuids) & set(other.spec.uuids) for other in holders):
            self.world.harm.append(f"{self.resource} was started on GPUs that are held")
        self.spawned_at.append(anyio.current_time())
        daemon = Daemon(self, spec)
        self.world.daemons.append(daemon)
        if self.fault == "crashes":
            daemon.die()
        return daemon

    def attach(self, recorded):
        return next((daemon for daemon in self.world.live() if daemon.identity == recorded), None)

    def own_lock_holder(self):
        daemon = self.daemon
        return daemon and Sighting(daemon.identity, daemon.spec.uuids, daemon.spec.multi_user)

    async def stranger(self):
        return "pid 7" if self.fault == "stranger" else ""

    def servers(self, daemon):
        ours = (server for server in self.world.servers if server.daemon.identity == daemon)
        return [daemon._replace(pid=server.pid) for server in ours]

    def dead_daemon_of(self, pid):
        return None  # this world never loses the record of a server's daemon

    async def end_server(self, identity, grace_s):
        for server in [server for server in self.world.servers if server.pid == identity.pid]:
            self.world.spare(server.clients, "a server was ended")
            self.world.servers.remove(server)

    def describe(self, pid):
        return f"pid {pid}"

    def read_log(self, *, relay=True):
        news, self.news = self.news, LogNews()
        return news

    async def try_client(self):
        self.client_tries += 1
        await anyio.sleep(0.3)
        return CudaResult(805 if self.fault == "no servers" else 0)


class Store:
    def __init__(self):
        self.state = SavedState()
        self.full = False

    def load(self):
        return codec.decode(SavedState, codec.encode(self.state))

    def save(self, state):
        if self.full and state != self.state:
            raise HostError("the root is full")
        self.state = SavedState() if state.is_empty else state


class Draft(NamedTuple):
    text: str
    edits: int

    @property
    def digest(self):
        return hashlib.sha256(self.text.encode()).hexdigest()

    def parse(self):
        return read_config(self.text.encode(), "config")


class Source:
    name = "config"

    def __init__(self):
        self.draft = Draft("", 0)
        self._bell = Bell()

    def write(self, text):
        self.draft = Draft(text, self.draft.edits + 1)
        self._bell.ring()

    def read(self):
        return self.draft

    async def touched(self):
        await self._bell.wait()
        await anyio.sleep(0.05)

    def plan(self, config, gpus, held):
        return make_plan(config, gpus, standalone=True, held=held)
