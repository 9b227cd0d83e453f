"""A config and a node's GPUs to the control daemons that should run, and what they offer. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from mpsd.config.model import Config
from mpsd.gpu.model import Gpu
from mpsd.plan import limits, standalone_claims, stock_claims
from mpsd.plan.devices import devices_of, name_gpus, short_names
from mpsd.plan.limits import (
    CUDA_CONTEXT_MIB,
    MAX_CLIENTS,
    MAX_CLIENTS_BEFORE_VOLTA,
    MAX_GPUS_PER_DAEMON,
    VOLTA,
)
from mpsd.plan.model import MissingGpuError, Plan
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

    if standalone:
        devices = devices_of(gpus, strategy, config.patterns)
        claims = standalone_claims.claims(config, gpus, devices, strategy, held or {}, warnings)
    else:
        devices = stock_claims.devices(gpus, strategy)
        claims = stock_claims.claims(config, gpus, devices, strategy)
        has_slices = any(gpu.mig_devices for gpu in gpus)  # else they may be on their way
        if has_slices and (fault := plugin_single_fault(gpus, strategy)):
            warnings.append(f"the device plugin will exit, as {single_advice(fault)}")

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
