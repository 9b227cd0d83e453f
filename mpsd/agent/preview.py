"""What a config would do to the running node. It only looks, and asks no daemon."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from mpsd.agent.options import Options
from mpsd.agent.planning import plan_node, why_root_moves
from mpsd.config.model import Config
from mpsd.control import identity
from mpsd.control.connect import has_listener
from mpsd.control.reservations import Reservations
from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.host import procfs
from mpsd.plan import Plan
from mpsd.root.holds import Hold, read_holds
from mpsd.root.status_file import counts_our_pids
from mpsd.spec import ALL_THREADS, DaemonSpec, Offer, Share
from mpsd.status import DaemonStatus, Phase, Status
from mpsd.supervisor.state import peek_state
from mpsd.workloads.clients import ClientDetails, describe_clients
from mpsd.workloads.usage import read_usage


class Effect(StrEnum):
    KEEP = "keep"
    CHANGE = "change"  # in place; the present clients keep what they have
    START = "start"
    DRAIN = "drain"
    REPLACE = "replace"  # a drain, then a start


class Change(NamedTuple):
    name: str  # the daemon's
    resource: str
    gpus: tuple[int, ...]
    action: Effect
    details: tuple[str, ...] = ()
    clients: tuple[ClientDetails, ...] = ()  # of the daemon that runs now
    holders: tuple[str, ...] = ()  # of its shares, with or without a client
    after: tuple[str, ...] = ()  # the daemons and ordinary jobs that a start waits for

    @property
    def drains(self) -> bool:
        return self.action in (Effect.DRAIN, Effect.REPLACE)


class LiveNode:
    def __init__(self, options: Options, status: Status, surveyed: Node) -> None:
        """Raises HostError without a supervisor, unless MPS is off. It need not serve yet."""
        if status.pid is None and status.phase is not Phase.IDLE:
            raise HostError(f"there is no running node to compare with: {status.reason}")
        self._options, self._status, self._layout = options, status, options.find_layout()
        saved = peek_state(self._layout)
        self._records = {r.spec.name: r for r in saved.daemons}
        self._surveyed, self._reservations = surveyed, Reservations(self._layout, status.pid)
        self._lock_holders = identity.lock_holders(self._layout)
        self._published = read_usage(self._layout).clients
        self.node = surveyed.with_known(saved.gpus)

    def plan(self, config: Config) -> Plan:
        plan = plan_node(self._options, config, self.node, self._status.held)
        if (
            self._status.pid is not None
            and self._status.root_from_config
            and (moved := why_root_moves(Options(), config, plan, self._layout))
        ):
            return plan._replace(warnings=(*plan.warnings, f"mpsd will refuse it: {moved}"))
        return plan

    def changes(self, plan: Plan) -> list[Change]:
        wanted = {spec.name: spec for spec in plan.daemons}
        holds = read_holds(self._layout)
        running = [
            self._of_running(daemon, wanted.pop(daemon.key, None), plan, holds)
            for daemon in self._status.daemons
            if self._spec(daemon) or daemon.key not in wanted
        ]
        new = [Change(s.name, s.resource, _indices(s), Effect.START) for s in wanted.values()]
        specs = {daemon.key: self._spec(daemon) for daemon in self._status.daemons}
        leaving = {change.name: specs[change.name] for change in running if change.drains}
        starts = {spec.name: spec for spec in plan.daemons}
        changes = (
            change._replace(after=tuple(self._in_the_way(starts[change.name], leaving, holds)))
            if change.action in (Effect.START, Effect.REPLACE)
            else change
            for change in (*running, *new)
        )
        return sorted(changes, key=lambda change: (change.gpus, not change.drains))

    def _spec(self, daemon: DaemonStatus) -> DaemonSpec | None:
        """None if no process has been started."""
        record = self._records.get(daemon.key)
        return daemon.limits or (record and record.spec)

    def _of_running(
        self, daemon: DaemonStatus, wanted: DaemonSpec | None, plan: Plan, holds: Sequence[Hold]
    ) -> Change:
        have = self._spec(daemon)
        same_pids = counts_our_pids(self._status)
        change = Change(
            daemon.key,
            daemon.resource,
            _indices(have) if have else (),
            Effect.DRAIN,
            clients=describe_clients(
                daemon, self._surveyed, same_pids=same_pids, published=self._published
            ),
            holders=tuple(dict.fromkeys(h.holder for h in holds if h.delays_drain_of(daemon))),
        )
        if daemon.awaits_jobs and not (change.clients or change.holders):
            change = change._replace(holders=("a server whose clients cannot be listed",))
        if have is None or wanted is None:
            return change
        record = self._records.get(daemon.key)
        wanted = record.within_reach(wanted) if record else wanted
        if not have.can_become(wanted):
            return change._replace(action=Effect.REPLACE, details=_differences(have, wanted))
        details = _differences(have, wanted)
        if self._status.offers and daemon.planned:
            details += _tier_differences(daemon.key, self._status.offers, plan.offers)
        if not daemon.planned:
            details += ("its drain is called off",)
        return change._replace(action=Effect.CHANGE if details else Effect.KEEP, details=details)

    def _takes_over(self, name: str) -> bool:
        """Whether the daemon on that pipe directory is the supervisor's, or would become so."""
        if name in self._records:
            return True
        seen = identity.own_lock_holder(self._layout.of(name))
        owners = {uuid: key for key, record in self._records.items() for uuid in record.spec.uuids}
        is_first_look = self._status.pid is None
        return seen is not None and (is_first_look or seen.may_be_adopted_late(name, owners))

    def _in_the_way(
        self, wanted: DaemonSpec, leaving: Mapping[str, DaemonSpec | None], holds: Sequence[Hold]
    ) -> Iterator[str]:
        holder = self._lock_holders.get(wanted.name)
        paths = self._layout.of(wanted.name)
        is_strange = holder is not None and not self._takes_over(wanted.name)
        if is_strange and has_listener(paths.control_socket):
            yield f"{procfs.describe_holder(holder or 0)}, on its pipe directory, if it answers"
        for name, spec in leaving.items():
            if spec and name != wanted.name and not set(spec.uuids).isdisjoint(wanted.uuids):
                yield f"the drain of {name}"
        counted = (hold for hold in holds if hold.key not in self._status.expired_holds)
        draining = [daemon for daemon in self._status.daemons if daemon.key in leaving]
        others = (each for each in counted if not any(map(each.delays_drain_of, draining)))
        yield from dict.fromkeys(hold.holder for hold in others if hold.is_in_the_way_of(wanted))
        servers = {server for daemon in self._status.daemons for server in daemon.servers}
        yield from dict.fromkeys(
            filter(None, map(self._reservations.other_supervisor, wanted.uuids))
        )
        sets_mode = not self._status.keeps_compute_modes
        node, daemon_of = self._surveyed, partial(identity.dead_daemon_of, paths=paths)
        jobs = (gpu.jobs_in_the_way(wanted.uuids, sets_mode=sets_mode) for gpu in node.gpus)
        stays = {pid: True for pids in jobs for pid in pids}
        for pid, _, spec in identity.orphans_before(wanted, node.gpus, daemon_of):
            stays[pid] = node.clients_on(spec.uuids) != []  # the start would end an idle one
        yield from (procfs.describe(pid) for pid in stays if stays[pid] and pid not in servers)


