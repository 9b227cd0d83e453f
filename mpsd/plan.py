"""A config and a node's GPUs to the control daemons that should run. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mpsd.config.model import SHARED_SUFFIX, WHOLE_GPU, Config, Entry, Sharing
from mpsd.config.plugin import MPS_WITH_MIXED
from mpsd.errors import ConfigError
from mpsd.gpu.model import Gpu
from mpsd.spec import DaemonSpec, GpuShare
from mpsd.text import count

MAX_GPUS_PER_DAEMON = 32
MAX_CLIENTS = 48
MAX_CLIENTS_BEFORE_VOLTA = 16
MAX_CLIENTS_ON_NEWER_DRIVERS = 60
NEWER_DRIVER = 590
VOLTA = 7
CUDA_CONTEXT_MIB = 517  # with all the threads


class MissingGpuError(ConfigError):
    """The config asks for a GPU that is not among those given."""


class Plan(NamedTuple):
    daemons: tuple[DaemonSpec, ...] = ()
    warnings: tuple[str, ...] = ()


class _Claim(NamedTuple):
    """An entry, and the GPUs that it shares."""

    entry: Entry
    gpus: tuple[Gpu, ...]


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

    `held` is the resource that has each GPU now, by UUID. A count of `devices` keeps those.
    An unknown `driver_version` counts as an old one.
    """
    strategy = mig_strategy or config.mig_strategy
    warnings = list(config.warnings)
    if not standalone:
        warnings += config.standalone_only
        warnings += _plugin_warnings(config, mig_strategy or config.flags.get("migStrategy"))
    if strategy == "mixed":
        warnings += _mig_warnings(config, gpus)
        gpus_to_share = [gpu for gpu in gpus if not gpu.mig_enabled]
    else:
        gpus_to_share = list(gpus)
    if config.mps is None:
        return Plan((), tuple(warnings))

    if not gpus:
        warnings.append("MPS is configured, but this node has no GPU; check `nvidia-smi -L`")
    if standalone:
        claims = _standalone_claims(config, config.mps, gpus_to_share, held or {}, warnings)
    else:
        claims = _plugin_claims(config.mps, gpus_to_share)
    daemons = []
    for resource, claim in sorted(claims.items(), key=lambda item: item[1].gpus[0].index):
        _check(claim, strategy, driver_version)
        daemons.append(_daemon(resource, claim, config.mps.multi_user))
        warnings += _limit_warnings(claim, daemons[-1])
    return Plan(tuple(daemons), tuple(warnings))


def _plugin_warnings(config: Config, strategy: str | None) -> Iterator[str]:
    """Where no `strategy` is stated, the plugin may have one in its environment."""
    if config.sharing is None:
        return
    if config.mps and strategy == "mixed":
        yield f"{config.mps.entries[0].where}: {MPS_WITH_MIXED}"
    winners = config.sharing.by_name()
    for entry in config.sharing.entries:
        winner = winners[entry.name]
        is_slice = entry.name.startswith("nvidia.com/mig-")
        if is_slice and config.mps:
            yield f"{entry.where}: has no effect: MPS cannot share MIG slices; remove the entry"
        elif is_slice and strategy in ("none", "single"):
            yield (
                f"{entry.where}: has no effect: the MIG strategy {strategy} offers only "
                f"{WHOLE_GPU}; name that, or use the strategy mixed"
            )
        elif not is_slice and entry.name != WHOLE_GPU:
            yield f"{entry.where}: has no effect: {_no_such_resource(entry)}"
        elif _terms(entry) != _terms(winner):
            yield _listed_twice(entry, winner)


def _mig_warnings(config: Config, gpus: Sequence[Gpu]) -> Iterator[str]:
    for gpu in gpus:
        if gpu.mig_enabled and not gpu.mig_devices:
            yield (
                f"{_name([gpu])} is in MIG mode and has no slices yet, so it offers nothing; "
                "create some, or turn MIG off"
            )
        elif gpu.mig_enabled and config.mps:
            yield f"{_name([gpu])} is in MIG mode, so MPS leaves it out"


def _terms(entry: Entry) -> tuple[object, ...]:
    return entry.replicas, entry.active_thread_percentage, entry.memory_limit


def _listed_twice(entry: Entry, winner: Entry) -> str:
    return (
        f"{entry.where}: has no effect: {entry.name} is listed again, and the entry with "
        f"{winner.replicas} replicas counts; keep one"
    )


def _no_such_resource(entry: Entry) -> str:
    fix = f"write `name: {WHOLE_GPU}`"
    if entry.name.endswith(SHARED_SUFFIX):
        fix += ", with `renameByDefault: true` for the suffix"
    return f"no whole GPU is called {entry.name}; {fix}"


def _plugin_claims(sharing: Sharing, gpus: Sequence[Gpu]) -> dict[str, _Claim]:
    entry = sharing.by_name().get(WHOLE_GPU)
    if entry is None:
        first = sharing.entries[0]
        raise ConfigError(f"{first.where}: MPS would serve nothing: {_no_such_resource(first)}")
    return {sharing.offered_as(WHOLE_GPU): _Claim(entry, tuple(gpus))} if gpus else {}


