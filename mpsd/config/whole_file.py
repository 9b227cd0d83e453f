"""Read a file of any form: find its sharing config and its MIG layout, and join them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from mpsd.config import (
    bottlerocket,
    containers,
    documents,
    forms,
    hints,
    layers,
    mig_layouts,
    mig_parted,
    releases,
    shapes,
)
from mpsd.config.model import Config
from mpsd.config.search import Held, Search
from mpsd.config.tree import Field, Notes, Text, describe
from mpsd.errors import ConfigError


class Chosen(NamedTuple):
    config: Field | None
    beside_layouts: Field | None  # the settings that count in a file without a config
    root_of_releases: str | None


def read(text: Text, notes: Notes, name: str | None) -> Config:
    return _read(text, notes, name, Search())


def chosen_in(text: Text, notes: Notes, name: str | None) -> Chosen:
    """The config that `read` picks, even if it then refuses it, and the root of its releases.

    If it cannot pick, the root is one that the releases would give whichever it picked.
    """
    found, root = Search(), None
    with suppress(ConfigError):
        _read(text, notes, name, found)
    with suppress(ConfigError):
        one_of_each = [c.configs[0] for c in found.containers if c.configs and not found.has_chosen]
        possible: Sequence[Held | None] = one_of_each or (found.chosen,)
        roots = {releases.root(_in_force(held, found)) for held in possible}
        root = roots.pop() if len(roots) == 1 else None
    return Chosen(found.chosen and found.chosen.body, _only_settings(found), root)


def _read(text: Text, notes: Notes, name: str | None, found: Search) -> Config:
    if documents.is_toml(text.content):
        documents.warn_of_name(notes, name)
        return forms.read_toml(text, notes)
    first, later = forms.parse(text, notes)
    if forms.is_plugin_form(first) or bottlerocket.holds_table(first):
        found.chosen = Held("", first)
        return _read_unwrapped(first, later, name)
    rest = list(later)
    leading = next((each for each in (first, *rest) if each.value), first)
    if first.value or not forms.is_plugin_form(leading):  # else the plugin stops at the empty one
        for document in (first, *rest):
            found.add(document)
    if found.containers or found.layouts:
        for document in (each for each in (first, *rest) if "kind" in each.keys):
            for stray in document.spellings(*shapes.OWN_SECTIONS):
                stray.warn("has no effect outside a config; indent it into one")
        return _read_found(found, name)
    if found.unreadable:
        raise found.unreadable[0]
    if found.elsewhere:
        field = found.elsewhere[0]
        field.refuse(
            hints.in_text(str(field.value))
            or "the settings may be in these values; pass them instead"
        )
    documents.warn_of_name(notes, name)
    config = forms.read_document(first)
    documents.warn_of_later(first, iter(rest))
    return config


def _read_unwrapped(first: Field, later: Iterator[Field], name: str | None) -> Config:
    """Layouts can be where the plugin does not look: a later document, or a key of their own."""
    found, others = Search(), list[Field]()
    try:
        others.extend(later)
    except ConfigError as error:
        first.warn(f"only this first YAML document has any effect; what follows fails at {error}")
    if mig_parted.KEY in first.keys:
        found.layouts.append(Held("", first))
    ignored = []
    for document in others:
        layouts, seen = len(found.layouts), len(found.containers)
        with suppress(ConfigError):
            found.add(document)
        if len(found.layouts) == layouts or any(c.configs for c in found.containers[seen:]):
            ignored.append(document)
    config = forms.read_document(first)
    documents.warn_of_later(first, iter(ignored))
    if not found.layouts:
        documents.warn_of_name(first.notes, name)
        return config
    sharing_name, layout_name = _split(name, [])
    documents.warn_of_name(first.notes, sharing_name or None)
    mig = mig_layouts.read(found, layout_name, optional=sharing_name != "") or config.mig
    return (
        Config(config.flags, mig=mig, plugin_form=False)
        if sharing_name == ""
        else config._replace(mig=mig)
    )


def _read_found(found: Search, name: str | None) -> Config:
    layers.apply(found)
    if found.layouts:  # so the file needs no sharing config, and nothing else is taken for one
        found.containers = [
            c for c in found.containers if c.release or any(map(containers.has_settings, c.configs))
        ]
    configs = found.configs
    if found.unreadable and not configs and not found.layouts:
        raise found.unreadable[0]
    notes = (found.layouts[0].body if found.layouts else found.containers[0].field).notes
    for error in found.unreadable:
        notes.warn(f"{error} (mpsd passes over this text, and any settings in it)")
    config_name, layout_name = _split(name, configs) if found.layouts else (name, None)
    if config_name and not found.containers:
        found.layouts[0].body.refuse(
            f"holds no sharing config, so none is called {describe(config_name)}"
        )
    try:
        config = _read_sharing(found, config_name) if found.containers else Config()
    except ConfigError as error:
        if found.strays and (name or not configs):  # the likely reason why none was found
            raise ConfigError(f"{error}; also {found.strays[0]}") from None
        raise
    if not configs:
        for field in found.elsewhere[:1]:
            field.warn("mpsd does not follow this; if the settings are there, pass them instead")
        for kept in () if found.layouts else mig_layouts.config_maps(found):
            kept.warn(containers.where_to_look(kept))
    optional = bool(configs) and config_name != ""
    mig = mig_layouts.read(found, layout_name, optional=optional) if found.layouts else None
    flags = {**_flags_beside_layouts(found), **config.flags}
    return config._replace(flags=flags, mig=mig or config.mig, plugin_form=False)


def _flags_beside_layouts(found: Search) -> Mapping[str, object]:
    if only := _only_settings(found):
        return forms.read_body(only, is_config=True).flags
    for body in _settings_beside_layouts(found):
        body.warn("flags beside MIG layouts have no effect here; move them into the config")
    return {}


def _only_settings(found: Search) -> Field | None:
    """Those beside layouts never compete with a config: they count where the file has no other."""
    beside = _settings_beside_layouts(found)
    return beside[0] if len(beside) == 1 and not found.configs else None


def _settings_beside_layouts(found: Search) -> list[Field]:
    bodies = (held.body for held in found.layouts if held.chart is None)
    return [
        body for body in bodies if shapes.has_own_section(body) and not shapes.has_sharing(body)
    ]


def _split(name: str | None, configs: list[Held]) -> tuple[str | None, str | None]:
    """--config-name as the sharing config's name and the layout's.

    None leaves the choice to the file. An empty half, as in `,LAYOUT`, takes nothing of that kind.
    """
    if name is None:
        return None, None
    first, comma, second = (part.strip() for part in name.partition(","))
    if not comma:
        return (name, None) if containers.called(name, configs) else (None, name)
    if not first:
        return "", second or None
    is_swapped = containers.called(second, configs) and not containers.called(first, configs)
    return (second, first) if is_swapped else (first, second)


def _read_sharing(found: Search, name: str | None) -> Config:
    held = None
    if found.layouts and name is None and not found.configs:
        if elsewhere := containers.kept_elsewhere(found.containers):
            is_layouts = any(each.owner == elsewhere.value for each in found.layouts)
            elsewhere.warn(
                "names mig-parted's ConfigMap, which belongs under `migManager`"
                if is_layouts
                else f"nothing is shared: {containers.where_to_look(elsewhere)}"
            )
    elif name != "":
        held = containers.choose(found.containers, name)
    found.chosen, found.has_chosen = held, True
    if held is None or not held.name:
        return Config(releases.flags(_in_force(held, found)))
    is_kept_as_text = held.chart is not None or any(
        c.is_config_map and held in c.configs for c in found.containers
    )
    config = forms.read_body(held.body, is_config=is_kept_as_text)
    if config.plugin_form and isinstance(held.body.value, dict) and is_kept_as_text:
        held.body.warn("Kubernetes and Helm need text here; end the line with `|-`")
    return config._replace(flags={**config.flags, **releases.flags(_in_force(held, found))})


def _in_force(held: Held | None, found: Search) -> list[releases.Release]:
    """The releases whose flags beat those of the config that was picked, if one was."""
    if held is None or not held.name:
        return found.releases
    if not held.chart and forms.is_bottlerocket(held.body):  # which runs a plugin of its own
        return []
    return layers.releases_for(held, found)
