"""The device plugin's own config, read as k8s-device-plugin v0.20.0 reads it.

The plugin decodes in two ways. Most sections are Go structs, whose keys match in any letter case.
The sharing sections and the items of lists are decoded by hand: there a key in another case is
unknown, and so is ignored if it is optional and missed if it is required.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from mpsd.config import hints, values
from mpsd.config.model import Config, Entry, Pattern, Sharing, default_name
from mpsd.config.tree import MAX_INTEGER, Field
from mpsd.nvidia import MIG_STRATEGIES
from mpsd.spec import ALL_THREADS, MIN_REPLICAS, MIN_THREADS, Priority

ID_STRATEGIES = ("uuid", "index")
LIST_STRATEGIES = ("envvar", "volume-mounts", "cdi-annotations", "cdi-cri")
MPS_WITH_MIXED = (
    "the device plugin exits on MPS with the MIG strategy mixed; use none or single, "
    "share by time-slicing, or pass --standalone"
)
OWN_PLUGIN = "with `mpsd device-plugin` in place of the stock plugin"

Reader = Callable[[Field], Any]


def list_strategy(field: Field, choices: Collection[str] = LIST_STRATEGIES) -> str | list[str]:
    if isinstance(field.value, list):
        return [item.as_choice(choices) for item in field.as_list()]
    return field.as_choice(choices)


def _one_of(*choices: str) -> Reader:
    return lambda field: field.as_choice(choices)


def mps_root(field: Field) -> str:
    path = field.as_text()
    if not path.isprintable():
        field.expected("a path without control characters")
    if path and not path.startswith("/"):
        field.warn(hints.in_text(path) or "pods cannot mount a relative path; start it with /")
    return path


def _channels(field: Field) -> list[int]:
    what = "[] or [0], the only lists that the device plugin takes"
    channels = [item.as_int(0, 0, values.quotes_refused, what) for item in field.as_list()]
    if len(channels) > 1:
        field.expected(what)
    return channels


# Settings that mpsd checks and passes on, by section.
_SETTINGS: dict[str, dict[str, Reader]] = {
    "flags": {
        "migStrategy": _one_of(*MIG_STRATEGIES),
        "failOnInitError": values.boolean,
        "mpsRoot": mps_root,
        "nvidiaDriverRoot": Field.as_text,
        "nvidiaDevRoot": Field.as_text,
        "gdrcopyEnabled": values.boolean,
        "gdsEnabled": values.boolean,
        "mofedEnabled": values.boolean,
        "useNodeFeatureAPI": values.boolean,
        "deviceDiscoveryStrategy": _one_of("auto", "nvml", "tegra"),
        "plugin": lambda field: _settings(field, "flags.plugin"),
        "gfd": lambda field: _settings(field, "flags.gfd"),
    },
    "flags.plugin": {
        "passDeviceSpecs": values.boolean,
        "deviceListStrategy": list_strategy,
        "deviceIDStrategy": _one_of(*ID_STRATEGIES),
        "cdiAnnotationPrefix": Field.as_text,
        "nvidiaCTKPath": Field.as_text,
        "containerDriverRoot": Field.as_text,
        "sharedDevicesAllocationPolicy": _one_of("distributed", "packed"),
    },
    "flags.gfd": {
        "oneshot": values.boolean,
        "noTimestamp": values.boolean,
        "sleepInterval": values.duration,
        "outputFile": Field.as_text,
        "machineTypeFile": Field.as_text,
    },
    "imex": {"channelIDs": _channels, "required": values.boolean},
}
_SHARING = ("renameByDefault", "failRequestsGreaterThanOne", "resources")
_ENTRY = ("name", "replicas", "rename", "devices")
_LIMITS = ("activeThreadPercentage", "pinnedDeviceMemoryLimit", "priority")
_ON_OVER_LIMIT = ("report", "evict")
_TIER = ("rename", "replicas", *_LIMITS)

LAYOUT: Mapping[str, Collection[str]] = {
    "": ("version", "flags", "resources", "sharing", "imex"),
    **_SETTINGS,
    "sharing": ("timeSlicing", "mps"),
    "sharing.timeSlicing": _SHARING,
    "sharing.timeSlicing.resources[]": _ENTRY,
    "sharing.mps": (*_SHARING, "multiUser", "daemonPerGpu", "onOverLimit"),
    "sharing.mps.resources[]": (*_ENTRY, *_LIMITS, "tiers"),
    "sharing.mps.resources[].tiers[]": _TIER,
    "resources": ("gpus", "mig"),
    "resources.gpus[]": ("pattern", "name"),
    "resources.mig[]": ("pattern", "name"),
}


def read(document: Field) -> Config:
    if document.value is not None and not isinstance(document.value, dict):
        document.expected("a config such as `version: v1`")
    top = _struct(document, "")
    if "version" in top and top["version"].value not in (None, ""):
        top["version"].as_choice(["v1"])
    flags = _settings(top["flags"], "flags") if "flags" in top else {}
    imex = _settings(top["imex"], "imex") if "imex" in top else {}
    patterns = _patterns(top["resources"]) if "resources" in top else ()
    sections = _struct(top["sharing"], "sharing") if "sharing" in top else {}
    mps = _sharing(sections["mps"], "mps") if "mps" in sections else None
    sliced = sections.get("timeSlicing")
    config = Config(flags, imex, patterns, mps, sliced and _sharing(sliced, "timeSlicing", mps))
    document.notes.plugin_refusals += refusal_of_mixed(config, None)  # the planner warns of it
    return config


def stated_root(document: Field) -> str | None:
    """`flags.mpsRoot` alone, whatever is wrong with the rest."""
    flags = _struct(document, "").get("flags")
    root = flags and _struct(flags, "flags").get("mpsRoot")
    return (mps_root(root) or None) if root and root.value is not None else None


def refusal_of_mixed(config: Config, mig_strategy: str | None) -> list[str]:
    """The plugin's, if any. `mig_strategy` is its flag, which beats the file."""
    if config.mps and config.effective_mig_strategy(mig_strategy) == "mixed":
        return [f"{config.mps.entries[0].where}: {MPS_WITH_MIXED}"]
    return []