def _standalone_claims(
    config: Config,
    sharing: Sharing,
    gpus: Sequence[Gpu],
    held: Mapping[str, str],
    warnings: list[str],
) -> dict[str, _Claim]:
    if not gpus:
        return {}
    pools: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        pools.setdefault(_resource_of(gpu, config), []).append(gpu)
    claims: dict[str, _Claim] = {}
    owners: dict[int, str] = {}
    offered = f"this node has {', '.join(pools)}"

    def name_of(entry: Entry) -> str:
        return entry.rename or sharing.offered_as(entry.name)

    def turn(entry: Entry) -> int:
        """A count takes from what the lists leave, and one that needs more GPUs goes last."""
        if not isinstance(entry.devices, int):
            return 0
        return 1 if entry.devices <= list(held.values()).count(name_of(entry)) else 2

    for entry in sorted(sharing.entries, key=turn):
        resource = name_of(entry)
        if entry.name not in pools:
            warnings.append(f"{entry.where}: has no effect: it names {entry.name}, and {offered}")
            continue
        pool = pools[entry.name]
        free = [gpu for gpu in pool if owners.get(gpu.index, resource) == resource]
        free.sort(key=lambda gpu: (held.get(gpu.uuid) != resource, gpu.uuid in held))
        claim = _Claim(entry, _select(entry, pool, free))
        for gpu in claim.gpus:
            if owners.setdefault(gpu.index, resource) != resource:
                raise ConfigError(
                    f"{entry.where}: cannot give {_name([gpu])} to {resource}: "
                    f"{owners[gpu.index]} already has it; give each entry its own `devices`"
                )
        claims[resource] = _join(claims[resource], claim, warnings) if resource in claims else claim
    if not claims:
        raise MissingGpuError(
            f"{sharing.entries[0].where}: MPS would serve nothing: no entry names a GPU of this "
            f"node, and {offered}; correct `name`, or the patterns under resources.gpus"
        )
    return claims


def _resource_of(gpu: Gpu, config: Config) -> str:
    for pattern, name in config.patterns:  # `*` is the only wildcard
        if fnmatchcase(gpu.name, pattern.replace("[", "[[]").replace("?", "[?]")):
            return name
    return WHOLE_GPU


def _select(entry: Entry, pool: Sequence[Gpu], free: Sequence[Gpu]) -> tuple[Gpu, ...]:
    if entry.devices is None:
        return tuple(pool)
    if isinstance(entry.devices, int):
        if entry.devices > len(free):
            raise MissingGpuError(
                f"{entry.where}: devices asks for {count(entry.devices, 'GPU')}, and {entry.name} "
                f"has {len(free)} to give; lower the count"
            )
        return tuple(gpu for gpu in pool if gpu in free[: entry.devices])
    known = {key: gpu.index for gpu in pool for key in (str(gpu.index), _bare(gpu.uuid))}
    keys = [str(int(ref)) if ref.isdigit() else _bare(ref) for ref in entry.devices]
    unknown = [ref for ref, key in zip(entry.devices, keys, strict=True) if key not in known]
    if unknown or not keys:
        raise (MissingGpuError if unknown else ConfigError)(
            f"{entry.where}: devices lists {unknown[0] if unknown else 'nothing'}, but the whole "
            f"GPUs of {entry.name} are {', '.join(str(gpu.index) for gpu in pool)}; "
            "list some of those, by index or UUID"
        )
    chosen = {known[key] for key in keys}
    return tuple(gpu for gpu in pool if gpu.index in chosen)


def _bare(uuid: str) -> str:
    """A Jetson's UUID lacks the prefix."""
    return uuid.lower().removeprefix("gpu-")


def _join(first: _Claim, second: _Claim, warnings: list[str]) -> _Claim:
    """Two entries for one resource, which has one daemon and so one set of limits."""
    if _terms(first.entry) == _terms(second.entry):
        by_index = {gpu.index: gpu for gpu in first.gpus + second.gpus}
        return _Claim(first.entry, tuple(by_index[index] for index in sorted(by_index)))
    if first.gpus != second.gpus:
        raise ConfigError(
            f"{second.entry.where}: an earlier entry gives this resource other GPUs with other "
            "replicas or limits, and a resource has one set; give each entry its own `rename`"
        )
    loser, winner = sorted((first, second), key=lambda claim: claim.entry.replicas)
    warnings.append(_listed_twice(loser.entry, winner.entry))
    return winner


