"""Which GPUs a private daemon serves, with which limits, and what its command needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mpsd.config.model import WHOLE_GPU, Config, Entry, MemoryLimit, Sharing
from mpsd.errors import ConfigError, HostError
from mpsd.gpu import visible
from mpsd.gpu.model import Node
from mpsd.nvidia import MEMORY_VARIABLE
from mpsd.plan import make_plan
from mpsd.plan.devices import Device, devices_of, name_devices
from mpsd.plan.limits import most_clients, too_many, why_not_together
from mpsd.shares import client_setup, require_limits
from mpsd.spec import DaemonSpec, Share

STEP_GPUS = "SLURM_STEP_GPUS"
_STRATEGY = "single"  # GPUs and slices then have one name

SupervisorOf = Callable[[str], str]  # by UUID: the one that has the device, or nothing


class JobLimits(NamedTuple):
    """For each client process. `clients` divides the GPU, where the others say nothing."""

    threads: int | None = None
    memory: MemoryLimit | None = None
    clients: int | None = None


class JobPlan(NamedTuple):
    spec: DaemonSpec
    share: Share  # of this rank, which may see fewer GPUs than its daemon
    devices: tuple[Device, ...]  # the daemon's
    driver_version: str
    sets_memory: bool  # a flag does, be it to none

    def environment(self, inherited: Mapping[str, str], root: str) -> dict[str, str]:
        setup = client_setup(self.share, root=root, driver_version=self.driver_version)
        # One that names a GPU which the command cannot see would drop the daemon's limit.
        unwanted = MEMORY_VARIABLE if self.sets_memory else None
        return {name: value for name, value in inherited.items() if name != unwanted} | setup.env


class _Named(NamedTuple):
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    device: Device


def visible_devices(node: Node, environment: Mapping[str, str]) -> list[Device]:
    """Those that CUDA would show, in its order. Never empty."""
    devices = devices_of(node.gpus, _STRATEGY, ())
    if not devices:
        raise HostError(
            f"there is no GPU or MIG slice that this process can open{_faults(node)}; check "
            "`nvidia-smi -L`, and under Slurm ask for one, as with `--gres=gpu:1`"
        )
    names = [_Named(device.gpu.index, device.uuid, device) for device in devices]
    if visible.words_of(environment):
        return [each.device for each in visible.chosen(environment, names, f"GPU{_faults(node)}")]
    return [device for device in devices if not device.piece] or devices


def plan_job(
    node: Node,
    environment: Mapping[str, str],
    limits: JobLimits,
    supervisor_of: SupervisorOf,
    *,
    is_rank: bool,
) -> JobPlan:
    """A rank's daemon also serves the GPUs that its step's other ranks may pick."""
    mine = visible_devices(node, environment)
    for device in mine:
        if obstacle := _obstacle(device, supervisor_of):
            raise HostError(obstacle)
    if apart := why_not_together(mine):
        raise ConfigError(f"{apart}; name GPUs of one kind in {visible.VARIABLE}")
    devices = mine
    if is_rank and not any(device.piece for device in mine):
        devices = [
            device
            for device in devices_of(node.gpus, _STRATEGY, ())
            if device in mine
            or (
                _is_in_step(device, node, environment)
                and not _obstacle(device, supervisor_of)
                and not why_not_together([*mine, device])
            )
        ]
    spec, shares = _divide(node, devices, limits)
    share = shares[mine[0].uuid]
    if share.daemon_gpus:
        share = share._replace(daemon_gpus=tuple(device.uuid for device in mine))
    if not (limits.threads or limits.clients):
        share = share._replace(active_thread_percentage=None)
    return JobPlan(
        spec, share, tuple(devices), node.driver_version, bool(limits.memory or limits.clients)
    )


def check_clients(flag: str, number: int, device: Device, driver_version: str) -> None:
    if number > most_clients(device, driver_version):
        refusal = too_many(number, "processes", device, driver_version, "ask for {} or fewer")
        raise ConfigError(f"{flag}: {number} processes, but {refusal}")


def _divide(
    node: Node, devices: Sequence[Device], limits: JobLimits
) -> tuple[DaemonSpec, dict[str, Share]]:
    """As a node would, whose config had one entry for these devices."""
    for device in devices:
        check_clients("--clients", limits.clients or 1, device, node.driver_version)
    entry = Entry(
        WHOLE_GPU,
        limits.clients or 1,
        where="these GPUs",
        devices=tuple(device.uuid for device in devices),
        active_thread_percentage=limits.threads,
        memory_limit=limits.memory or (None if limits.clients else MemoryLimit("none")),
    )
    plan = make_plan(
        Config(mps=Sharing((entry,))),
        node.gpus,
        mig_strategy=_STRATEGY,
        standalone=True,
        driver_version=node.driver_version,
    )
    if len(plan.daemons) > 1:
        raise ConfigError(
            f"a daemon serves one MIG slice, and this process sees {name_devices(devices)}; name "
            f"one in {visible.VARIABLE}, as `nvidia-smi -L` lists it"
        )
    (spec,) = plan.daemons
    asks_memory = limits.memory and (limits.memory.mib or limits.memory.basis_points)
    shares = {share.uuid: share for offer in plan.offers for share in offer.devices}
    if limits.threads or limits.clients or asks_memory:
        for share in shares.values():
            require_limits(share)
    return spec, shares


def _obstacle(device: Device, supervisor_of: SupervisorOf) -> str:
    name = name_devices([device])
    if supervisor := supervisor_of(device.uuid):
        return (
            f"{name} is held by {supervisor}; use its daemon through "
            f"`mpsd exec`, or pick another GPU with {visible.VARIABLE}"
        )
    if (mode := device.gpu.compute_mode).shuts_out(taking_turns=False):
        return f"{name} is in compute mode {mode.name}; pick another GPU with {visible.VARIABLE}"
    return ""


def _is_in_step(device: Device, node: Node, environment: Mapping[str, str]) -> bool:
    """Without a device cgroup, a Slurm step can open other jobs' GPUs too.

    Slurm lists the step's by the node's numbers. Within a cgroup NVML counts from 0, and then
    sees no more than that list has.
    """
    given = environment.get(STEP_GPUS, "").split(",")
    unconfined = any(given) and len(given) < len(node.gpus)
    return not device.piece and (not unconfined or str(device.gpu.index) in given)


def _faults(node: Node) -> str:
    return "".join(f" ({fault})" for fault in node.faults[:1])
