"""A plan and a node's GPUs to Kubernetes labels, as gpu-feature-discovery names them. Pure."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mpsd.config.model import SHARED_SUFFIX, WHOLE_GPU, Config
from mpsd.gpu.model import Gpu, MigDevice
from mpsd.plan import Plan
from mpsd.spec import DaemonSpec

MPS_READY = "nvidia.com/mps.ready"

_MAX_LENGTH = 63  # of a value, and of a key after its slash
_FAMILIES = {  # by the compute capability where each begins
    (1, 0): "tesla",
    (2, 0): "fermi",
    (3, 0): "kepler",
    (5, 0): "maxwell",
    (6, 0): "pascal",
    (7, 0): "volta",
    (7, 5): "turing",
    (8, 0): "ampere",
    (8, 9): "ada-lovelace",
    (9, 0): "hopper",
    (10, 0): "blackwell",
    (12, 0): "blackwell",
    (13, 0): "rubin",
}

_Facts = dict[str, object]  # one resource's labels, by what follows its name


class Labels(NamedTuple):
    standard: Mapping[str, str] = {}  # those that gpu-feature-discovery writes too
    added: Mapping[str, str] = {}
    warnings: tuple[str, ...] = ()  # beyond the plan's

    def text(self, *, added_only: bool = False) -> str:
        """Sorted `key=value` lines: a feature file for Node Feature Discovery."""
        chosen = self.added if added_only else {**self.standard, **self.added}
        return "".join(f"{key}={value}\n" for key, value in sorted(chosen.items()))


class _Share(NamedTuple):
    strategy: str = "none"
    replicas: int = 1
    renamed: bool = False


def make_labels(
    config: Config, gpus: Sequence[Gpu], plan: Plan, *, mig_strategy: str | None = None
) -> Labels:
    """`plan` is `make_plan`'s for the same config, GPUs and strategy."""
    if not gpus:
        return Labels(warnings=("this node has no GPU, so it gets no labels",))
    strategy = mig_strategy or config.mig_strategy
    warnings = []
    daemons = _daemons_by_label(config, plan)
    resources = dict(_whole_gpus(config, gpus, daemons))
    partitioned = [gpu for gpu in gpus if gpu.mig_enabled]
    if strategy == "mixed":
        for profile in sorted({piece.profile for gpu in gpus for piece in gpu.mig_devices}):
            name = f"nvidia.com/mig-{_profile_word(profile)}"
            resources[name] = _slices(gpus, profile, _time_sliced(config, name))
    elif strategy == "single" and partitioned:
        if fault := single_fault(gpus):
            warnings.append(
                "the MIG strategy single needs every GPU cut into the same slices, but "
                f"{fault}; the node is labelled MIG-INVALID until that is so, or the strategy mixed"
            )
            product = _product(_commonest(partitioned)[0].name, "MIG", "INVALID")
            facts: _Facts = {"product": product, "sharing-strategy": ""}
            resources[WHOLE_GPU] |= facts | dict.fromkeys(("count", "replicas", "memory"), 0)
        else:
            profile = gpus[0].mig_devices[0].profile
            resources[WHOLE_GPU] |= _slices(gpus, profile, _time_sliced(config, WHOLE_GPU))

    # A resource may itself be called mps, mig or time-slicing.
    resources.setdefault("nvidia.com/mps", {})["capable"] = bool(plan.daemons)
    resources.setdefault("nvidia.com/mig", {})["capable"] = any(gpu.mig_capable for gpu in gpus)
    if strategy != "none":
        resources["nvidia.com/mig"]["strategy"] = strategy
    added: dict[str, _Facts] = {name: _replica_memory(daemon) for name, daemon in daemons.items()}
    time_sliced = config.sharing_strategy == "time-slicing"
    added.setdefault("nvidia.com/time-slicing", {})["capable"] = time_sliced
    return Labels(_flatten(resources, warnings), _flatten(added, warnings), tuple(warnings))


def _daemons_by_label(config: Config, plan: Plan) -> dict[str, DaemonSpec]:
    """Labels go by a resource's name without the suffix of `renameByDefault`."""
    daemons = {daemon.resource: daemon for daemon in plan.daemons}
    for resource in list(daemons):
        name = resource.removesuffix(SHARED_SUFFIX)
        if config.mps and config.mps.rename_by_default and name not in daemons:
            daemons[name] = daemons.pop(resource)
    return daemons


