"""What a job asks for, by flag and by CUDA's variables, and the shares that can give it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpsd.errors import ConfigError
from mpsd.nvidia import MEMORY_VARIABLE
from mpsd.shares import fewer_threads, memory_variable, narrowed
from mpsd.spec import Offer, OfferKind, Priority, Share, full_name
from mpsd.status import DaemonStatus, State, Status


class ShareRequest(NamedTuple):
    resource: str | None = None
    threads: int | None = None
    memory_mib: int | None = None
    priority: Priority | None = None


def offer_for(status: Status, resource: str | None) -> Offer:
    """An offer that is not under MPS has to be named."""
    offers = status.offers or [_as_offer(daemon) for daemon in status.daemons if daemon.planned]
    under_mps = [offer for offer in offers if offer.kind is OfferKind.MPS]
    if resource is None and len(under_mps) == 1:
        return under_mps[0]
    for offer in offers if resource else ():
        if offer.resource == full_name(resource or ""):
            return offer
    problem = f"no resource {resource!r}" if resource else "several resources"
    names = " or ".join(offer.resource for offer in offers)
    raise ConfigError(f"this node has {problem}; pass --resource with {names}")


def _as_offer(daemon: DaemonStatus) -> Offer:
    """For a supervisor of release 0.1, which publishes none. Only a ready daemon has shares."""
    spec = daemon.limits
    if spec is None or daemon.state is not State.READY:
        return Offer(daemon.resource, OfferKind.MPS, ())
    limits = (spec.replicas, spec.active_thread_percentage)
    shares = (
        Share(gpu.index, gpu.uuid, *limits, gpu.memory_limit_mib, spec.priority, daemon.key)
        for gpu in spec.gpus
    )
    reason = daemon.why_not_serving
    judged = (
        s._replace(healthy=not reason, reason=reason, daemon_gpus=spec.several_gpus) for s in shares
    )
    return Offer(daemon.resource, OfferKind.MPS, tuple(judged))


def within_reach(offer: Offer, numbers: Mapping[str, int] | None) -> Sequence[Share]:
    """The shares on the caller's GPUs, numbered as the caller has them."""
    if numbers is None:
        return offer.devices
    return [s._replace(index=numbers[s.uuid]) for s in offer.devices if s.uuid in numbers]


def as_requested(shares: Sequence[Share], request: ShareRequest) -> list[Share]:
    """Those that are large enough, cut to size. Raises ConfigError if none is."""
    fitting, refusals = [], []
    for share in sorted(shares, key=lambda share: share.memory_limit_mib or 0):
        try:
            fitting.append(narrowed(share, request.threads, request.memory_mib, request.priority))
        except ConfigError as refusal:
            refusals.append(refusal)
    if not fitting:
        raise refusals[-1]  # the largest's
    order = [share.uuid for share in shares]
    return sorted(fitting, key=lambda share: order.index(share.uuid))


def callers_own_limits(
    environment: Mapping[str, str], shares: Sequence[Share], request: ShareRequest
) -> dict[str, str]:
    """The limit variables that the caller has set, as Slurm does, if they ask for less.

    `shares` are those of the GPUs that the job will see, in its order. A flag beats a variable.
    """
    kept = fewer_threads(environment, shares[0]) if request.threads is None else {}
    if request.memory_mib is None and (memory := environment.get(MEMORY_VARIABLE)):
        asked = dict(_memory_entry(entry, shares) for entry in memory.split(","))
        most = {share.uuid: share.memory_limit_mib for share in shares if share.memory_limit_mib}
        if less := {uuid: mib for uuid, mib in asked.items() if mib < most.get(uuid, mib + 1)}:
            kept[MEMORY_VARIABLE] = memory_variable(most | less)
    return kept


def _memory_entry(entry: str, shares: Sequence[Share]) -> tuple[str, int]:
    """As CUDA reads it: a number counts among the GPUs that the job sees."""
    uuids = {key: share.uuid for at, share in enumerate(shares) for key in (str(at), share.uuid)}
    match = re.fullmatch(r"([^=]+)=([1-9][0-9]{0,9})([MG])[iB]{0,2}", entry.strip())
    if match is None or match[1] not in uuids:
        raise ConfigError(
            f"{MEMORY_VARIABLE}: {entry!r} is not a size for a GPU that the command will see, as "
            "in 0=4G, and CUDA would drop all memory limits; unset it, and pass --memory"
        )
    return uuids[match[1]], int(match[2]) * (1024 if match[3] == "G" else 1)
