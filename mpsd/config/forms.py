"""Tell the form of one document by its content, and read the config that it is."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from mpsd.config import (
    bottlerocket,
    documents,
    hints,
    mig_parted,
    plugin,
    releases,
    shapes,
    toml_tree,
)
from mpsd.config.model import Config
from mpsd.config.search import Search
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
_BOTTLEROCKET_ONLY = {"motd", "host-containers"}  # in its settings, whatever the variant


def read_toml(text: Text, notes: Notes) -> Config:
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


def parse(text: Text, notes: Notes) -> tuple[Field, Iterator[Field]]:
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


def is_plugin_form(document: Field) -> bool:
    keys = document.plugin_keys
    if "kind" in keys or not keys & shapes.OWN_SECTIONS:
        return bool(keys) and (documents.is_plain(document) or _has_only_stray_keys(document))
    return "version" in keys or not (
        releases.has_chart_keys(document) or document.get(*releases.CHART.configs)
    )


def is_bottlerocket(body: Field) -> bool:
    """Of data or text, by its shape alone, so also of settings that are then refused."""
    if isinstance(body.value, str):
        if documents.is_toml(body.value):
            return True
        with suppress(ConfigError):
            body = documents.first_in(body)
    return bool(body.keys) and not is_plugin_form(body) and bottlerocket.holds_settings(body)


def _has_only_stray_keys(document: Field) -> bool:
    """The plugin's version, beside keys that hold no config. It ignores them, a chart's too."""
    version = document.get("version")
    if not version or version.value not in ("v1", "") or "kind" in document.keys:
        return False
    found = Search()
    found.add(document)
    return not (found.configs or found.layouts or found.unreadable or found.elsewhere)


def read_document(document: Field, *, is_config: bool = False) -> Config:
    """A document that wraps nothing. `is_config`: its place says so, whatever its keys."""
    if document.keys and is_bottlerocket(document):
        return bottlerocket.read(document, needs_prefix=False)
    if not is_plugin_form(document) and document.value:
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


def read_body(body: Field, *, is_config: bool) -> Config:
    """A config that something else holds, as data or as text."""
    if isinstance(body.value, dict):
        return read_document(body, is_config=is_config)
    text = body.as_document()
    if documents.is_toml(text.content):
        return read_toml(text, body.notes)
    first, later = parse(text, body.notes)
    config = read_document(first, is_config=is_config)
    documents.warn_of_later(first, later)
    return config
