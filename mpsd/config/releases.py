"""The values of the plugin's Helm chart and of the GPU Operator, whose policy has their shape."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mpsd.config import hints, plugin
from mpsd.config.tree import Field, TreeNode
from mpsd.nvidia import MIG_STRATEGIES

CHART_NAME = re.compile("(nvidia|k8s).?device.?plugin|gpu.?operator|nvdp", re.IGNORECASE)

# Top-level values. The first two sets tell the charts from any other.
_CHART_ONLY = {"gfd", "nfd", "devicePlugin", "compatWithCPUManager", "allowDefaultNamespace"}
_OPERATOR_ONLY = {"migManager", "toolkit", "dcgmExporter", "sandboxWorkloads", "vgpuManager"}
_ANY_CHART = {
    *("image", "imagePullSecrets", "nameOverride", "fullnameOverride", "namespaceOverride"),
    *("nodeSelector", "affinity", "tolerations", "priorityClassName", "runtimeClassName"),
    *("podAnnotations", "podSecurityContext", "securityContext", "updateStrategy"),
    *("driver", "operator", "daemonsets", "validator", "cdi"),
}
PARTS = _CHART_ONLY | _OPERATOR_ONLY
_ALSO_FLAGS = {"migStrategy", "failOnInitError", "deviceListStrategy", "deviceIDStrategy"}


class Dialect(NamedTuple):
    """Where one chart keeps each setting."""

    config: tuple[str, ...]
    section: str  # the key of `config` that holds the configs
    other_key: str  # of `config`, beside that one, name and default
    strategy: tuple[str, ...]
    root: tuple[str, ...]

    @property
    def configs(self) -> tuple[str, ...]:
        return (*self.config, self.section)

    @property
    def home(self) -> str:
        return ".".join(self.configs)


CHART = Dialect(("config",), "map", "fallbackStrategies", ("migStrategy",), ("mps", "root"))
OPERATOR = Dialect(
    ("devicePlugin", "config"),
    "data",
    "create",
    ("mig", "strategy"),
    ("devicePlugin", "mps", "root"),
)


def _any_of(*paths: tuple[str, ...]) -> str:
    return f"({'|'.join(re.escape('.'.join(path)) for path in paths)})"


LAYOUTS = ("migManager", "config")
_ASSIGNABLE = re.compile(
    _any_of(CHART.strategy, CHART.root, OPERATOR.strategy, OPERATOR.root, OPERATOR.config, LAYOUTS)
    + f"|{_any_of(CHART.config, OPERATOR.config, LAYOUTS)}"
    + rf"\.(name|default|({CHART.section}|{OPERATOR.section})\..+)"
)


class Release(NamedTuple):
    values: Field
    dialect: Dialect
    owner: str = ""  # the object that installs it; empty for values that stand alone
    assigned: bool = False  # as by --set, which beats the other values

    def config(self, *keys: str) -> Field | None:
        """None for empty text too, which is the charts' way to leave a value out."""
        field = self.values.get(*self.dialect.config, *keys)
        return field if field and field.value != "" else None

    @property
    def config_map(self) -> Field | None:
        """The name of a ConfigMap. To the charts, any empty value is none."""
        name = self.config("name")
        return name if name and name.value else None


def dialect_of(field: Field) -> Dialect | None:
    """The chart that this mapping sets something of mpsd's for, whatever is around it."""
    config = field.get(*CHART.config)
    if config and CHART.section in config.keys:
        return CHART
    if any(field.get(*keys) for keys in (OPERATOR.config, OPERATOR.root, LAYOUTS)):
        return OPERATOR
    plugin_part = field.get("devicePlugin")
    if field.get(*OPERATOR.strategy) or (plugin_part and "sharing" in plugin_part.keys):
        return OPERATOR
    return CHART if field.get(*CHART.strategy) or field.get(*CHART.root) else None


def likely_dialect(values: Field) -> Dialect:
    return OPERATOR if values.keys & {*_OPERATOR_ONLY, "driver", "operator"} else CHART


def has_chart_keys(field: Field) -> bool:
    """Whether it has a key that Helm values do and that no part of the plugin's config does."""
    keys = field.keys - (set() if field.get("gfd", "enabled") else {"gfd"})
    return not keys.isdisjoint(PARTS | _ANY_CHART)


