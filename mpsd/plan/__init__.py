"""A config and a node's GPUs to the control daemons that should run, and what they offer. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from mpsd.config.model import Config
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.plan import limits, standalone_claims, stock_claims
from mpsd.plan.devices import Device, devices_of, name_gpus, short_names
from mpsd.plan.limits import (
    CUDA_CONTEXT_MIB,
    MAX_CLIENTS,
    MAX_CLIENTS_BEFORE_VOLTA,
    MAX_GPUS_PER_DAEMON,
    VOLTA,
)
from mpsd.plan.model import EntryClaim, MissingGpuError, Plan
from mpsd.plan.offers import daemons_of, offers_of, unoffered
from mpsd.plan.single import plugin_single_fault, single_advice, standalone_warnings
from mpsd.spec import DaemonSpec, OfferKind

__all__ = [
    "CUDA_CONTEXT_MIB",
    "MAX_CLIENTS",
    "MAX_CLIENTS_BEFORE_VOLTA",
    "MAX_GPUS_PER_DAEMON",
    "VOLTA",
    "MissingGpuError",
    "Plan",
    "make_plan",
]


def make_plan(
    config: Config,
    gpus: Sequence[Gpu],
    *,
    mig_strategy: str | None = None,
    standalone: bool = False,
    held: Mapping[str, str] | None = None,
    driver_version: str = "",
) -> Plan:
    """Raises ConfigError if these GPUs cannot be shared as the config asks.

    `held` is the resource that has each device now, by UUID. A count of `devices` keeps those,
    and a smaller one the first of them.
    An unknown `driver_version` counts as an old one.
    """
    strategy = config.effective_mig_strategy(mig_strategy)
    warnings = list(config.warnings_for(standalone=standalone))
    if not standalone:
        warnings += stock_claims.warnings(config, config.stated_mig_strategy(mig_strategy))
    warnings += _node_warnings(config, gpus, strategy, standalone)

    devices, claims = _claims(config, gpus, strategy, standalone, held or {}, warnings)

    names = short_names(devices)
    daemons: list[DaemonSpec] = []
    for claim in claims:
        if claim.kind is OfferKind.MPS:
            limits.check(claim, driver_version)
            warnings += limits.warnings(claim, driver_version)
            daemons += daemons_of(claim, names)
    order = {device.uuid: place for place, device in enumerate(devices)}
    daemons.sort(key=lambda daemon: order[daemon.uuids[0]])
    if standalone:  # the stock plugin offers these, though no workload can use them
        devices = [device for device in devices if device.piece or not device.gpu.mig_enabled]
    offers = offers_of(claims, devices, daemons)
    notes = tuple(unoffered(devices, offers))
    on_slices = standalone and standalone_claims.wants_slices(config, gpus, strategy)
    return Plan(tuple(daemons), tuple(dict.fromkeys(warnings)), offers, notes, on_slices)


def refusal_of(config: Config, gpus: Sequence[Gpu], strategy: str, *, standalone: bool) -> str:
    """Why the entries could not take their devices from these GPUs, whatever the driver."""
    try:
        _claims(config, gpus, strategy, standalone, {}, [])
    except ConfigError as error:
        return str(error)
    return ""


def _claims(
    config: Config,
    gpus: Sequence[Gpu],
    strategy: str,
    standalone: bool,
    held: Mapping[str, str],
    warnings: list[str],
) -> tuple[list[Device], list[EntryClaim]]:
    if standalone:
        devices = devices_of(gpus, strategy, config.patterns)
        return devices, standalone_claims.claims(config, gpus, devices, strategy, held, warnings)
    devices = stock_claims.devices(gpus, strategy)
    if devices and (fault := plugin_single_fault(gpus, strategy)):
        warnings.append(f"the device plugin will exit, as {single_advice(fault)}")
    return devices, stock_claims.claims(config, gpus, devices, strategy)


def _node_warnings(
    config: Config, gpus: Sequence[Gpu], strategy: str, standalone: bool
) -> Iterator[str]:
    if config.mps and not gpus:
        yield "MPS is configured, but this node has no GPU; check `nvidia-smi -L`"
    minds_slices = standalone and config.names_slices
    for gpu in (gpu for gpu in gpus if gpu.mig_enabled):
        if not gpu.mig_devices and (strategy == "mixed" or (strategy == "single" and standalone)):
            yield (
                f"{name_gpus([gpu])} is in MIG mode and has no slices yet, so it offers nothing; "
                "create some, or turn MIG off"
            )
        elif strategy == "mixed" and config.mps and not minds_slices:
            yield f"{name_gpus([gpu])} is in MIG mode, so MPS leaves it out"
    if standalone:
        profiles = (piece.profile for gpu in gpus for piece in gpu.mig_devices)
        yield from standalone_warnings(profiles, strategy)
