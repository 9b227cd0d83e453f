"""The limits of a share under MPS: their values, what MPS cannot do, and what will disappoint."""

import re
from collections.abc import Iterable, Iterator, Sequence

from mpsd.config.model import Entry
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu, driver_branch
from mpsd.nvidia import mig_off_command
from mpsd.plan.devices import Device, name_devices, name_gpus
from mpsd.plan.model import EntryClaim
from mpsd.spec import ALL_THREADS, Priority, Share

MAX_GPUS_PER_DAEMON = 32
MAX_CLIENTS = 48
MAX_CLIENTS_BEFORE_VOLTA = 16
MAX_CLIENTS_ON_NEWER_DRIVERS = 60
NEWER_DRIVER = 590
MULTI_USER_DRIVER = 555
VOLTA = 7
CUDA_CONTEXT_MIB = 517  # with all the threads
_TOLERABLE_IDLE_PERCENTAGE = 20


def equal_share(total: int, replicas: int) -> int:
    """Of threads or memory: what a replica gets where no limit is stated."""
    return max(total // replicas, 1)


def thread_percentage(entry: Entry, tier: Entry) -> int:
    return tier.active_thread_percentage or equal_share(ALL_THREADS, entry.replicas)


def memory_limit_mib(entry: Entry, tier: Entry, device: Device) -> int | None:
    limit, total = tier.memory_limit, device.memory_mib
    if not total:
        return limit.mib if limit else None
    if limit is None:
        return equal_share(total, entry.replicas)
    if limit.basis_points:
        return part_of(total, limit.basis_points)
    return limit.mib and min(limit.mib, total)


def part_of(total_mib: int, basis_points: int) -> int:
    return max(total_mib * basis_points // 10_000, 1)


def thread_overcommit(tiers: Sequence[Share]) -> float:
    """What the replicas of all of a device's tiers may take together, in devices."""
    return (
        sum(tier.replicas * (tier.active_thread_percentage or ALL_THREADS) for tier in tiers)
        / ALL_THREADS
    )


def memory_overcommit(tiers: Sequence[Share], total_mib: int | None) -> float | None:
    if not total_mib and any(tier.memory_limit_mib for tier in tiers):
        return None
    total = total_mib or 1
    return round(sum(t.replicas * (t.memory_limit_mib or total) for t in tiers) / total, 2)


def before_volta(device: Device) -> bool:
    return _is_old(device.gpu)


def _is_old(gpu: Gpu) -> bool:
    return 0 < gpu.compute_major < VOLTA  # 0 is unknown


def has_multi_user(gpu: Gpu, driver_version: str) -> bool:
    return not _is_old(gpu) and _driver_has_multi_user(driver_version)


def _driver_has_multi_user(version: str) -> bool:
    return driver_branch(version) >= MULTI_USER_DRIVER


def refuse_mig_mode(entry: Entry, whole: Sequence[Gpu], strategy: str) -> None:
    if partitioned := [gpu for gpu in whole if gpu.mig_enabled]:
        needs = "--standalone" + (" and the strategy mixed" if strategy == "none" else "")
        raise ConfigError(
            f"{entry.where}: MPS cannot share {name_gpus(partitioned)}: MIG mode is on, and the "
            f"MIG strategy is {strategy}; share by time-slicing, or turn MIG off with "
            f"`{mig_off_command(partitioned[0].uuid)}`; its slices need {needs}"
        )


def check(claim: EntryClaim, driver_version: str) -> None:
    entry, together = claim.entry, claim.together
    least = min(claim.devices, key=lambda device: most_clients(device, driver_version))
    if entry.replicas > most_clients(least, driver_version):
        asked, fix = f"{entry.replicas} replicas", "set replicas to {} or fewer"
        if entry.tiers:
            asked, fix = f"its tiers have {asked}", "give them {} or fewer in all"
        fix += ", or share by time-slicing"
        refusal = too_many(entry.replicas, "replicas", least, driver_version, fix)
        raise ConfigError(f"{entry.where}: {asked}, but {refusal}")
    if apart := why_not_together(together):
        raise ConfigError(
            f"{entry.where}: {apart}; set `daemonPerGpu: true` with --standalone, or share by "
            "time-slicing"
        )
    if len(together) > MAX_GPUS_PER_DAEMON:
        raise ConfigError(
            f"{entry.where}: {len(together)} GPUs, but one daemon takes at most "
            f"{MAX_GPUS_PER_DAEMON}; set `daemonPerGpu: true` with --standalone"
        )


def why_not_together(devices: Sequence[Device]) -> str:
    old = list(filter(before_volta, devices))
    if not old or not (newer := [device for device in devices if device not in old]):
        return ""
    return (
        f"one daemon cannot serve {name_devices(old)}, from before Volta, beside "
        f"{name_devices(newer)}: its server would drop the older"
    )


def too_many(number: int, noun: str, device: Device, driver_version: str, fix: str) -> str:
    """`fix` has a place for the most that would do."""
    most = most_clients(device, driver_version)
    text = f"MPS takes at most {most} clients on {name_devices([device])}; {fix.format(most)}"
    if number <= (later := most_clients(device, str(NEWER_DRIVER))):
        text += f"; {most + 1} to {later} {noun} need driver {NEWER_DRIVER} or later"
    return text


def most_clients(device: Device, driver_version: str) -> int:
    gpu, piece = device.gpu, device.piece
    if before_volta(device):
        return MAX_CLIENTS_BEFORE_VOLTA
    is_newer = driver_branch(driver_version) >= NEWER_DRIVER
    most = MAX_CLIENTS_ON_NEWER_DRIVERS if is_newer else MAX_CLIENTS
    if piece is None:
        return most
    # The A30 and the RTX PROs (12.x) are cut in 4 or 2, memory and compute alike; the rest in 7.
    whole = 7
    if (gpu.compute_major == 12 or re.search(r"\bA30", gpu.name)) and gpu.memory_mib:
        whole = round(piece.gpu_slices * gpu.memory_mib / piece.memory_mib)
    return min(most, most * piece.compute_slices // whole)


def warnings(claim: EntryClaim, driver_version: str) -> Iterator[str]:
    entry, section = claim.entry, claim.section
    if section.fail_requests_greater_than_one is False:
        yield (
            f"{section.fail_requests_where}: a container may ask for several replicas, but a "
            "process with two replicas still gets one share; remove the key, and for a larger "
            "share raise the limits or use `tiers`"
        )
    is_known = driver_branch(driver_version)
    if section.multi_user and is_known and not _driver_has_multi_user(driver_version):
        yield (
            f"{entry.where}: multiUser needs driver {MULTI_USER_DRIVER} or later, and this is "
            f"{driver_version}; upgrade the driver, or remove it"
        )
    if old := list(filter(before_volta, claim.devices)):
        if section.multi_user:
            yield (
                f"{entry.where}: multiUser needs Volta or later, unlike {name_devices(old)}; "
                "remove it"
            )
        yield (
            f"{entry.where}: MPS has no thread or memory limits before Volta, so a client may take "
            f"all of {name_devices(old)}; cap its memory in the program itself"
        )
    if limited := [device for device in claim.devices if device not in old]:
        for tier in claim.tiers:
            yield from _memory_warnings(entry, tier, limited)
        each = equal_share(ALL_THREADS, entry.replicas)
        idle = ALL_THREADS - each * entry.replicas
        stated = any(tier.active_thread_percentage for tier in claim.tiers)
        if idle > _TOLERABLE_IDLE_PERCENTAGE and not stated:
            yield (
                f"{entry.where}: {entry.replicas} replicas get {each} % of threads each, which may "
                f"leave {idle} % of the GPU unused; set `activeThreadPercentage: {each + 1}`"
            )


def _memory_warnings(entry: Entry, tier: Entry, devices: Sequence[Device]) -> Iterator[str]:
    limit = tier.memory_limit
    needs_total = limit is None or limit.basis_points
    if needs_total and (silent := [device for device in devices if not device.memory_mib]):
        yield (
            f"{tier.where}: no memory limit on {name_devices(silent)}, whose memory the driver "
            "cannot report; for one, set pinnedDeviceMemoryLimit to a size"
        )
    if limit and (small := [d for d in devices if 0 < (d.memory_mib or 0) < (limit.mib or 0)]):
        yield (
            f"{tier.where}: pinnedDeviceMemoryLimit {limit.text} is more than the memory of "
            f"{name_devices(small)}, so a client may take all of it; lower it, or write none"
        )
    threads = thread_percentage(entry, tier)
    # A line through what an H200 took: 59 MiB at 2 %, 79 at 12, 270 at 50 and 517 at 100.
    context_mib = max(59, CUDA_CONTEXT_MIB - 5 * (ALL_THREADS - threads))
    shares = [memory_limit_mib(entry, tier, device) or context_mib for device in devices]
    if (least := min(shares)) < context_mib:
        tight = [device for device, mib in zip(devices, shares, strict=True) if mib == least]
        yield (
            f"{tier.where}: a share of {least} MiB on {name_devices(tight)} may be too small to "
            f"hold a CUDA context (about {context_mib} MiB at {threads} % of threads); raise "
            "pinnedDeviceMemoryLimit, or lower activeThreadPercentage"
        )


def loosest(of_tiers: Iterable[int | None]) -> int | None:
    """A daemon has the most that any tier gets, since a client's variables can only lower it."""
    each = list(of_tiers)
    return None if None in each else max(filter(None, each), default=None)


def highest(of_tiers: Iterable[Priority | None]) -> Priority:
    return Priority.LOW if set(of_tiers) == {Priority.LOW} else Priority.NORMAL