def could_be_values(field: Field) -> bool:
    """Of a whole document that sets nothing of mpsd's."""
    if field.keys & (PARTS | {"sharing", "flags", "timeSlicing", "mps"}):
        return has_chart_keys(field)
    return has_chart_keys(field) and field.keys <= {
        *_ANY_CHART,
        *_ALSO_FLAGS,
        "resources",
        "config",
    }


def assignments(field: Field, key: str) -> Field | None:
    """As values, what is set by path: Helm's parameters, a `set` mapping, or a JSON patch."""
    if isinstance(field.value, list):
        items = ((i.get("name") or i.get("path"), i.get("value")) for i in field.as_list())
        pairs = [(name.value, value) for name, value in items if name and value]
    else:
        pairs = [*field.as_mapping().items()] if key == "set" and field.keys else []
    top: dict[str, TreeNode] = {}
    for written, value in pairs:
        path = str(written)
        if path.startswith("/spec/"):
            path = path.removeprefix("/spec/").removeprefix("values/").replace("/", ".")
        if _ASSIGNABLE.fullmatch(path):
            *parents, last = path.split(".", 2 if path.startswith("config") else 3)
            level = top
            for parent in parents:
                before = level[parent].value if parent in level else None
                inner = dict(before) if isinstance(before, dict) else {}
                level[parent] = TreeNode(inner, value.node.line)
                level = inner
            level[last.replace("\\.", ".")] = value.node
    return field._replace(node=TreeNode(top, field.node.line)) if top else None


def warn_of_mistakes(release: Release) -> None:
    """Helm takes any key, and says nothing of those that the chart does not use."""
    values, dialect = release.values, release.dialect
    known = ("name", "default", dialect.section, dialect.other_key)
    config = release.config()
    if config and isinstance(config.value, str):
        config.refuse(
            f"expected keys with values, found text; if that is a config, it belongs in "
            f"`{dialect.home}`, under a name such as `default: |-`"
        )
    for key, field in config.as_mapping().items() if config else ():
        if key not in known and not field.notes.full and (meant := hints.nearest(key, known)):
            field.warn(f"has no effect; did you mean {meant!r}?")
    other = CHART if dialect is OPERATOR else OPERATOR
    for wrong, right in (
        (other.strategy, dialect.strategy),
        (("devicePlugin", "migStrategy"), dialect.strategy),
        (other.root, dialect.root),
    ):
        if stray := values.get(*wrong):
            stray.warn(f"the chart ignores it; set {'.'.join(right)}")
    held = release.config(dialect.section)
    if dialect is CHART and held and held.value and values.keys & _OPERATOR_ONLY:
        held.warn(f"the GPU Operator's chart ignores it; there it belongs in `{OPERATOR.home}`")
    for part in (OPERATOR.config, LAYOUTS):
        create, data = values.get(*part, OPERATOR.other_key), values.get(*part, OPERATOR.section)
        if create and create.value is False and data and data.value:
            create.warn("the chart ignores `data` while this is false; set it to true")


def flags(releases: Sequence[Release]) -> dict[str, str]:
    """What the releases pass in the plugin's environment, where it beats the config."""
    found = {}
    if strategy := agreed(r.values.get(*r.dialect.strategy) for r in releases):
        found["migStrategy"] = strategy.as_choice(MIG_STRATEGIES)
    if (mps_root := root(releases)) is not None:
        found["mpsRoot"] = mps_root
    return found


def root(releases: Sequence[Release]) -> str | None:
    stated = agreed(each.values.get(*each.dialect.root) for each in releases)
    return plugin.mps_root(stated) if stated else None


def agreed(settings: Iterable[Field | None]) -> Field | None:
    """The one value that some releases give a setting, if any does."""
    fields = [field for field in settings if field and field.value != ""]
    for field in fields[1:]:
        if field.value != fields[0].value:
            field.refuse(
                f"line {fields[0].node.line} sets another value, and mpsd cannot tell which "
                "counts; keep one, or pass only the values for this node"
            )
    return fields[0] if fields else None
