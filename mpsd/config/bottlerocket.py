"""Bottlerocket's `settings.kubelet-device-plugins.nvidia`, with Bottlerocket's defaults."""

import re
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from mpsd.config import hints, plugin
from mpsd.config.model import DYNAMIC, WHOLE_GPU, Config, Entry, MigChoice, MigSettings, Sharing
from mpsd.config.tree import Field, TreeNode, describe
from mpsd.spec import MIN_REPLICAS

T = TypeVar("T")

PARENT = "kubelet-device-plugins"
TABLE = f"settings.{PARENT}.nvidia"
MAX_MPS_REPLICAS = 48
MAX_TIME_SLICING_REPLICAS = (1 << 31) - 1
SHARING_STRATEGIES = ("none", "time-slicing", "mps")
PARTITIONING_STRATEGIES = ("none", "mig")
LIST_STRATEGIES = ("envvar", "volume-mounts", "cdi-cri")
MIG_COUNTS = ("1", "2", "3", "4", "7")

# Keys that no other table has, so that one found elsewhere has surely strayed.
_TELLTALE = (
    "pass-device-specs",
    "device-id-strategy",
    "device-list-strategy",
    "device-sharing-strategy",
    "device-partitioning-strategy",
)
LAYOUT = {
    TABLE: ("enabled", *_TELLTALE, "disable-health-checks", "mps", "time-slicing", "mig"),
    f"{TABLE}.mps": ("replicas", "rename-by-default"),
    f"{TABLE}.time-slicing": ("replicas", "rename-by-default", "fail-requests-greater-than-one"),
    f"{TABLE}.mig": ("profile",),
}


def _key(written: str) -> str:
    return written.replace("_", "-")


class _Table:
    """One table's keys."""

    def __init__(self, field: Field, name: str) -> None:
        self.field = field
        self._name = name
        self._fields: dict[str, Field] = {}
        for written, child in field.as_mapping().items():
            key = _key(written)
            if key in self._fields:
                child.refuse(f"{key} is already set, in another spelling; keep one")
            elif key in LAYOUT[name]:
                self._fields[key] = child
            elif fix := None if field.notes.full else hints.for_key(key, name, LAYOUT):
                child.refuse(f"no such setting; {fix}")
            else:  # perhaps from a later Bottlerocket
                child.warn(f"has no effect; the keys here are {', '.join(LAYOUT[name])}")

    def at(self, key: str) -> Field:
        """The key's field; if it is absent, a null one on this table's line."""
        absent = self.field._replace(node=TreeNode(None, self.field.node.line))
        return self._fields.get(key, absent)

    def table(self, key: str) -> "_Table":
        return _Table(self.at(key), f"{self._name}.{key}")

    def get(self, key: str, read: Callable[[Field], T], default: T) -> T:
        return default if self.at(key).value is None else read(self.at(key))

    def switch(self, key: str) -> bool:
        """Every one of them is on by default."""
        return self.get(key, lambda field: field.as_bool(_quotes_refused), True)

    def choice(self, key: str, choices: tuple[str, ...], default: str) -> str:
        return self.get(key, lambda field: field.as_choice(choices), default)


def _quotes_refused(field: Field) -> None:
    field.warn("Bottlerocket will refuse a number or boolean in quotes; remove the quotes")


def holds_settings(document: Field) -> bool:
    """Whether this JSON or YAML mapping is meant as Bottlerocket's settings."""
    keys = document.as_mapping()
    return (
        "settings" in keys
        or any(_is_parent(key) for key in keys if key.startswith(("kubelet", "settings.")))
        or _cut_out_table(document) is not None
    )


def holds_table(document: Field) -> bool:
    """Whether it surely is, having the table itself."""
    return bool(
        document.get("settings", PARENT) or document.get(PARENT) or _cut_out_table(document)
    )


def _cut_out_table(document: Field) -> Field | None:
    """The table, in apiclient's output from which the levels above it have been cut."""
    for field in (document, document.get("nvidia")):
        if field and any(_key(key) in _TELLTALE for key in field.keys):
            return field
    return None


def read(document: Field, *, needs_prefix: bool) -> Config:
    """`needs_prefix`: user data must say `settings.`, which apiclient lets one leave out."""
    table = _Table(_find_table(document, needs_prefix), TABLE)
    strategy = table.choice("device-sharing-strategy", SHARING_STRATEGIES, "none")
    partitioning = table.choice("device-partitioning-strategy", PARTITIONING_STRATEGIES, "none")
    # Bottlerocket checks the settings of a strategy even while it is not selected.
    mps = _sharing(table, "mps", MAX_MPS_REPLICAS)
    time_slicing = _sharing(table, "time-slicing", MAX_TIME_SLICING_REPLICAS)
    mig = _mig(table.table("mig").at("profile"))
    if not table.switch("enabled"):
        strategy = partitioning = "none"
    if strategy == "mps" and partitioning == "mig":
        table.at("device-sharing-strategy").refuse(
            "MPS cannot be combined with MIG: the device plugin does not share MIG slices by MPS, "
            "and the node would offer no GPU; share by time-slicing, or set "
            'device-partitioning-strategy = "none"'
        )
    dynamic = any(choice.value == DYNAMIC for choice in mig.profiles)
    flags = {
        "migStrategy": "none" if partitioning == "none" else "mixed" if dynamic else "single",
        "failOnInitError": True,
        "plugin": {
            "passDeviceSpecs": table.switch("pass-device-specs"),
            "deviceListStrategy": _list_strategy(table.at("device-list-strategy")),
            "deviceIDStrategy": table.choice("device-id-strategy", plugin.ID_STRATEGIES, "index"),
        },
    }
    return Config(
        flags,
        mps=mps if strategy == "mps" else None,
        time_slicing=time_slicing if strategy == "time-slicing" else None,
        mig=mig if partitioning == "mig" else None,
        plugin_form=False,
    )


