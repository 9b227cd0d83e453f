"""An offer as the kubelet counts it: a unit with an ID for each replica of each device.

The IDs are the stock plugin's, so the kubelet's accounts carry over when one replaces the other.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from mpsd.spec import Offer, OfferKind, Share

_SEPARATOR = "::"


class AllocationPolicy(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


def unit_ids(kind: OfferKind, share: Share) -> Iterator[str]:
    if kind is OfferKind.WHOLE:
        return iter([share.uuid])
    return (f"{share.uuid}{_SEPARATOR}{number}" for number in range(share.replicas))


def uuid_of(unit_id: str) -> str:
    return unit_id.partition(_SEPARATOR)[0]


def is_replica(unit_id: str) -> bool:
    return _SEPARATOR in unit_id


def share_of(offer: Offer | None, unit_id: str) -> Share | None:
    if offer is None or is_replica(unit_id) == (offer.kind is OfferKind.WHOLE):
        return None
    uuid = uuid_of(unit_id)
    return next((share for share in offer.devices if share.uuid == uuid), None)


def prefer(
    offer: Offer,
    policy: AllocationPolicy,
    available: Iterable[str],
    required: Sequence[str],
    size: int,
    held_otherwise: Mapping[str, int],
) -> list[str]:
    """Choose `size` units. `held_otherwise` counts each device's holders in its other tiers."""
    chosen = list(required)
    shares = {share.uuid: share for share in offer.devices}
    spare: dict[str, list[str]] = {uuid: [] for uuid in shares}
    used = Counter({uuid: share.replicas for uuid, share in shares.items()})
    used.update(held_otherwise)
    for unit_id in available:
        if (uuid := uuid_of(unit_id)) in shares and unit_id not in required:
            used[uuid] -= 1
            if len(spare[uuid]) < size:
                spare[uuid].append(unit_id)

    def rank(share: Share) -> tuple[object, ...]:
        mine = [shares[uuid] for uuid in map(uuid_of, chosen) if uuid in shares]
        return (
            not share.healthy,  # it is still listed, in the hope of a quick repair
            # Units of MPS give one share however many they are; others give their devices.
            (share in mine) != offer.kind.is_one_to_a_container,
            all(share.numa_node != other.numa_node for other in mine),
            used[share.uuid] if policy is AllocationPolicy.SPREAD else -used[share.uuid],
        )

    while len(chosen) < size and (left := [shares[uuid] for uuid in spare if spare[uuid]]):
        uuid = min(left, key=rank).uuid
        chosen.append(spare[uuid].pop(0))
        used[uuid] += 1
    return chosen
