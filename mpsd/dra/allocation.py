"""From a ResourceClaim, as the scheduler left it, to the share that it stands for. Pure."""

import json
from math import ceil
from typing import NamedTuple

from lightkube.utils.quantity import parse_quantity

from mpsd.dra.slices import DRIVER, MISSING_GATE, Json
from mpsd.errors import ConfigError, HostError
from mpsd.spec import Priority

_TYPE_KEYS = ("apiVersion", "kind")  # customary in parameters, and of no use to us


class Allocation(NamedTuple):
    pool: str
    device: str
    request: str
    share_id: str
    threads: int | None
    memory_mib: int | None
    priority: Priority | None
    pods: tuple[str, ...]


def allocation_of(claim: Json) -> Allocation:
    status = claim.get("status") or {}
    devices = _devices(status)
    results = [each for each in devices.get("results", ()) if each["driver"] == DRIVER]
    if not results:
        raise HostError(f"the scheduler has given it no device of {DRIVER}; create the pod again")
    if len(results) > 1:
        raise ConfigError(
            f"it has {len(results)} devices, but a process reaches one control daemon; ask for one "
            "device, with more `memory` or `threads` if need be"
        )
    (result,) = results
    if result.get("adminAccess"):
        raise ConfigError("with adminAccess the scheduler would not count its share; remove that")
    if not (consumed := result.get("consumedCapacity")):
        raise HostError(f"the scheduler gave it no size; {MISSING_GATE}, and create the pod again")
    users = status.get("reservedFor", ())
    return Allocation(
        result["pool"],
        result["device"],
        result["request"].partition("/")[0],  # a container names the request, not the alternative
        result.get("shareID", ""),
        _amount(consumed.get("threads"), 1),
        _amount(consumed.get("memory"), 1 << 20),
        _priority(devices.get("config", []), result["request"]),
        tuple(user["name"] for user in users if user["resource"] == "pods"),
    )


def still_has(claim: Json, share_id: str) -> bool:
    """A claim can outlive its pods and be allocated anew, on any node, under the same UID."""
    status = claim.get("status") or {}
    shares = (each.get("shareID", "") for each in _devices(status).get("results", ()))
    return bool(status.get("reservedFor")) and share_id in shares


def _devices(status: Json) -> Json:
    return dict(status.get("allocation", {}).get("devices", {}))


def _amount(quantity: str | None, unit: int) -> int | None:
    amount = parse_quantity(quantity)
    return None if amount is None else ceil(amount / unit)


def _priority(configs: list[Json], request: str) -> Priority | None:
    """The claim's word beats the class's, and a later one an earlier."""
    priority = None
    for config in sorted(configs, key=lambda each: each["source"] == "FromClaim"):
        opaque, requests = config.get("opaque", {}), config.get("requests") or [request]
        if opaque.get("driver") == DRIVER and {request, request.partition("/")[0]} & {*requests}:
            whose = "its" if config["source"] == "FromClaim" else "its DeviceClass's"
            priority = _parsed(opaque["parameters"], f"{whose} parameters") or priority
    return priority


def _parsed(parameters: Json, where: str) -> Priority | None:
    if unknown := sorted(parameters.keys() - {"priority", *_TYPE_KEYS}):
        raise ConfigError(
            f"{where} have the unknown key {json.dumps(unknown[0])}; the only one is `priority`, "
            "and sizes go in the request's `capacity`"
        )
    if (priority := parameters.get("priority")) is None:
        return None
    if priority not in list(Priority):
        raise ConfigError(f"{where} have the priority {json.dumps(priority)}; use normal or low")
    return Priority(priority)