def refusals(config: Config, mig_strategy: str | None) -> list[str]:
    """Why a plugin with this flag would exit on the file."""
    unflagged = refusal_of_mixed(config, None)
    others = [refusal for refusal in config.plugin_refusals if refusal not in unflagged]
    return others + refusal_of_mixed(config, mig_strategy)


def _struct(section: Field, name: str) -> dict[str, Field]:
    """The known keys of a section that the plugin matches in any letter case."""
    spelling = {key.casefold(): key for key in LAYOUT[name]}
    found: dict[str, Field] = {}
    known = {}
    for written, field in section.as_mapping().items():
        if written.casefold() in spelling:
            known[written] = field
        else:
            _unknown(field, written, name)
    # The plugin goes through JSON with sorted keys, and decodes each spelling over the last.
    for written, field in sorted(known.items()):
        key = spelling[written.casefold()]
        if earlier := found.get(key):
            earlier.warn(f"line {field.node.line} sets it too, in another letter case; keep one")
            if isinstance(earlier.node.value, dict) and isinstance(field.node.value, dict):
                both = earlier.node.value | field.node.value
                found[key] = field._replace(node=field.node._replace(value=both))
                continue
        found[key] = field
    return found


def _exact(section: Field, name: str, required: Mapping[str, str]) -> dict[str, Field]:
    """The known keys of a section that the plugin matches exactly. `required` has examples."""
    fields = section.as_mapping()
    for key, example in required.items():
        if key in fields:
            continue
        written = next((other for other in fields if other.casefold() == key), None)
        if written is None:
            near = hints.nearest(key, fields.keys() - LAYOUT[name])
            if near is not None:
                fields[near].refuse(f"unknown key, and {key} is missing; did you mean {key!r}?")
            section.refuse(f"{key} is missing; add `{key}: {example}`")
        fields[key] = fields.pop(written)
        fields[key].tolerate("this letter case", f"write {key!r}")
    for key, field in fields.items():
        if key not in LAYOUT[name]:
            _unknown(field, key, name)
    return {key: field for key, field in fields.items() if key in LAYOUT[name]}


