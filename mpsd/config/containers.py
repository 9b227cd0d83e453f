"""Choose among the configs that a file holds."""

import re
from collections.abc import Sequence

from mpsd import keep_released_names
from mpsd.config import hints, shapes
from mpsd.config.search import Container, Held
from mpsd.config.tree import Field, TreeNode, describe

keep_released_names(__name__)

_MAX_NAMES_SHOWN = 20
_CONFIG_WORD = re.compile("version|flags|sharing|resources|settings", re.IGNORECASE)


def choose(containers: Sequence[Container], name: str | None) -> Held:
    """By `name`, else the stated default, else the one called `default`, else the only one."""
    likely = _likely(containers)
    if keeps_to([held for each in likely for held in each.configs], name):
        containers = likely
    place = next((each.field for each in containers if each.configs), containers[0].field)
    configs = [held for container in containers for held in container.configs]
    if not configs:
        return _nothing_held(containers, name)
    names = [held.name for held in configs]
    if name is None and (stated := _stated(containers)):
        place, name = stated, name_in(stated, configs)
    if name is None:
        if len(set(names)) > 1 and "default" not in names:
            place.refuse(
                f"holds {len(configs)} configs; pick one with {place.notes.flag}: "
                + listing(configs)
            )
        name = "default" if "default" in names else names[0]
    return pick(name, configs, place)


def name_in(default: Field, configs: Sequence[Held]) -> str:
    """The name that a release's `default:` states."""
    name = default.value if isinstance(default.value, str) else ""
    if default.keys or "\n" in name or ": " in name:
        default.refuse(
            "holds a config where a name belongs; add that config beside the others "
            f"({listing(configs)}), and put its name here"
        )
    if isinstance(default.value, list | dict):
        default.expected(f"a name ({listing(configs)})")
    return name or describe(default.value)


def keeps_to(preferred: Sequence[Held], name: str | None) -> bool:
    """Only `name` reaches past the preferred ones. A stated default does not."""
    return name is None or bool(called(name, preferred))


def called(name: str, configs: Sequence[Held]) -> list[Held]:
    return [held for held in configs if name in (held.name, f"{held.owner}/{held.name}")]


def listing(configs: Sequence[Held]) -> str:
    more = f" and {len(configs) - _MAX_NAMES_SHOWN} more" if configs[_MAX_NAMES_SHOWN:] else ""
    return ", ".join(describe(held.name) for held in configs[:_MAX_NAMES_SHOWN]) + more


def pick(name: str, configs: Sequence[Held], place: Field) -> Held:
    """The one config of that name. `place` is blamed if there is none."""
    matches = called(name, configs)
    if not matches:
        place.refuse(
            f"no config is called {describe(name)}; there are: {listing(configs)}"
            + hints.for_value(name, [held.name for held in configs])
        )
    first, *others = matches
    if others:
        apart = first.owner and all(held.owner != first.owner for held in others)
        in_full = describe(f"{first.owner}/{first.name}")
        others[0].body.refuse(
            f"line {first.body.node.line} has a config of this name; rename one, or pass only "
            "the object that this node uses"
            + (f", or {place.notes.flag} {in_full}" if apart else "")
        )
    return first


def _likely(containers: Sequence[Container]) -> Sequence[Container]:
    """Without the ConfigMaps of other things, and the user data of nodes without GPUs."""
    named = [each.config_map.value for each in containers if each.config_map]
    held = [each for each in containers if each.configs and not each.release]
    likely = [each for each in held if each.is_config_map and each.configs[0].owner in named]
    likely = likely or [each for each in held if any(map(has_settings, each.configs))]
    if not likely and not any(each.release and each.configs for each in containers):
        likely = [c for c in held if c.is_config_map and any(map(_could_be_config, c.configs))]
    kept = set(map(id, likely))
    return [each for each in containers if each.release or id(each) in kept] or containers


def has_settings(held: Held) -> bool:
    body = held.body.value
    if isinstance(body, str):
        return shapes.mentions_settings(body) or (not body.strip() and held.name != held.owner)
    settings = held.body.get("settings")
    return settings is None or any(map(shapes.mentions_settings, settings.keys))


def _could_be_config(held: Held) -> bool:
    return _CONFIG_WORD.search(str(held.body.value)) is not None


def _stated(containers: Sequence[Container]) -> Field | None:
    stated = [each.default for each in containers if each.release and each.default]
    for field in stated:
        if field.value != stated[0].value:
            field.warn(
                f"mpsd takes the default of line {stated[0].node.line}; to take another, "
                f"pass {field.notes.flag}"
            )
    return stated[0] if stated else None


def _nothing_held(containers: Sequence[Container], name: str | None) -> Held:
    field = containers[0].field
    if elsewhere := kept_elsewhere(containers):
        elsewhere.refuse(where_to_look(elsewhere))
    if name is not None:
        field.refuse(f"holds no config, so none is called {describe(name)}")
    for each in containers:
        if each.release is None:
            each.field.warn("holds no config, so nothing is shared; check its indentation")
        elif each.default:
            section = ".".join(each.release.dialect.config)
            each.default.warn(
                f"has no effect, so nothing is shared; `default` needs `{section}.name` or "
                f"`{each.release.dialect.home}`, with the configs to choose from"
            )
    return Held("", field._replace(node=TreeNode("", field.node.line)))


def kept_elsewhere(containers: Sequence[Container]) -> Field | None:
    """The name of the ConfigMap that a release without configs of its own points at."""
    return next((c.config_map for c in containers if c.config_map and not c.configs), None)


def where_to_look(name: Field) -> str:
    return (
        f"the configs are in the ConfigMap {describe(name.value)}; pass that instead "
        "(`kubectl get configmap NAME -o yaml`), or both in one file"
    )


def warn_of_other_map(held: Held, name: Field | None) -> None:
    """If a release names a ConfigMap, and what is read comes from another."""
    if name and held.owner not in ("", name.value):
        name.warn(
            f"no ConfigMap {describe(name.value)} in this file has {describe(held.name)}, so mpsd "
            f"reads {describe(held.owner)}; the release will not, unless the names match"
        )
