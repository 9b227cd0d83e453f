"""Helm's layers: which values of a file go to one installation, and which of them count."""

from collections.abc import Sequence

from mpsd.config import containers, releases
from mpsd.config.releases import CHART, OPERATOR, Release
from mpsd.config.search import Container, Held, Search
from mpsd.config.tree import Field, TreeNode


def apply(found: Search) -> None:
    """Take from each layer what an assignment sets again, even to empty text.

    Afterwards no layer beats another: those of one installation have to agree.
    """
    assignments, lone = [each for each in found.releases if each.assigned], _has_lone_owner(found)
    for place, each in enumerate(found.containers):
        if not (own := each.release):
            continue
        node = own.values.node
        for other in assignments:
            if _beats(other, own, lone):
                node = _less(node, other.values.node)
        rest = own._replace(values=own.values._replace(node=node))
        configs = _still_in(rest.config(own.dialect.section), each.configs, own)
        found.containers[place] = each._replace(
            configs=tuple(configs),
            default=rest.config("default"),
            config_map=rest.config_map,
            release=rest,
        )
        layouts = rest.values.get(*releases.LAYOUTS, "data")
        found.layouts = _still_in(layouts, found.layouts, own)
    _warn_of_two_sources(found, lone)


def releases_for(held: Held, found: Search) -> list[Release]:
    """The releases whose MIG strategy and MPS root reach the plugin that reads this config."""
    layers = [(each, each.release) for each in found.containers if each.release]
    choosers = [(c, r) for c, r in layers if any(config is held for config in c.configs)] or [
        (c, r)
        for c, r in layers
        if not c.configs and c.config_map and c.config_map.value == held.owner
    ]
    if not choosers:
        containers.warn_of_other_map(held, containers.kept_elsewhere(found.containers))
        return [release for each, release in layers if not each.configs]
    lone, kept = _has_lone_owner(found), set[int]()
    for chooser, own in choosers:
        rivals = [release for each, release in layers if _is_rival(each, chooser)]
        elsewhere = {release.owner for release in rivals} - {"", own.owner}
        for each, release in layers:
            is_apart = _is_rival(each, chooser) or release.owner in elsewhere
            joins = _may_join(release, own) and not is_apart
            if each is chooser or joins or _are_paired(release, own, lone):
                kept.add(id(release))
    return [release for _, release in layers if id(release) in kept]


def _may_join(one: Release, other: Release) -> bool:
    """Values without an owner are what `valuesFrom` takes, so they may be any object's."""
    is_same = one.owner == other.owner or not (one.owner and other.owner)
    return is_same and one.dialect is other.dialect


def _is_rival(layer: Container, chooser: Container) -> bool:
    """With other configs, it is rather for other nodes, and so is all of its object."""
    one, other = layer.config_map, chooser.config_map
    return bool(layer.configs or (one and other and one.value != other.value))


def _has_lone_owner(found: Search) -> bool:
    return len({release.owner for release in found.releases} - {""}) < 2


def _beats(assignment: Release, values: Release, lone: bool) -> bool:
    """Only where the file tells whose both are: among several owners, a bare one is anyone's."""
    is_placed = lone or bool(assignment.owner and values.owner)
    is_above = assignment.assigned and not values.assigned
    return is_placed and is_above and _may_join(assignment, values)


def _are_paired(one: Release, other: Release, lone: bool) -> bool:
    return _beats(one, other, lone) or _beats(other, one, lone)


def _less(values: TreeNode, assigned: TreeNode, *, are_bodies: bool = False) -> TreeNode:
    """Mappings merge, but a config is replaced whole."""
    if not (isinstance(values.value, dict) and isinstance(assigned.value, dict)):
        return values
    kept = dict(values.value)
    for key, new in assigned.value.items():
        if key not in kept or new.value is None:
            continue
        if isinstance(new.value, dict) and not are_bodies:
            kept[key] = _less(kept[key], new, are_bodies=key in (CHART.section, OPERATOR.section))
        else:
            del kept[key]
    return values._replace(value=kept)


def _still_in(section: Field | None, every: Sequence[Held], own: Release) -> list[Held]:
    names = section.keys if section else frozenset()
    return [held for held in every if held.chart is not own.values or held.name in names]


def _warn_of_two_sources(found: Search, lone: bool) -> None:
    full = [each.release for each in found.containers if each.release and each.configs]
    for own in (release for release in found.releases if release.dialect is CHART):
        name = own.config_map
        if name and any(other is own or _are_paired(own, other, lone) for other in full):
            name.warn("the chart will refuse config.name beside config.map; keep one")
