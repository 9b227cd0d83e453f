"""Tell a file's form by its content, and read the sharing config and the MIG layout in it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import NoReturn

from mpsd.config import (
    bottlerocket,
    containers,
    documents,
    hints,
    mig_parted,
    plugin,
    releases,
    shapes,
    toml_tree,
)
from mpsd.config.model import NO_LAYOUT_TAKEN, Config, MigSettings
from mpsd.config.search import Held, Search
from mpsd.config.tree import TOO_DEEP, TOO_MANY, Field, Notes, Text, TreeNode, describe
from mpsd.errors import ConfigError

_BASE64 = re.compile(r"[A-Za-z0-9+/]{40}[A-Za-z0-9+/\n]*+={0,2}\s*+")
_FIRST_LINE = re.compile(r"(?m)(?:\A\s*+/\*(?s:.*?)\*/\s*+|^[ \t]*+)(?!#|---|%|//|/\*|```)(\S.*)")
_YAML_START = re.compile(
    r"(?!MIME-Version|Content-Type|\{[\w, .]*+\} *:)"  # the last opens a Nix module
    r"""(?:[-\[{?&!*]|["']?[^\s"']++["']? *(?<=:)|[^\s:]++ *:)"""
)
_SETTINGS_TABLE = re.compile(r"""(?m)^[ \t\[]*+"?settings\b""")
_HEREDOC = re.compile(r"(?m)= *<<-?\w+$")
_LAYOUT_DATA = (*releases.LAYOUTS, "data")
_BOTTLEROCKET_ONLY = {"motd", "host-containers"}  # in its settings, whatever the variant
_NO_OWN_LAYOUTS = ("", "default-mig-parted-config")
_NO_LAYOUT = "all-disabled"  # the Operator's default, whether or not the file has such a layout


def read(text: Text, notes: Notes, name: str | None) -> Config:
    if documents.is_toml(text.content):
        documents.warn_of_name(notes, name)
        return _read_toml(text, notes)
    first, later = _parse(text, notes)
    found = Search()
    if _is_plugin_form(first) or bottlerocket.holds_table(first):
        return _read_unwrapped(first, later, found, name)
    rest = list(later)
    leading = next((each for each in (first, *rest) if each.value), first)
    if first.value or not _is_plugin_form(leading):  # else the plugin stops at the empty one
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
    config = _read_document(first)
    documents.warn_of_later(first, iter(rest))
    return config


def _read_toml(text: Text, notes: Notes) -> Config:
    _refuse_base64(text, notes)
    is_ours = _SETTINGS_TABLE.search(text.content) or shapes.mentions_settings(text.content)
    try:
        document = Field(toml_tree.parse(text, notes), notes)
    except ConfigError as error:
        is_foreign = not is_ours or _HEREDOC.search(text.content)
        if is_foreign and not (TOO_DEEP in str(error) or TOO_MANY in str(error)):
            _none_of_the_forms(text, notes)
        raise
    return bottlerocket.read(document, needs_prefix=True)


def _parse(text: Text, notes: Notes) -> tuple[Field, Iterator[Field]]:
    """The first YAML document, and the later ones, not yet parsed."""
    _refuse_base64(text, notes)
    found = documents.parse(text, notes)
    line = _FIRST_LINE.search(text.content)
    is_foreign = line and not _YAML_START.match(line[1]) and not hints.in_text(line[1][:1])
    try:
        first = next(found, Field(TreeNode(None, text.first_line), notes))
    except ConfigError:
        if is_foreign:
            _none_of_the_forms(text, notes)
        raise
    if is_foreign and isinstance(first.value, str):
        _none_of_the_forms(text, notes)
    if isinstance(first.value, str) and (comment := hints.for_comment(text.content)):
        raise ConfigError(f"{notes.source}:{text.line(comment[0])}: {comment[1]}")
    return first, found


def _refuse_base64(text: Text, notes: Notes) -> None:
    if _BASE64.fullmatch(text.content):
        raise ConfigError(
            f"{notes.source}:{text.first_line}: this is base64, as EC2 returns user data; "
            "decode it with `base64 -d`"
        )


def _none_of_the_forms(text: Text, notes: Notes) -> NoReturn:
    line = _FIRST_LINE.search(text.content)
    number = text.line(text.content.count("\n", 0, line.start(1) if line else 0))
    start = describe(line[1] if line else "")
    raise ConfigError(f"{notes.source}:{number}: starts with {start}; {hints.NO_FORM}")


def _is_plugin_form(document: Field) -> bool:
    keys = document.plugin_keys
    if "kind" in keys or not keys & shapes.OWN_SECTIONS:
        return bool(keys) and (documents.is_plain(document) or _has_only_stray_keys(document))
    return "version" in keys or not (
        releases.has_chart_keys(document) or document.get(*releases.CHART.configs)
    )


def _has_only_stray_keys(document: Field) -> bool:
    """The plugin's version, beside keys that hold no config. It ignores them, a chart's too."""
    version = document.get("version")
    if not version or version.value not in ("v1", "") or "kind" in document.keys:
        return False
    found = Search()
    found.add(document)
    return not (found.configs or found.layouts or found.unreadable or found.elsewhere)


def _read_unwrapped(
    first: Field, later: Iterator[Field], found: Search, name: str | None
) -> Config:
    """Layouts can be where the plugin does not look: a later document, or a key of their own."""
    others: list[Field] = []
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
    config = _read_document(first)
    documents.warn_of_later(first, iter(ignored))
    if not found.layouts:
        documents.warn_of_name(first.notes, name)
        return config
    sharing_name, layout_name = _split(name, [])
    documents.warn_of_name(first.notes, sharing_name or None)
    mig = _read_layout(found, layout_name, optional=sharing_name != "") or config.mig
    return (
        Config(config.flags, mig=mig, plugin_form=False)
        if sharing_name == ""
        else config._replace(mig=mig)
    )


def _read_document(document: Field, *, is_config: bool = False) -> Config:
    """A document that wraps nothing. `is_config`: its place says so, whatever its keys."""
    if not _is_plugin_form(document) and document.value:
        if document.keys and bottlerocket.holds_settings(document):
            return bottlerocket.read(document, needs_prefix=False)
        if (kind := document.get("kind")) and not document.spellings("sharing"):
            if kind.value == "Secret" and (data := document.get("data")):
                data.refuse("is base64, which mpsd does not read; decode it with `base64 -d`")
            kind.refuse(f"this Kubernetes object holds no sharing settings; {hints.NO_FORM}")
        if not document.keys:
            found = describe(document.value)
            cause = hints.for_value(document.value, ()) or f"; {hints.NO_FORM}"
            document.refuse(f"expected a config such as `version: v1`, found {found}{cause}")
        if not (is_config or _resembles_a_config(document)):
            first = describe(next(iter(document.as_mapping())))
            document.refuse(f"starts with the key {first}; {hints.NO_FORM}")
    sharing = document.spellings("sharing")
    for key, field in document.as_mapping().items() if document.keys else ():
        is_misspelt = re.fullmatch("(?i)mig.?configs?", key) and key != mig_parted.KEY
        if is_misspelt and field.keys and not sharing:
            field.refuse(f"unknown key; did you mean {mig_parted.KEY!r}?")
    if sharing and (releases.has_chart_keys(document) or releases.dialect_of(document)):
        sharing[0].warn(
            "is read as the plugin's own config; if these are Helm values, the chart ignores "
            f"`sharing` here, and it belongs in `{releases.likely_dialect(document).home}`"
        )
    if mig_parted.KEY in document.keys:
        kept = {k: f.node for k, f in document.as_mapping().items() if k != mig_parted.KEY}
        document = document._replace(node=document.node._replace(value=kept))
    return documents.read_plugin_form(document)


def _resembles_a_config(document: Field) -> bool:
    """Whether some key is the plugin's, though misspelt or at the wrong level."""
    version, resources = document.get("version"), document.get("resources")
    if version and str(version.value).lower() == "v1":
        return True
    if document.keys == {"nvidia"} or document.keys & _BOTTLEROCKET_ONLY:
        return True
    if resources and isinstance(resources.value, list):  # a kustomization lists files
        return any(item.keys & {"replicas", "pattern"} for item in resources.as_list())
    known = ("flags", "sharing", "imex", mig_parted.KEY, *plugin.LAYOUT["sharing"], "migStrategy")
    keys = list(document.as_mapping())[:100]
    return any(hints.nearest(key, known, 0.8) or hints.in_text(key) for key in keys) or all(
        hints.for_key(key, "", plugin.LAYOUT) for key in keys
    )


def _read_body(body: Field, *, is_config: bool) -> Config:
    """A config that something else holds, as data or as text."""
    if isinstance(body.value, dict):
        return _read_document(body, is_config=is_config)
    text = body.as_document()
    if documents.is_toml(text.content):
        return _read_toml(text, body.notes)
    first, later = _parse(text, body.notes)
    config = _read_document(first, is_config=is_config)
    documents.warn_of_later(first, later)
    return config


def _read_found(found: Search, name: str | None) -> Config:
    found.containers = containers.layered(found.containers)
    by_values = {id(release.values): release for release in found.releases}
    found.layouts = [
        held
        for held in found.layouts
        if not ((own := by_values.get(id(held.chart))) and own.is_beaten(*_LAYOUT_DATA, held.name))
    ]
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
        for kept in () if found.layouts else _layout_maps(found):
            kept.warn(containers.where_to_look(kept))
    optional = bool(configs) and config_name != ""
    mig = _read_layout(found, layout_name, optional=optional) if found.layouts else None
    flags = {**_flags_beside_layouts(found), **config.flags}
    return config._replace(flags=flags, mig=mig or config.mig, plugin_form=False)


def _layout_maps(found: Search) -> list[Field]:
    """The names of the ConfigMaps from which releases take their layouts."""
    names = (release.setting(*releases.LAYOUTS, "name") for release in found.releases)
    return [name for name in names if name and name.value not in _NO_OWN_LAYOUTS]


def _flags_beside_layouts(found: Search) -> Mapping[str, object]:
    """They never compete with a config, and count only where the file has no other."""
    bodies = (held.body for held in found.layouts if held.chart is None)
    beside = [b for b in bodies if shapes.has_own_section(b) and not shapes.has_sharing(b)]
    if len(beside) == 1 and not found.configs:
        return _read_body(beside[0], is_config=True).flags
    for body in beside:
        body.warn("flags beside MIG layouts have no effect here; move them into the config")
    return {}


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
    if held is None or not held.name:
        return Config(releases.flags(found.releases))
    is_kept_as_text = held.chart is not None or any(
        c.is_config_map and held in c.configs for c in found.containers
    )
    config = _read_body(held.body, is_config=is_kept_as_text)
    if config.plugin_form and isinstance(held.body.value, dict) and is_kept_as_text:
        held.body.warn("Kubernetes and Helm need text here; end the line with `|-`")
    if not config.plugin_form and not held.chart:  # Bottlerocket runs a plugin of its own
        return config
    flags = releases.flags(containers.releases_for(held, found.containers))
    return config._replace(flags={**config.flags, **flags})


def _read_layout(found: Search, name: str | None, *, optional: bool) -> MigSettings | None:
    """`optional`: a fault in layouts that nobody asked for must not cost the node its sharing."""
    if name == "":
        return None
    try:
        layouts = list(chain.from_iterable(map(_layouts_in, found.layouts)))
        return mig_parted.read(_prefer_named(found, layouts, name).body)
    except ConfigError as error:
        if name is not None or not optional:
            raise
        found.layouts[0].body.notes.warn(f"{error}{NO_LAYOUT_TAKEN}")
        return None


def _layouts_in(held: Held) -> list[Held]:
    document = held.body
    if isinstance(document.value, str):
        document, _ = _parse(document.as_document(), document.notes)
    if mig_parted.KEY not in document.keys:
        document.refuse(f"{mig_parted.KEY} is not at the top level; put it beside `version`")
    layouts = mig_parted.layouts(document)
    if not shapes.has_own_section(document):
        mig_parted.refuse_other_keys(document)
    return [Held(name, body, held.chart, held.owner) for name, body in layouts.items()]


def _prefer_named(found: Search, layouts: list[Held], name: str | None) -> Held:
    """As for configs, the ConfigMap that a release names comes first, and another is warned of."""
    maps = _layout_maps(found)
    owners = [each.value for each in maps]
    named = [held for held in layouts if maps and (held.chart or held.owner in owners)]
    if named and (name is None or containers.called(name, named)):
        with suppress(ConfigError):
            return _choose_layout(found, named, name, layouts)
    held = _choose_layout(found, layouts, name, layouts)
    if not named:
        containers.warn_of_other_map(held, next(iter(maps), None))
    return held


def _choose_layout(found: Search, layouts: list[Held], name: str | None, every: list[Held]) -> Held:
    place = found.layouts[0].body
    stated = releases.agreed(
        (release, release.setting(*releases.LAYOUTS, "default")) for release in found.releases
    )
    if name is not None:
        return containers.pick(
            name, layouts if containers.called(name, layouts) else [*found.configs, *layouts], place
        )
    if stated and (stated.value != _NO_LAYOUT or containers.called(_NO_LAYOUT, every)):
        return containers.pick(stated.as_text(), layouts, stated)
    if len(layouts) > 1:
        place.refuse(
            f"holds {len(layouts)} MIG layouts; pick one with {place.notes.flag}: "
            + containers.listing(layouts)
        )
    return layouts[0]
