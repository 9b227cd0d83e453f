"""Files that hold configs: ConfigMaps, Helm and GPU Operator values, and manifests with user data.

They are known by shape at any depth, which covers subcharts, HelmReleases and `kind: List` too.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpsd.config import hints, plugin
from mpsd.config.tree import Field, Node, describe

_MAX_NAMES_SHOWN = 20
_CONFIG_WORD = re.compile("version|flags|sharing|resources|settings", re.IGNORECASE)
# The keys of a chart's `config`, by the one that holds the configs.
_CHART_KEYS = {
    "map": ("name", "default", "map", "fallbackStrategies"),
    "data": ("name", "default", "data", "create"),
}


class Held(NamedTuple):
    """One config among those of a file."""

    name: str
    body: Field  # text, as a rule
    chart: Field | None = None  # the Helm values around it


class Container(NamedTuple):
    field: Field
    configs: tuple[Held, ...]
    default: Field | None = None
    config_map: Field | None = None  # the name of a ConfigMap that is kept elsewhere


def find(document: Field) -> list[Container]:
    if not isinstance(document.value, dict):
        return []
    if found := list(_search(document, "")):
        return found
    data = document.get("data") or document  # a ConfigMap's `data:`, with or without that line
    bodies = [field.value for field in data.as_mapping().values()] if _is_mapping(data) else []
    if any(isinstance(body, str) and ("\n" in body or "version" in body) for body in bodies):
        return [Container(data, _held(data))]
    return []


def _is_mapping(field: Field | None) -> bool:
    return field is not None and isinstance(field.value, dict)


def _search(field: Field, name: str) -> Iterator[Container]:
    if isinstance(field.value, list):
        for item in field.as_list():
            yield from _search(item, name)
    if not isinstance(field.value, dict):
        return
    if (label := field.get("metadata", "name") or field.get("name")) is not None:
        name = label.value if isinstance(label.value, str) else name
    if (kind := field.get("kind")) and kind.value == "ConfigMap":
        yield Container(field, _held(field.get("data")))
        return
    for key, child in field.as_mapping().items():
        is_eksctl = key == "bottlerocket" and _is_mapping(child.get("settings"))
        if is_eksctl or (key == "userData" and isinstance(child.value, str)):
            yield Container(child, (Held(name or key, child),))
        elif key == "config" and (section := _chart_section(field, child)):
            _warn_of_misspellings(child, _CHART_KEYS[section])
            configs = _held(child.get(section), chart=field)
            yield Container(child, configs, child.get("default"), child.get("name"))
        elif key not in ("gfd", "migManager", "dcgmExporter"):  # the Operator's other `config`s
            yield from _search(child, name)


def _chart_section(values: Field, config: Field) -> str | None:
    """Where these Helm values keep their configs, if they are the plugin's or the Operator's."""
    if values.path.endswith("devicePlugin"):
        return "data"
    keys = config.as_mapping() if _is_mapping(config) else {}
    return (
        "map" if "map" in keys or (keys.keys() & {"name", "default"} and not values.path) else None
    )


def _warn_of_misspellings(config: Field, known: Sequence[str]) -> None:
    """Helm takes any key, and a misspelt `default` selects another config."""
    for key, field in config.as_mapping().items():
        if key not in known and not field.notes.full and (meant := hints.nearest(key, known)):
            field.warn(f"has no effect; did you mean {meant!r}?")


def _held(data: Field | None, chart: Field | None = None) -> tuple[Held, ...]:
    bodies = data.as_mapping() if data else {}
    for key in ("flags", "sharing"):
        if _is_mapping(bodies.get(key)):
            bodies[key].refuse("a name belongs here; indent the config under `default: |-`")
    return tuple(Held(name, body, chart) for name, body in bodies.items())


def choose(containers: Sequence[Container], name: str | None) -> Held:
    """By `name`, else the stated default, else the one called `default`, else the only one."""
    if name is None:
        containers = [each for each in containers if not _is_unrelated(each)] or containers
    place = containers[0].field
    configs = [held for container in containers for held in container.configs]
    if not configs:
        return _nothing_held(containers[0], name)
    names = [held.name for held in configs]
    listing = ", ".join(map(describe, names[:_MAX_NAMES_SHOWN]))
    stated = next((c.default for c in containers if c.default and c.default.value != ""), None)
    if name is None and stated is not None:
        place, name = stated, stated.value if isinstance(stated.value, str) else ""
        if _is_mapping(stated) or "\n" in name or ": " in name:
            stated.refuse(
                "holds a config where a name belongs; add that config beside the others "
                f"({listing}), and put its name here"
            )
        name = name or describe(stated.value)
    if name is None:
        if len(set(names)) > 1 and "default" not in names:
            place.refuse(f"holds {len(configs)} configs; pick one with --config-name: {listing}")
        name = "default" if "default" in names else names[0]
    if name not in names:
        place.refuse(
            f"no config is called {describe(name)}; there are: {listing}"
            + hints.for_value(name, names)
        )
    first, *others = (held for held in configs if held.name == name)
    if others:
        others[0].body.refuse(
            f"line {first.body.node.line} has a config of this name; rename one, or pass only "
            "the object that the device plugin uses"
        )
    return first


def _is_unrelated(container: Container) -> bool:
    """A ConfigMap of something else, such as the certificate that every namespace has."""
    bodies = [held.body.value for held in container.configs]
    return container.field.get("kind") is not None and all(
        isinstance(body, str) and body.strip() and not _CONFIG_WORD.search(body) for body in bodies
    )


def _nothing_held(container: Container, name: str | None) -> Held:
    if (elsewhere := container.config_map) and elsewhere.value:
        elsewhere.refuse(
            f"the configs are in the ConfigMap {describe(elsewhere.value)}; pass that instead "
            "(`kubectl get configmap NAME -o yaml`)"
        )
    if name is not None:
        container.field.refuse(f"holds no config, so none is called {describe(name)}")
    container.field.warn("holds no config, so nothing is shared; check its indentation")
    return Held("", container.field._replace(node=Node("", container.field.node.line)))


def chart_flags(chart: Field) -> dict[str, str]:
    """What the chart passes in the plugin's environment, where it beats the config."""
    flags = {}
    if strategy := chart.get("migStrategy"):
        flags["migStrategy"] = strategy.as_choice(plugin.MIG_STRATEGIES)
    if root := chart.get("mps", "root"):
        flags["mpsRoot"] = plugin.mps_root(root)
    return flags
