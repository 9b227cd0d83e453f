"""The service that follows workloads: it measures them, judges them, and records what befalls them.

Without clients it sleeps, and calls no driver.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from mpsd.errors import HostError
from mpsd.gpu.model import Node
from mpsd.host import procfs
from mpsd.host.child import ChildCall, ChildTimeoutError
from mpsd.host.shortage import outlast
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned
from mpsd.service import IncidentKind, Mishap, Service, Snapshot
from mpsd.status import Client, DaemonStatus, Status, Xid
from mpsd.workloads import eviction
from mpsd.workloads.clients import SURVEY_RETRY_S, Uses, uses_on
from mpsd.workloads.desk import Desk
from mpsd.workloads.incidents import Incident, IncidentRecord
from mpsd.workloads.members import Member, Members
from mpsd.workloads.orders import Answer, Order
from mpsd.workloads.over_limit import newest_where_over
from mpsd.workloads.pods import name_pods
from mpsd.workloads.tally import Group, details, tally
from mpsd.workloads.usage import GpuLoad, Usage, UsageFile, Workload

_NO_FIGURES = Node("", ())
_GAP_S = 1.0  # between two measurements, however fast clients come
_NAMES_TIMEOUT_S = 2.0

log = logging.getLogger(__name__)


class Supervision(Protocol):
    """What the watch asks of the supervisor."""

    def changed(self, *, urgent: bool = False) -> None: ...
    def note(self, topic: str, text: str | None) -> None: ...
    async def list_clients(self) -> None: ...
    async def terminate_client(self, daemon: str, client: Client) -> None: ...


class WorkloadWatch(Service):
    def __init__(
        self,
        layout: Layout,
        supervisor: Supervision,
        survey: Callable[[], Awaitable[Node]],
        interval_s: float,
    ) -> None:
        self.usage = Usage()
        self.incidents = IncidentRecord(layout)
        self._layout, self._supervisor = layout, supervisor
        self._survey, self._interval_s = survey, interval_s
        self._members, self._file = Members(layout), UsageFile(layout)
        self._desk = Desk(layout, self._obey)
        self._last = Snapshot(Status(ready=False))
        self._followed: tuple[DaemonStatus, ...] = ()
        self._node, self._measured_at = _NO_FIGURES, 0.0
        self._uses: Uses = {}
        self._groups: dict[Hashable, Group] = {}
        self._over_since: dict[Hashable, float] = {}
        self._evicting: set[Hashable] = set()
        self._refusals: dict[Hashable, str] = {}  # so that one that repeats is logged once
        self._names_due = 0.0
        self._arrival = anyio.Event()

    def update(self, snapshot: Snapshot) -> None:
        last, self._last = self._last, snapshot
        for mishap in snapshot.mishaps:  # while its clients are still known
            self._record_mishap(mishap)
        for xid in (xid for xid in snapshot.status.xids if xid not in last.status.xids):
            self._record_xid(xid)
        daemons = snapshot.status.daemons
        moved = daemons != self._followed and self._members.follow(daemons)
        self._followed = daemons  # only now, since that can run out of descriptors
        if moved:
            self._arrival.set()
        if moved or snapshot.holds != last.holds:
            self._tally()
        if daemons:
            self._desk.open()
        self._file.write(self.usage)
        self.incidents.flush()
        self._members.save()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._desk.serve)
            retry_s = gap_s = min(_GAP_S, self._interval_s)
            while True:
                if not self._members:
                    await self._arrival.wait()
                self._arrival, began = anyio.Event(), anyio.current_time()
                hung = await outlast(self._measure)
                self._judge(tasks, began)
                self._supervisor.changed()
                retry_s = min(2 * retry_s, SURVEY_RETRY_S) if hung else gap_s
                await anyio.sleep(retry_s)
                with anyio.CancelScope(deadline=began + self._interval_s):
                    await self._arrival.wait()
                if not self._members:
                    self._take(_NO_FIGURES, "")
                    self._over_since = {}

    async def finish(self) -> None:
        self._desk.close()

    async def _measure(self) -> bool:
        """True if the driver hangs."""
        await self._find_names()
        node, fault, hung = _NO_FIGURES, "", False
        try:
            if self._members and not being_partitioned(self._layout):  # a handle would hinder that
                node = await self._survey()
        except HostError as error:
            fault = f"unknown, so no overrun is noticed: {error}"
            hung = isinstance(error, ChildTimeoutError)
        self._take(node, fault)
        return hung

    def _take(self, node: Node, fault: str) -> None:
        self._node, self._uses, self._measured_at = node, uses_on(node), procfs.uptime()
        self._supervisor.note("memory of workloads", fault)
        self._tally()

    async def _find_names(self) -> None:
        if (unnamed := self._members.unnamed()) and anyio.current_time() >= self._names_due:
            try:
                look = partial(name_pods, unnamed)
                what, fix = "the kubelet's log directories", "check the disk of /var/log"
                call = ChildCall(look, what=what, timeout_s=_NAMES_TIMEOUT_S, fix=fix)
                self._members.name(await call.wait())
            except HostError as error:
                log.warning("pods go by their UIDs for now: %s", error)
                self._names_due = anyio.current_time() + SURVEY_RETRY_S

    def _tally(self) -> None:
        running = [member for member in self._members if member.is_running]
        self._groups = tally(running, self._last.holds, self._uses)
        loads = (gpu for gpu in self._node.gpus if running)
        self.usage = Usage(
            tuple(sorted((g.workload for g in self._groups.values()), key=lambda w: w[:4])),
            tuple(
                GpuLoad(g.index, g.uuid, g.utilization) for g in loads if g.utilization is not None
            ),
            tuple(details(member, self._uses) for member in running),
            self._measured_at if running else 0.0,
        )

    def _judge(self, tasks: TaskGroup, now: float) -> None:
        """By the driver's figures alone. An eviction takes two of them, a probe apart."""
        over = {key: group for key, group in self._groups.items() if group.workload.over_limit}
        before, config = self._over_since, self._last.config
        self._over_since = {key: before.get(key, now) for key in over}
        self._refusals = {key: text for key, text in self._refusals.items() if key in over}
        for key, group in over.items():
            if key not in before:
                log.warning("%s %s", group.workload.title, _overrun(group.workload))
                self._record(IncidentKind.OVERRUN, _overrun(group.workload), [group.workload])
            elif (
                config and config.mps and config.mps.evict_over_limit
                and now >= before[key] + self._interval_s
                and key not in self._evicting
            ):  # fmt: skip
                self._evicting.add(key)
                tasks.start_soon(self._enforce, key, group)

    async def _enforce(self, key: Hashable, group: Group) -> None:
        pid = newest_where_over(group.workload, self._uses)
        newest = group._replace(members=tuple(m for m in group.members if m.pid == pid))
        answer = await self._evict([newest], f"by onOverLimit, as it {_overrun(group.workload)}")
        if answer.error and self._refusals.get(key) != answer.error:
            self._refusals[key] = answer.error
            log.error("cannot evict %s: %s", group.workload.title, answer.error)
        self._evicting.discard(key)
        if key in self._over_since:  # the next takes two new figures
            self._over_since[key] = anyio.current_time() + self._interval_s

    async def _obey(self, order: Order, uid: int) -> Answer:
        await self._supervisor.list_clients()
        await self._find_names()
        self._tally()
        try:
            chosen = eviction.choose(order, self._groups.values())
        except HostError as error:
            return Answer(error=str(error))
        if order.dry_run:
            lines = (f"pid {m.pid} of {g.workload.title}" for g in chosen for m in g.members)
            return Answer(tuple(f"would evict {line}" for line in lines))
        return await self._evict(chosen, f"on the order of uid {uid}")

    async def _evict(self, groups: Sequence[Group], why: str) -> Answer:
        members = [member for group in groups for member in group.members]
        answer = await eviction.evict(members, self._supervisor.terminate_client)
        if answer.done:
            workloads = [group.workload for group in groups]
            detail = "; ".join(filter(None, (why, *answer.done, answer.error)))
            log.warning("evicted from %s %s", ", ".join(w.title for w in workloads), detail)
            self._record(IncidentKind.EVICTION, detail, workloads)
            self._supervisor.changed(urgent=True)
        return answer

    def _record(self, kind: IncidentKind, detail: str, workloads: Sequence[Workload]) -> None:
        gpus = [gpu for workload in workloads for gpu in workload.gpus]
        over = [gpu for gpu in gpus if gpu.over_limit]
        devices = {(gpu.index, gpu.uuid) for gpu in over or gpus}
        self._add(time.time(), kind, workloads[0].resource, devices, detail, workloads)

    def _record_mishap(self, mishap: Mishap) -> None:
        spec, members = mishap.daemon, []
        for client in (client for client in mishap.clients if client.pid):
            members.append(self._members.get(spec.name, client.pid) or Member.lost(client, spec))
        groups = tally(members, self._last.holds, self._uses).values()
        workloads = [group.workload for group in groups if group.members]
        devices = {(gpu.index, gpu.uuid) for gpu in spec.gpus}
        self._add(mishap.at, mishap.kind, spec.resource, devices, mishap.detail, workloads)

    def _record_xid(self, xid: Xid) -> None:
        """It names a GPU or a slice, and no process."""
        shares = [
            (offer.resource, share)
            for offer in self._last.status.offers
            for share in offer.devices
            if share.is_on(xid.uuid)
        ]
        struck = {xid.uuid, *(share.uuid for _, share in shares)}
        workloads = [g.workload for g in self._groups.values() if not struck.isdisjoint(g.devices)]
        resource, indices = (shares[0][0], (shares[0][1].index,)) if shares else (None, ())
        detail = f"Xid {xid.code}, {'fatal' if xid.fatal else 'not fatal'}; `dmesg` has more"
        self.incidents.add(
            Incident(xid.at, IncidentKind.XID, resource, xid.uuid, detail, (*workloads,), indices)
        )

    def _add(
        self,
        at: float,
        kind: IncidentKind,
        resource: str | None,
        devices: set[tuple[int, str]],
        detail: str,
        workloads: Iterable[Workload],
    ) -> None:
        uuid = min(devices)[1] if len(devices) == 1 else None
        indices = tuple(sorted({index for index, _ in devices}))
        self.incidents.add(Incident(at, kind.value, resource, uuid, detail, (*workloads,), indices))


def _overrun(workload: Workload) -> str:
    gpu = next(gpu for gpu in workload.gpus if gpu.over_limit)
    return f"uses {gpu.memory_mib} MiB of GPU {gpu.index}, over its {gpu.memory_limit_mib} MiB"