def _whole_gpus(
    config: Config, gpus: Sequence[Gpu], daemons: Mapping[str, DaemonSpec]
) -> Iterator[tuple[str, _Facts]]:
    for name, daemon in daemons.items():
        renamed = config.mps is not None and daemon.resource not in config.mps.by_name()
        members = [gpu for gpu in gpus if gpu.uuid in daemon.uuids]
        yield name, _whole(members, _Share("mps", daemon.replicas, renamed))
    served = {uuid for daemon in daemons.values() for uuid in daemon.uuids}
    rest = [gpu for gpu in gpus if gpu.uuid not in served]
    if rest and WHOLE_GPU not in daemons:
        # A model that has a whole GPU goes before those that are all in MIG mode.
        models = {gpu.name for gpu in rest if not gpu.mig_enabled}
        share = _time_sliced(config, WHOLE_GPU) if models else _Share(replicas=0)
        yield WHOLE_GPU, _whole([gpu for gpu in rest if gpu.name in models] or rest, share)


def _time_sliced(config: Config, name: str) -> _Share:
    sharing = None if config.mps else config.time_slicing
    if sharing is None or (entry := sharing.by_name().get(name)) is None:
        return _Share()
    return _Share("time-slicing", entry.replicas, sharing.rename_by_default)


def _commonest(gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs of the one model that labels describe, whatever order the driver gives."""
    counts = Counter(gpu.name for gpu in gpus)
    name = min(counts, key=lambda model: (-counts[model], model))
    return sorted((gpu for gpu in gpus if gpu.name == name), key=lambda gpu: gpu.memory_mib or 0)


def _whole(gpus: Sequence[Gpu], share: _Share) -> _Facts:
    alike = _commonest(gpus)
    gpu = alike[0]
    facts = _basics(len(alike), share, gpu.name)
    if gpu.memory_mib:
        facts["memory"] = gpu.memory_mib
    if major := gpu.compute_major:
        starts = [s for s in _FAMILIES if (major, 0) <= s <= (major, gpu.compute_minor)]
        facts["family"] = _FAMILIES[starts[-1]] if starts else "undefined"
        facts |= {"compute.major": major, "compute.minor": gpu.compute_minor}
    return facts


def _slices(gpus: Sequence[Gpu], profile: str, share: _Share) -> _Facts:
    def pieces(gpu: Gpu) -> list[MigDevice]:
        return [piece for piece in gpu.mig_devices if piece.profile == profile]

    parent = _commonest([gpu for gpu in gpus if pieces(gpu)])[0]
    piece = pieces(parent)[0]
    count = sum(len(pieces(gpu)) for gpu in gpus)
    return _basics(count, share, parent.name, "MIG", _profile_word(profile)) | {
        "memory": piece.memory_mib,
        "multiprocessors": piece.multiprocessors,
        "slices.gi": piece.gpu_slices,
        "slices.ci": piece.compute_slices,
        "engines.copy": piece.copy_engines,
        "engines.decoder": piece.decoders,
        "engines.encoder": piece.encoders,
        "engines.jpeg": piece.jpeg_engines,
        "engines.ofa": piece.ofa_engines,
    }


def single_fault(gpus: Sequence[Gpu]) -> str | None:
    """Why these GPUs do not suit the MIG strategy single."""
    for gpu in gpus:
        if not gpu.mig_devices:
            return f"GPU {gpu.index} {'has no slices' if gpu.mig_enabled else 'is not in MIG mode'}"
    profiles = sorted({piece.profile for gpu in gpus for piece in gpu.mig_devices})
    return f"the node has {' and '.join(profiles)}" if len(profiles) > 1 else None


def _basics(count: int, share: _Share, model: str, *suffixes: str) -> _Facts:
    shared = ("SHARED",) if share.replicas > 1 and not share.renamed else ()
    return {
        "product": _product(model, *suffixes, *shared),
        "count": count,
        "replicas": share.replicas,
        "sharing-strategy": share.strategy,
    }


def _product(model: str, *suffixes: str) -> str:
    """A valid label value. A long name is cut, and its suffixes stay."""
    words = re.sub(r"[^A-Za-z0-9_. -]", "", model).split()
    tail = "".join(f"-{suffix}" for suffix in suffixes)
    head = "-".join(words).lstrip("-_.")[: _MAX_LENGTH - len(tail)].rstrip("-_.")
    return (head or "unknown") + tail


def _profile_word(profile: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]", "", profile.replace("+", "."))


def _replica_memory(daemon: DaemonSpec) -> _Facts:
    """The least that a replica gets on any of the GPUs, if any has a limit."""
    limits = [gpu.memory_limit_mib for gpu in daemon.gpus if gpu.memory_limit_mib]
    return {"replica-memory": min(limits)} if limits and daemon.limits_enforced else {}


def _flatten(resources: Mapping[str, _Facts], warnings: list[str]) -> dict[str, str]:
    labels = {}
    for name, facts in resources.items():
        for suffix, value in facts.items():
            key = f"{name}.{suffix}"
            if len(key.partition("/")[2]) > _MAX_LENGTH:
                warnings.append(f"{key} is too long for a label; shorten the resource's name")
            else:
                labels[key] = str(value).lower() if isinstance(value, bool) else str(value)
    return labels
