"""Claims to the daemons that serve them, and to what the node offers."""

from collections.abc import Iterator, Mapping, Sequence

from mpsd.config.model import Entry
from mpsd.plan import limits
from mpsd.plan.devices import Device, name_devices
from mpsd.plan.model import EntryClaim
from mpsd.spec import (
    ALL_THREADS,
    DaemonSpec,
    DeviceFacts,
    GpuShare,
    Offer,
    OfferKind,
    Priority,
    Share,
)


def daemons_of(claim: EntryClaim, short_names: Mapping[str, str]) -> Iterator[DaemonSpec]:
    if together := claim.together:
        yield _daemon(claim, together, None)
    for device in claim.devices:
        if device not in together:
            yield _daemon(claim, [device], short_names[device.uuid])


def _daemon(claim: EntryClaim, devices: Sequence[Device], device_name: str | None) -> DaemonSpec:
    entry, tiers = claim.entry, claim.tiers

    def memory_limit_mib(device: Device) -> int | None:
        return limits.loosest(limits.memory_limit_mib(entry, tier, device) for tier in tiers)

    return DaemonSpec(
        claim.resources[0],
        entry.replicas,
        limits.loosest(limits.thread_percentage(entry, tier) for tier in tiers) or ALL_THREADS,
        tuple(GpuShare(d.gpu.index, d.uuid, memory_limit_mib(d), d.parent) for d in devices),
        claim.section.multi_user,
        limits.highest(tier.priority for tier in tiers),
        device_name,
        limits_enforced=not any(map(limits.before_volta, devices)),
    )


def offers_of(
    claims: Sequence[EntryClaim], devices: Sequence[Device], daemons: Sequence[DaemonSpec]
) -> tuple[Offer, ...]:
    """In the order of their first devices. Only `devices` are offered."""
    order = {device.uuid: place for place, device in enumerate(devices)}
    served_by = {uuid: daemon for daemon in daemons for uuid in daemon.uuids}
    offers = []
    for claim in claims:
        one_at_most = claim.section.one_at_most(under_mps=claim.kind is OfferKind.MPS)
        for tier, resource in zip(claim.tiers, claim.resources, strict=True):
            shares = tuple(
                _under_mps(claim.entry, tier, device, served_by[device.uuid])
                if claim.kind is OfferKind.MPS
                else _share(device, tier.replicas)
                for device in claim.devices
                if device.uuid in order
            )
            offers += [Offer(resource, claim.kind, shares, one_at_most)] if shares else []
    claimed = {share.uuid for offer in offers for share in offer.devices}
    taken = {offer.resource for offer in offers}
    whole: dict[str, list[Share]] = {}
    for device in devices:
        if device.uuid not in claimed and device.resource not in taken:
            whole.setdefault(device.resource, []).append(_share(device))
    offers += [Offer(name, OfferKind.WHOLE, tuple(shares)) for name, shares in whole.items()]
    return tuple(sorted(offers, key=lambda offer: order[offer.devices[0].uuid]))


def unoffered(devices: Sequence[Device], offers: Sequence[Offer]) -> Iterator[str]:
    offered = {share.uuid for offer in offers for share in offer.devices}
    for offer in offers:
        if left := [d for d in devices if d.resource == offer.resource and d.uuid not in offered]:
            yield (
                f"no offer has {name_devices(left)}: {offer.resource} is the name of shares, and "
                "a name has one kind of offer; to offer the rest whole, `rename` the shares"
            )


def _share(device: Device, replicas: int = 1) -> Share:
    return Share(
        device.gpu.index,
        device.uuid,
        replicas,
        parent=device.parent,
        position=device.position,
        numa_node=device.gpu.numa_node,
    )


def _under_mps(entry: Entry, tier: Entry, device: Device, daemon: DaemonSpec) -> Share:
    share = _share(device, tier.replicas)._replace(
        priority=tier.priority or Priority.NORMAL,
        daemon=daemon.name,
        daemon_gpus=daemon.several_gpus,
        facts=DeviceFacts(
            device.gpu.name,
            f"{device.gpu.compute_major}.{device.gpu.compute_minor}",
            device.memory_mib,
            device.piece.profile if device.piece else None,
            daemon.multi_user,
        ),
    )
    if not daemon.limits_enforced:
        return share
    threads = limits.thread_percentage(entry, tier)
    memory_mib = limits.memory_limit_mib(entry, tier, device)
    daemon_mib = daemon.gpus[daemon.uuids.index(device.uuid)].memory_limit_mib
    return share._replace(
        active_thread_percentage=threads,
        memory_limit_mib=memory_mib,
        threads_by_variable=threads != daemon.active_thread_percentage,
        memory_by_variable=memory_mib != daemon_mib,
    )
