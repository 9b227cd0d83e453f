"""From clients, holds and the driver's figures to workloads. Pure."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from mpsd.plan.limits import loosest
from mpsd.root.holds import DEVICE_PLUGIN, Hold
from mpsd.spec import DaemonSpec
from mpsd.status import JOB, POD, PROCESS, pod_name, pod_or_container
from mpsd.workloads.clients import ClientDetails, Uses
from mpsd.workloads.members import Member
from mpsd.workloads.usage import DeviceUse, Workload


class Group(NamedTuple):
    workload: Workload
    members: tuple[Member, ...] = ()  # the newest last

    @property
    def devices(self) -> set[str]:
        """Those that it is on, or failing that, may be on."""
        specs = (member.given for member in self.members if member.given)
        return {gpu.uuid for gpu in self.workload.gpus} or {u for s in specs for u in s.uuids}


def details(member: Member, uses: Uses) -> ClientDetails:
    on = tuple(uses.get(member.pid, ()))
    return ClientDetails(*member.client, member.uid, member.command, *member.cgroup, on)


def tally(members: Iterable[Member], holds: Iterable[Hold], uses: Uses) -> dict[Hashable, Group]:
    """Under keys that last as long as the workloads. A hold with no client is a workload too."""
    by_owner = defaultdict(list)
    for member in sorted(members, key=lambda each: (each.start_ticks or 0, each.pid)):
        by_owner[member.daemon, _owner(member)].append(member)
    by_pod = defaultdict(list)
    for hold in holds:
        if hold.pod:
            by_pod[hold.namespace, hold.pod].append(hold)
    groups: dict[Hashable, Group] = {}
    used: set[Hold] = set()
    for key, its in by_owner.items():
        name = its[0].name
        held = _of_container(by_pod[name.namespace, name.pod], name.container) if name else []
        here = [hold for hold in held if hold.daemon == its[0].daemon]
        used.update(here)
        workload = _measured(_named(its[0]), its, here, uses)
        groups[key] = Group(workload._replace(several_shares=_are_several(held)), tuple(its))
    for pod in by_pod.values():
        idle = defaultdict(list)
        for hold in (hold for hold in pod if hold not in used):
            idle[hold.namespace, hold.pod, hold.container, hold.resource].append(hold)
        for holder, here in idle.items():
            several = _are_several(_of_container(pod, here[0].container))
            groups[holder] = Group(_idle(here)._replace(several_shares=several))
    return groups


def _owner(member: Member) -> Hashable:
    if member.job:
        return member.job
    if member.cgroup in member.nested:  # with those around it, so that none can pose as another
        return member.nested[: member.nested.index(member.cgroup) + 1]
    return member.cgroup if any(member.cgroup) else member.pid


def _of_container(holds: Sequence[Hold], container: str | None) -> list[Hold]:
    """A claim may be the whole pod's."""
    return [hold for hold in holds if hold.container in (container, None)]


def _are_several(holds: Sequence[Hold]) -> bool:
    """Several units of one resource are one share."""
    own = [hold for hold in holds if hold.container]
    shares = {hold.resource if hold.owner == DEVICE_PLUGIN else hold.device_id for hold in own}
    return len(shares) > 1 and any(hold.kind.is_one_to_a_container for hold in own)


def _named(member: Member) -> Workload:
    pod_uid, container_id = member.cgroup
    known = Workload(PROCESS, "", member.resource, pod_uid=pod_uid, container_id=container_id)
    if member.job:
        return known._replace(kind=JOB, name=member.job)
    if name := member.name:
        return _as_pod(known, *name)
    kind, label = pod_or_container(pod_uid, container_id) or (PROCESS, member.command or "unknown")
    return known._replace(kind=kind, name=label)


def _as_pod(known: Workload, namespace: str | None, pod: str | None, own: str | None) -> Workload:
    name = pod_name(namespace, pod)
    return known._replace(kind=POD, name=name, namespace=namespace, pod=pod, container=own)


def _idle(holds: Sequence[Hold]) -> Workload:
    hold, shares = holds[0], {hold.uuid: hold.share for hold in holds}.values()
    gpus = tuple(DeviceUse(each.index, each.uuid, None, each.memory_limit_mib) for each in shares)
    known = Workload(POD, "", hold.resource, gpus=gpus)._replace(
        memory_limit_mib=_total([each.memory_limit_mib for each in gpus]),
        active_thread_percentage=hold.share.active_thread_percentage,
    )
    return _as_pod(known, hold.namespace, hold.pod, hold.container)


def _measured(
    known: Workload, members: Sequence[Member], holds: Sequence[Hold], uses: Uses
) -> Workload:
    from_before = any(member.client.old_limits for member in members)
    binding = [hold for hold in holds if not (hold.inferred and from_before)]
    limits = _limits(members, binding)
    figures = defaultdict(list)
    for use in (use for member in members for use in uses.get(member.pid, ())):
        figures[use.index, use.uuid].append(use.memory_mib)
    gpus = []
    for index, uuid in sorted(figures or {(hold.share.index, hold.uuid) for hold in holds}):
        told = [mib for mib in figures[index, uuid] if mib is not None]
        memory, limit = sum(told) if told else None, limits.get(uuid)
        over = None if memory is None or uuid not in limits else bool(limit and memory > limit)
        gpus.append(DeviceUse(index, uuid, memory, limit, over))
    verdicts, alike = {gpu.over_limit for gpu in gpus}, set(limits.values())
    memories = [gpu.memory_mib for gpu in gpus if gpu.memory_mib is not None]
    its_limits = [gpu.memory_limit_mib for gpu in gpus] or (list(alike) if len(alike) == 1 else [])
    return known._replace(
        resource=holds[0].resource if holds else known.resource,
        pids=tuple(member.pid for member in members),
        memory_mib=_total(memories),
        memory_limit_mib=_total(its_limits),
        over_limit=True if True in verdicts else False if verdicts == {False} else None,
        active_thread_percentage=_threads(members, binding),
        gpus=tuple(gpus),
    )


def _given(members: Sequence[Member]) -> set[DaemonSpec]:
    """Empty if any is unknown. A client's variables are its own word, so they count for nothing."""
    specs = {member.given for member in members}
    return set() if None in specs else set(filter(None, specs))


def _limits(members: Sequence[Member], holds: Sequence[Hold]) -> dict[str, int | None]:
    """By device: None is no limit, and an unknown one is left out."""
    given, held = defaultdict(list), defaultdict(list)
    for spec in _given(members):
        for gpu in spec.gpus:
            given[gpu.uuid].append(spec.memory_limit(gpu))
    for hold in holds:
        held[hold.uuid].append(hold.share.memory_limit_mib)
    return {uuid: loosest(limits) for uuid, limits in (given | held).items()}


def _threads(members: Sequence[Member], holds: Sequence[Hold]) -> int | None:
    held = [hold.share.active_thread_percentage for hold in holds]
    return loosest(held or [spec.thread_limit for spec in _given(members)])


def _total(amounts: Sequence[int | None]) -> int | None:
    return sum(filter(None, amounts)) if amounts and None not in amounts else None