def _check(claim: _Claim, strategy: str, driver_version: str) -> None:
    entry, gpus = claim
    if partitioned := [gpu for gpu in gpus if gpu.mig_enabled]:
        raise ConfigError(
            f"{entry.where}: MPS cannot share {_name(partitioned)}: MIG mode is on, and the MIG "
            f"strategy is {strategy}; share by time-slicing, or turn MIG off with "
            f"`nvidia-smi -i {partitioned[0].index} -mig 0`"
        )
    oldest = min(gpus, key=lambda gpu: gpu.compute_major)
    if entry.replicas > (most := _most_clients(oldest, driver_version)):
        fix = f"set replicas to {most} or fewer, or share by time-slicing"
        if entry.replicas <= (later := _most_clients(oldest, str(NEWER_DRIVER))):
            fix += f"; {most + 1} to {later} replicas need driver {NEWER_DRIVER} or later"
        raise ConfigError(
            f"{entry.where}: {entry.replicas} replicas, but MPS takes at most {most} clients on "
            f"{_name([oldest])}; {fix}"
        )
    if 0 < len(old := [gpu for gpu in gpus if _before_volta(gpu)]) < len(gpus):
        newer = [gpu for gpu in gpus if gpu not in old]
        raise ConfigError(
            f"{entry.where}: one daemon cannot serve {_name(old)}, from before Volta, beside "
            f"{_name(newer)}: its server would drop the older; give each kind an entry with "
            "`devices` and `rename`, under --standalone, or share by time-slicing"
        )
    if len(gpus) > MAX_GPUS_PER_DAEMON:
        raise ConfigError(
            f"{entry.where}: {len(gpus)} GPUs, but one daemon takes at most {MAX_GPUS_PER_DAEMON}; "
            "split them over several entries with `devices`, `rename` and --standalone"
        )


def _before_volta(gpu: Gpu) -> bool:
    return 0 < gpu.compute_major < VOLTA  # 0 is unknown


def _most_clients(gpu: Gpu, driver_version: str) -> int:
    if gpu.compute_major < VOLTA:
        return MAX_CLIENTS_BEFORE_VOLTA
    branch = driver_version.partition(".")[0]
    is_newer = branch.isdecimal() and int(branch) >= NEWER_DRIVER
    return MAX_CLIENTS_ON_NEWER_DRIVERS if is_newer else MAX_CLIENTS


def _context_mib(thread_percentage: int) -> int:
    """A line through what an H200 took: 59 MiB at 2 %, 79 at 12, 270 at 50 and 517 at 100."""
    return max(59, CUDA_CONTEXT_MIB - 5 * (100 - thread_percentage))


def _daemon(resource: str, claim: _Claim, multi_user: bool) -> DaemonSpec:
    entry, gpus = claim
    return DaemonSpec(
        resource,
        entry.replicas,
        entry.active_thread_percentage or 100 // entry.replicas,
        tuple(GpuShare(gpu.index, gpu.uuid, _memory_limit_mib(entry, gpu)) for gpu in gpus),
        multi_user,
        limits_enforced=not any(map(_before_volta, gpus)),
    )


def _memory_limit_mib(entry: Entry, gpu: Gpu) -> int | None:
    limit, total = entry.memory_limit, gpu.memory_mib
    if not total:
        return limit.mib if limit else None
    if limit is None:
        return max(total // entry.replicas, 1)
    if limit.basis_points:
        return max(total * limit.basis_points // 10_000, 1)
    return limit.mib and min(limit.mib, total)


def _limit_warnings(claim: _Claim, daemon: DaemonSpec) -> Iterator[str]:
    entry, gpus = claim
    if not daemon.limits_enforced:
        if daemon.multi_user:
            yield f"{entry.where}: multiUser needs Volta or later, unlike {_name(gpus)}; remove it"
        yield (
            f"{entry.where}: MPS has no thread or memory limits before Volta, so a client may take "
            f"all of {_name(gpus)}; cap its memory in the program itself"
        )
        return
    limit = entry.memory_limit
    needs_total = limit is None or limit.basis_points
    if needs_total and (silent := [gpu for gpu in gpus if not gpu.memory_mib]):
        yield (
            f"{entry.where}: no memory limit on {_name(silent)}, whose memory the driver cannot "
            "report; for one, set pinnedDeviceMemoryLimit to a size"
        )
    if limit and (small := [gpu for gpu in gpus if 0 < (gpu.memory_mib or 0) < (limit.mib or 0)]):
        yield (
            f"{entry.where}: pinnedDeviceMemoryLimit {limit.text} is more than the memory of "
            f"{_name(small)}, so a client may take all of it; lower it, or write none"
        )
    context_mib = _context_mib(daemon.active_thread_percentage)
    shares = [share.memory_limit_mib or context_mib for share in daemon.gpus]
    if (least := min(shares)) < context_mib:
        tight = [gpu for gpu, mib in zip(gpus, shares, strict=True) if mib == least]
        yield (
            f"{entry.where}: a share of {least} MiB on {_name(tight)} may be too small to hold a "
            f"CUDA context (about {context_mib} MiB at {daemon.active_thread_percentage} % of "
            "threads); raise pinnedDeviceMemoryLimit, or lower activeThreadPercentage"
        )


def _name(gpus: Sequence[Gpu]) -> str:
    """As in "GPU 0 (Tesla T4)" and "GPUs 0, 1 (Tesla T4)"."""
    indices = ", ".join(str(gpu.index) for gpu in gpus)
    models = ", ".join(dict.fromkeys(gpu.name for gpu in gpus))
    return f"{'GPU' if len(gpus) == 1 else 'GPUs'} {indices} ({models})"