def _unknown(field: Field, key: str, section: str) -> None:
    fix = None if field.notes.full else hints.for_key(key, section, LAYOUT)
    if fix is None and "memory" in key.lower() and section.startswith("sharing.mps.resources[]"):
        fix = "to limit memory, set pinnedDeviceMemoryLimit"
    field.warn(f"has no effect; {fix or 'the keys here are ' + ', '.join(LAYOUT[section])}")


def _settings(section: Field, name: str) -> dict[str, Any]:
    fields = _struct(section, name)
    return {
        key: reader(fields[key])
        for key, reader in _SETTINGS[name].items()
        if key in fields and fields[key].value is not None
    }


def _standalone_only(field: Field, instead: str) -> None:
    field.notes.needs_standalone(
        f"{field.where}: has no effect, as the device plugin ignores it and {instead}; "
        f"remove it, or pass --standalone, {OWN_PLUGIN} under Kubernetes"
    )


def _patterns(section: Field) -> tuple[Pattern, ...]:
    lists = _struct(section, "resources")
    found = {
        kind: tuple(_pattern(item, kind) for item in field.as_list())
        for kind, field in lists.items()
    }
    if found.get("gpus"):
        _standalone_only(lists["gpus"], "calls every GPU nvidia.com/gpu")
    if found.get("mig"):
        lists["mig"].warn("has no effect, as the device plugin ignores it; remove it")
    return found.get("gpus", ())


def _pattern(item: Field, kind: str) -> Pattern:
    fields = _exact(item, f"resources.{kind}[]", {"pattern": '"*A100*"', "name": "a100"})
    pattern = "" if fields["pattern"].value is None else fields["pattern"].as_text()
    return Pattern(pattern, values.resource_name(fields["name"]))


def _sharing(section: Field, kind: str, beside: Sharing | None = None) -> Sharing | None:
    """`beside` is the MPS section, when this is the other one."""
    if section.value is None:
        if kind == "timeSlicing":
            section.tolerate("an empty timeSlicing", "remove the line")
        return None
    example = "[{name: nvidia.com/gpu, replicas: 2}]"
    fields = _exact(section, f"sharing.{kind}", {"resources": example})
    items, on_over = fields.pop("resources"), fields.pop("onOverLimit", None)
    evicts = on_over and on_over.value is not None and on_over.as_choice(_ON_OVER_LIMIT) == "evict"
    switches = {
        key: field.as_bool(_unread) if key == "daemonPerGpu" else values.boolean(field)
        for key, field in fields.items()
        if field.value is not None
    }
    renamed = switches.get("renameByDefault", False)
    entries = [(item, _entry(item, kind, renamed, bool(beside))) for item in items.as_list()]
    if not entries:
        items.refuse(f"lists nothing; write `resources: {example}`, or remove sharing.{kind}")
    entries = [(item, entry) for item, entry in entries if entry.replicas >= MIN_REPLICAS]
    if beside:
        _warn_beside_mps(section, entries, beside)
    if not entries:
        return None
    if switches.get("daemonPerGpu"):
        _standalone_only(fields["daemonPerGpu"], "mounts one daemon's pipes for all GPUs")
    fail_requests = fields.get("failRequestsGreaterThanOne")
    return Sharing(
        tuple(entry for _, entry in entries),
        renamed,
        switches.get("failRequestsGreaterThanOne"),
        switches.get("multiUser", False),
        switches.get("daemonPerGpu", False),
        fail_requests.where if fail_requests else "",
        bool(evicts),
    )


def _warn_beside_mps(section: Field, entries: list[tuple[Field, Entry]], mps: Sharing) -> None:
    kept = [item for item, entry in entries if entry.counts_beside(mps)]
    idle = [item for item, entry in entries if not entry.counts_beside(mps)]
    for field in idle if kept or not idle else [section]:
        field.warn(
            "has no effect beside sharing.mps; remove one of the two, or list its own `devices` "
            "and pass --standalone"
        )
    for item in kept:
        _standalone_only(item, "shares by MPS alone")


