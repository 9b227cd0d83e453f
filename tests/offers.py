"""Offers and statuses, as a supervisor would publish them."""

from mpsd.spec import Offer, OfferKind, Share
from mpsd.status import DaemonStatus, Phase, State, Status

GPU, SMALL, LARGE, DEV = (f"nvidia.com/gpu{end}" for end in ("", "-small", "-large", "-dev"))


def uuid(gpu):
    return f"GPU-{gpu:08x}-5e1f-4a2b-9c3d-0123456789ab"


def daemon_of(gpu):
    return f"devices/{uuid(gpu)[:12]}"


def mps(resource=SMALL, gpus=(0, 1), replicas=2, threads=25, down=(), strict=True):
    shares = tuple(
        Share(
            gpu,
            uuid(gpu),
            replicas,
            threads,
            4096,
            daemon=daemon_of(gpu),
            numa_node=gpu % 2,
            healthy=gpu not in down,
            reason="its daemon has died" if gpu in down else "",
        )
        for gpu in gpus
    )
    return Offer(resource, OfferKind.MPS, shares, strict)


def whole(*gpus, resource=GPU):
    shares = tuple(Share(gpu, uuid(gpu), numa_node=gpu % 2, healthy=True) for gpu in gpus)
    return Offer(resource, OfferKind.WHOLE, shares)


def sliced(*gpus, replicas=3, strict=False):
    shares = tuple(Share(gpu, uuid(gpu), replicas, healthy=True) for gpu in gpus)
    return Offer(DEV, OfferKind.TIME_SLICING, shares, strict)


def running(*offers, draining=()):
    """Each share's daemon is ready if the share is healthy."""
    states = {daemon_of(gpu): (State.DRAINING, "") for gpu in draining}
    for share in (share for offer in offers for share in offer.devices if share.daemon):
        states[share.daemon] = State.READY if share.healthy else State.BACKING_OFF, share.reason
    daemons = tuple(DaemonStatus(SMALL, *state, pid=1, name=name) for name, state in states.items())
    return Status(False, daemons, Phase.RUNNING, pid=1, offers=offers, driver_version="580.65.06")