def _indices(spec: DaemonSpec) -> tuple[int, ...]:
    return tuple(sorted(gpu.index for gpu in spec.gpus))


def _differences(have: DaemonSpec, wanted: DaemonSpec) -> tuple[str, ...]:
    def facts(spec: DaemonSpec) -> dict[str, object]:
        gpus = sorted(spec.gpus)
        return {
            "resource": spec.resource,
            "GPUs": ",".join(map(str, _indices(spec))),
            "multiUser": str(spec.multi_user).lower(),
            "replicas": spec.replicas,
            "threads": f"{spec.thread_limit or ALL_THREADS}%",
            "memory": ",".join(dict.fromkeys(_mib(spec.memory_limit(gpu)) for gpu in gpus)),
            "priority": spec.priority,
        }

    before, after = facts(have), facts(wanted)
    return tuple(f"{key} {was} -> {after[key]}" for key, was in before.items() if was != after[key])


def _tier_differences(daemon: str, now: Iterable[Offer], then: Iterable[Offer]) -> tuple[str, ...]:
    """A smaller tier can change while its daemon's own limits stay."""

    def tiers(offers: Iterable[Offer]) -> dict[str, str]:
        return {o.resource: _size(s) for o in offers for s in o.devices if s.daemon == daemon}

    before, after = tiers(now), tiers(then)
    if len(before) < 2 and len(after) < 2:
        return ()
    return tuple(
        f"{resource} {before.get(resource, 'none')} -> {after.get(resource, 'none')}"
        for resource in before | after
        if before.get(resource) != after.get(resource)
    )


def _size(share: Share) -> str:
    limits = f"{share.active_thread_percentage or ALL_THREADS}%, {_mib(share.memory_limit_mib)}"
    return f"{share.replicas} x ({limits}, {share.priority})"


def _mib(limit: int | None) -> str:
    return "no limit" if limit is None else f"{limit} MiB"
