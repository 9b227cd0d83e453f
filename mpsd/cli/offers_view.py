"""Offers, as `plan` and `status` both show them."""

from collections.abc import Iterable, Sequence

from mpsd.shares import pipe_dir_of
from mpsd.spec import Offer, OfferKind, Priority, Share, device_name_in


def held_by(limit: int | None, by_variable: bool) -> str | None:
    """What holds one of a share's limits: the daemon, or a variable that the client can change."""
    return None if limit is None else "variable" if by_variable else "daemon"


def say_more_than_daemons(offers: Sequence[Offer]) -> bool:
    """Whether a table of daemons would hide what the config has asked for."""
    is_mixed = {OfferKind.MPS, OfferKind.TIME_SLICING} <= {offer.kind for offer in offers}
    return is_mixed or any(
        share.priority is Priority.LOW or device_name_in(share.daemon or "")
        for offer in offers
        for share in offer.devices
    )


def offers_json(offers: Iterable[Offer], root: str) -> list[dict[str, object]]:
    return [
        {
            "resource": offer.resource,
            "kind": offer.kind.value,
            "devices": [_share_json(offer, share, root) for share in offer.devices],
        }
        for offer in offers
    ]


def _share_json(offer: Offer, share: Share, root: str) -> dict[str, object]:
    health = {"healthy": share.healthy, "reason": share.reason or None}
    return {
        "uuid": share.uuid,
        "index": share.index,
        "parent": share.parent,
        "name": offer.name_of(share),
        "replicas": share.replicas,
        "active_thread_percentage": share.active_thread_percentage,
        "threads_held_by": held_by(share.active_thread_percentage, share.threads_by_variable),
        "memory_limit_mib": share.memory_limit_mib,
        "memory_held_by": held_by(share.memory_limit_mib, share.memory_by_variable),
        "priority": share.priority and share.priority.value,
        "daemon": share.daemon,
        "pipe_dir": share.daemon and pipe_dir_of(root, share.daemon),
        **({} if share.healthy is None else health),
    }