def _entry(item: Field, kind: str, rename_by_default: bool, beside_mps: bool) -> Entry:
    tiers = item.get("tiers") if kind == "mps" else None
    if kind == "mps" and not tiers and "tiers" in item.as_mapping():
        item.as_mapping()["tiers"].refuse("is empty; indent the tiers below it, or remove it")
    required = {"name": "nvidia.com/gpu"} | ({} if tiers else {"replicas": "2"})
    fields = _exact(item, f"sharing.{kind}.resources[]", required)
    name = values.resource_name(fields["name"])
    if tiers:
        entry = _tiered(Entry(name, 0, item.where), tiers, fields)
    else:
        entry = _limited(Entry(name, _replicas(fields["replicas"], kind), item.where), fields)
    if field := fields.get("rename"):
        entry = entry._replace(rename=values.resource_name(field))
        offered = default_name(name, rename_by_default)
        if entry.rename != offered and not beside_mps:
            _standalone_only(field, f"offers {offered}")
    if field := fields.get("devices"):
        entry = entry._replace(devices=values.devices(field))
        if entry.devices is None:
            entry = entry._replace(names_all=beside_mps)
        elif not beside_mps:
            _standalone_only(field, "shares every GPU")
    return entry


def _tiered(entry: Entry, items: Field, beside: Mapping[str, Field]) -> Entry:
    for key in _TIER:
        if key in beside:
            beside[key].refuse(
                "cannot stand beside `tiers`; set it in each tier, or remove `tiers`"
            )
    tiers: dict[str, Entry] = {}
    for item in items.as_list():
        required = {"rename": "gpu-small", "replicas": "2"}
        fields = _exact(item, "sharing.mps.resources[].tiers[]", required)
        if (rename := values.resource_name(fields["rename"])) in tiers:
            fields["rename"].refuse(f"an earlier tier is called {rename}; give each its own name")
        replicas = fields["replicas"].as_int(1, MAX_INTEGER, _unread, "a whole number, 1 or more")
        tiers[rename] = _limited(Entry(entry.name, replicas, item.where, rename), fields)
    total = sum(tier.replicas for tier in tiers.values())
    if total < MIN_REPLICAS:
        items.refuse(
            f"has fewer than {MIN_REPLICAS} replicas in all, which shares nothing; write, say, "
            "`tiers: [{rename: gpu-large, replicas: 1}, {rename: gpu-small, replicas: 4}]`"
        )
    values.refused_unless_standalone(
        items,
        f"an entry with tiers, so they have no effect, and mpsd plans {total} equal replicas",
        f"write `replicas` in their place, or pass --standalone, {OWN_PLUGIN} under Kubernetes",
    )
    return entry._replace(replicas=total, tiers=tuple(tiers.values()))


def _unread(field: Field) -> None:
    """The plugin never looks at mpsd's own keys, so quotes do no harm there."""


def _limited(entry: Entry, fields: dict[str, Field]) -> Entry:
    for key in _LIMITS:
        if key in fields and fields[key].value is None:
            default = "normal" if key == "priority" else "the equal share"
            fields.pop(key).warn(f"is empty, so {default} applies; set it, or remove it")
    if field := fields.get("activeThreadPercentage"):
        threads = field.as_int(MIN_THREADS, ALL_THREADS, _unread)
        entry = entry._replace(active_thread_percentage=threads)
    if field := fields.get("pinnedDeviceMemoryLimit"):
        entry = entry._replace(memory_limit=values.memory_limit(field))
    if field := fields.get("priority"):
        entry = entry._replace(priority=Priority(field.as_choice([p.value for p in Priority])))
    return entry


def _replicas(field: Field, kind: str) -> int:
    replicas = field.as_int(1, MAX_INTEGER, values.quotes_refused, "a whole number, 2 or more")
    if replicas < MIN_REPLICAS:
        fix = "remove the entry or ask for 2 or more"
        if kind == "mps":
            fix += (
                "; to lift the caps instead, set `activeThreadPercentage: 100` and "
                "`pinnedDeviceMemoryLimit: none` beside `replicas: 2`"
            )
        field.tolerate("one replica, which shares nothing", fix)
    return replicas