def _list_strategy(field: Field) -> str | list[str]:
    if field.value in (None, []):
        return "volume-mounts"
    return plugin.list_strategy(field, LIST_STRATEGIES)


def _find_table(document: Field, needs_prefix: bool) -> Field:
    settings = document.get("settings")
    if settings is None and not needs_prefix:
        if not document.get(PARENT) and (table := _cut_out_table(document)):
            return table
        settings = document
    for holder in filter(None, (document, settings)):
        for key, field in holder.as_mapping().items():
            if _is_parent(key) and (holder is not settings or key != PARENT):
                _wrong_table(field)
    parent = settings and settings.get(PARENT)
    table = parent and parent.get("nvidia")
    for key, field in parent.as_mapping().items() if parent else ():
        if key != "nvidia":
            if hints.nearest(key, ("nvidia", *LAYOUT[TABLE])):
                _wrong_table(field)
            field.warn(f"has no effect; mpsd reads [{TABLE}]")
    for stray, home in _strays(document, table):
        stray.refuse(f"is in the wrong table; it belongs under [{home}]")
    if settings is None:
        document.refuse(f"has no `settings` table; {hints.NO_FORM}")
    return table or document._replace(node=TreeNode(None, document.node.line), path=TABLE)


def _is_parent(key: str) -> bool:
    return "dev" in key.lower() and hints.nearest(key, (PARENT, TABLE)) is not None


def _wrong_table(field: Field) -> NoReturn:
    field.refuse(f"no such table; did you mean [{TABLE}]?")


def _strays(field: Field, table: Field | None, name: str = "") -> Iterator[tuple[Field, str]]:
    """Our keys outside `table`, each with the table that it belongs in. `name` is field's key."""
    if isinstance(field.value, dict) and not (table and field.node is table.node):
        for written, child in field.as_mapping().items():
            key = _key(written)
            if key in _TELLTALE:
                yield child, TABLE
            elif key in LAYOUT.get(f"{TABLE}.{name}", ()):
                yield child, f"{TABLE}.{name}"
            yield from _strays(child, table, key)


def _sharing(parent: _Table, kind: str, most: int) -> Sharing:
    table = parent.table(kind)
    replicas = table.get(
        "replicas", lambda field: field.as_int(MIN_REPLICAS, most, _quotes_refused), 2
    )
    return Sharing(
        (Entry(WHOLE_GPU, replicas, table.at("replicas").where),),
        table.switch("rename-by-default"),
        None if kind == "mps" else table.switch("fail-requests-greater-than-one"),
    )


def _mig(profiles: Field) -> MigSettings:
    choices: dict[str, MigChoice] = {}
    for written, field in _by_model(profiles):
        match = re.fullmatch(r"([a-z]+[0-9][a-z0-9]*)[.-]([0-9]{1,9}gb)", written.lower())
        if match is None:
            field.refuse(
                hints.in_text(written)
                or f"{describe(written)} is not a GPU model; write its name and memory, as in "
                "a30.24gb, a100.40gb, a100.80gb, h100.80gb, h200.141gb or b200.180gb"
            )
        model = ".".join(match.groups())
        if model in choices:
            field.refuse(f"{model} is already set, in another spelling; keep one")
        choices[model] = MigChoice(model, _mig_value(field), field.where)
    return MigSettings(tuple(choices.values()))


def _by_model(profiles: Field) -> Iterator[tuple[str, Field]]:
    for key, field in profiles.as_mapping().items():
        if isinstance(field.value, dict):  # TOML splits a100.40gb at the dot unless it is quoted
            yield from ((f"{key}.{size}", child) for size, child in field.as_mapping().items())
        else:
            yield key, field


def _mig_value(field: Field) -> str | int:
    text = field.value if isinstance(field.value, str) else describe(field.value)
    if text in MIG_COUNTS:
        return int(text)
    if text != DYNAMIC and not re.fullmatch(r"[1-9]g\.[1-9][0-9]{0,3}gb", text):
        field.expected(
            f"a profile such as 1g.5gb, a count ({', '.join(MIG_COUNTS)}) or {DYNAMIC}", [DYNAMIC]
        )
    return text
