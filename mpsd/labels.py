"""A plan and a node's GPUs to Kubernetes labels, as gpu-feature-discovery names them. Pure."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mpsd.config.model import WHOLE_GPU, Config
from mpsd.gpu.model import Gpu, MigDevice
from mpsd.plan import Plan
from mpsd.plan.devices import profile_word
from mpsd.plan.single import single_advice, single_fault, why_mig_invalid
from mpsd.spec import Offer, OfferKind, full_name

__all__ = ["MPS_READY", "Labels", "make_labels", "single_fault"]

MPS_READY = full_name("mps.ready")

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


class _Replication(NamedTuple):
    strategy: str = "none"
    replicas: int = 1
    renamed: bool = False


def make_labels(
    config: Config,
    gpus: Sequence[Gpu],
    plan: Plan,
    *,
    mig_strategy: str | None = None,
    standalone: bool = False,
) -> Labels:
    """`plan` is `make_plan`'s for the same config, GPUs and flags."""
    if not gpus:
        return Labels(warnings=("this node has no GPU, so it gets no labels",))
    strategy = config.effective_mig_strategy(mig_strategy)
    warnings = []
    offers = _offers_by_label(config, plan.offers)
    resources = {name: _offered(config, name, offer, gpus) for name, offer in offers.items()}
    # GPUs in MIG mode are described as nvidia.com/gpu too, where no whole one is.
    whole = {share.uuid for offer in plan.offers for share in offer.devices}
    rest = [gpu for gpu in gpus if gpu.mig_enabled or gpu.uuid not in whole]
    if rest and not (WHOLE_GPU in offers and _members(offers[WHOLE_GPU], gpus)):
        resources[WHOLE_GPU] = _in_mig_mode(rest) | resources.get(WHOLE_GPU, {})
    if not standalone and (fault := why_mig_invalid(gpus, strategy)):
        partitioned = [gpu for gpu in gpus if gpu.mig_enabled]
        warnings.append(f"the node is labelled MIG-INVALID, as {single_advice(fault)}")
        product = _product(_commonest(partitioned)[0].name, "MIG", "INVALID")
        facts: _Facts = {"product": product, "sharing-strategy": ""}
        resources[WHOLE_GPU] |= facts | dict.fromkeys(("count", "replicas", "memory"), 0)

    # A resource may itself be called mps, mig or time-slicing.
    resources.setdefault(full_name("mps"), {})["capable"] = bool(plan.daemons)
    resources.setdefault(full_name("mig"), {})["capable"] = any(gpu.mig_capable for gpu in gpus)
    if strategy != "none":
        resources[full_name("mig")]["strategy"] = strategy
    added = {name: _replica_memory(offer) for name, offer in offers.items()}
    time_sliced = config.sharing_strategy == "time-slicing" or any(
        offer.kind is OfferKind.TIME_SLICING for offer in plan.offers
    )
    added.setdefault(full_name("time-slicing"), {})["capable"] = time_sliced
    return Labels(_flatten(resources, warnings), _flatten(added, warnings), tuple(warnings))


def _offers_by_label(config: Config, offers: Sequence[Offer]) -> dict[str, Offer]:
    """Labels go by a resource's name without the suffix of `renameByDefault`.

    Shares then take that name from any whole devices that have it.
    """
    labelled = {offer.resource: offer for offer in offers}
    for offer in offers:
        section = config.section(offer.kind)
        for name in section.by_name() if section else ():
            is_free = name not in labelled or labelled[name].kind is OfferKind.WHOLE
            if section and section.offered_as(name) == offer.resource and is_free:
                labelled[name] = labelled.pop(offer.resource)
    return labelled


def _members(offer: Offer, gpus: Sequence[Gpu]) -> list[Gpu]:
    uuids = {share.uuid for share in offer.devices}
    return [gpu for gpu in gpus if gpu.uuid in uuids and not gpu.mig_enabled]


def _offered(config: Config, name: str, offer: Offer, gpus: Sequence[Gpu]) -> _Facts:
    share = _Replication()
    if section := config.section(offer.kind):
        renamed = offer.resource not in section.by_name()
        share = _Replication(offer.kind.value, offer.devices[0].replicas, renamed)
    if members := _members(offer, gpus):
        if name == WHOLE_GPU and offer.kind is not OfferKind.MPS:  # as gpu-feature-discovery counts
            models = {gpu.name for gpu in members}
            members += [gpu for gpu in gpus if gpu.mig_enabled and gpu.name in models]
        return _whole(members, share)
    uuids = {share.uuid for share in offer.devices}
    pieces = [(gpu, piece) for gpu in gpus for piece in gpu.mig_devices if piece.uuid in uuids]
    return _slices(pieces, share) if pieces else {}


def _in_mig_mode(gpus: Sequence[Gpu]) -> _Facts:
    """A model that has a whole GPU goes before those that are all in MIG mode."""
    models = {gpu.name for gpu in gpus if not gpu.mig_enabled}
    share = _Replication(replicas=1 if models else 0)
    return _whole([gpu for gpu in gpus if gpu.name in models] or gpus, share)


def _commonest(gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs of the one model that labels describe, whatever order the driver gives."""
    counts = Counter(gpu.name for gpu in gpus)
    name = min(counts, key=lambda model: (-counts[model], model))
    return sorted((gpu for gpu in gpus if gpu.name == name), key=lambda gpu: gpu.memory_mib or 0)


def _whole(gpus: Sequence[Gpu], share: _Replication) -> _Facts:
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


def _slices(pieces: Sequence[tuple[Gpu, MigDevice]], share: _Replication) -> _Facts:
    """Of several profiles, the commonest."""
    counts = Counter(piece.profile for _, piece in pieces)
    profile = min(counts, key=lambda each: (-counts[each], each))
    alike = {gpu.uuid: (gpu, piece) for gpu, piece in reversed(pieces) if piece.profile == profile}
    parent, piece = alike[_commonest([gpu for gpu, _ in reversed(alike.values())])[0].uuid]
    return _basics(counts[profile], share, parent.name, "MIG", profile_word(profile)) | {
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


def _basics(count: int, share: _Replication, model: str, *suffixes: str) -> _Facts:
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


def _replica_memory(offer: Offer) -> _Facts:
    """The least that a replica gets on any of the devices, if any has a limit."""
    limits = [share.memory_limit_mib for share in offer.devices if share.memory_limit_mib]
    return {"replica-memory": min(limits)} if limits else {}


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
