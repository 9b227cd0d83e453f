"""The node's devices as ResourceSlices. Pure."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mpsd.kubelet.health import Health
from mpsd.plan.limits import equal_share, highest, loosest
from mpsd.spec import ALL_THREADS, MAX_DNS_NAME, Offer, Share

DRIVER = "mpsd.local"
API_VERSION = "resource.k8s.io/v1"
NEEDS = "Kubernetes 1.34 or later"  # which has that version
MISSING_GATE = (
    "turn on the feature gate DRAConsumableCapacity in the API server, the scheduler and the "
    "kubelet (from Kubernetes 1.36 it is on by default)"
)

_LONGEST_TEXT = 63  # the API's limit

Json = dict[str, Any]


class DraDevice(NamedTuple):
    resource: str  # of tiers, the first
    largest: Share  # the most that one claim can have


def devices_of(offers: Iterable[Offer]) -> dict[str, DraDevice]:
    """By name. A GPU's tiers become one device, as they have one daemon."""
    tiers, resources = defaultdict(list), dict[str, str]()
    for offer in offers:
        for share in offer.devices:
            tiers[share.uuid].append(share)
            resources.setdefault(share.uuid, offer.resource)
    return {name_of(uuid): DraDevice(resources[uuid], _largest(its)) for uuid, its in tiers.items()}


def listed_devices(health: Health) -> list[DraDevice]:
    """Those to publish."""
    return [
        DraDevice(resource, largest.as_given())
        for resource, largest in devices_of(health.offers.values()).values()
        if health.is_listed(health.offers[resource], largest.uuid)
    ]


def name_of(uuid: str) -> str:
    """An allocation names its device, so this has to outlast a reboot that renumbers the GPUs."""
    return re.sub(r"[^a-z0-9]+", "-", uuid.lower())[:_LONGEST_TEXT].strip("-")


def _largest(tiers: Sequence[Share]) -> Share:
    return tiers[0]._replace(
        replicas=sum(tier.replicas for tier in tiers),
        active_thread_percentage=loosest(tier.active_thread_percentage for tier in tiers),
        threads_by_variable=all(tier.threads_by_variable for tier in tiers),
        memory_limit_mib=loosest(tier.memory_limit_mib for tier in tiers),
        memory_by_variable=all(tier.memory_by_variable for tier in tiers),
        priority=highest(tier.priority for tier in tiers),
    )


def slice_of(node_name: str, device: DraDevice) -> Json:
    """Each device has a slice and a pool to itself, so a change of one disturbs no other.

    Besides, the scheduler of 1.34 tests a claim against the room left on a slice's first device,
    whichever it has picked: once that was full, the others would get nothing.
    """
    end = f"-mpsd-{name_of(device.largest.uuid)}"
    if len(node_name + end) > MAX_DNS_NAME:
        end = f"{zlib.crc32(node_name.encode()):08x}{end}"
    name = node_name[: MAX_DNS_NAME - len(end)] + end
    return {
        "apiVersion": API_VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": name},
        "spec": {
            "driver": DRIVER,
            "nodeName": node_name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": [_describe(device)],
        },
    }


def _describe(device: DraDevice) -> Json:
    share, facts = device.largest, device.largest.facts
    texts = {"resource": device.resource, "uuid": share.uuid, "parentUUID": share.parent}
    attributes: Json = {"index": {"int": share.index}}
    capacity = {"clients": _capacity(share.replicas, share.replicas, share.replicas)}
    if facts:
        texts |= {"product": facts.product, "migProfile": facts.mig_profile}
        attributes["computeCapability"] = {"version": f"{facts.compute_capability}.0"}
        attributes["multiUser"] = {"bool": facts.multi_user}
    if share.has_limits:
        threads = share.active_thread_percentage or ALL_THREADS
        capacity["threads"] = _capacity(ALL_THREADS, threads, share.replicas)
        if total := (facts and facts.memory_mib):
            most = share.memory_limit_mib or total
            capacity["memory"] = _capacity(total, most, share.replicas, in_mib=True)
    attributes |= {key: {"string": text[:_LONGEST_TEXT]} for key, text in texts.items() if text}
    return {
        "name": name_of(share.uuid),
        "allowMultipleAllocations": True,
        "attributes": attributes,
        "capacity": capacity,
    }


def _capacity(total: int, most: int, replicas: int, *, in_mib: bool = False) -> Json:
    text = _mebibytes if in_mib else str
    # The step makes the scheduler round up, and the API server wants room for one.
    valid = {"min": text(1), "max": text(most)} | ({"step": text(1)} if total > 1 else {})
    default = min(equal_share(total, replicas), most)
    return {"value": text(total), "requestPolicy": {"default": text(default), "validRange": valid}}


def _mebibytes(mib: int) -> str:
    """As the API server would rewrite it, so that a stored slice compares equal."""
    for unit, size in (("Ti", 1 << 20), ("Gi", 1 << 10)):
        if mib % size == 0:
            return f"{mib // size}{unit}"
    return f"{mib}Mi"
