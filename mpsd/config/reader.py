"""Tell a config's form by its content, and read it.

The plugin's own form is on the start-up path of `mpsd run`, so the others are imported on demand.
"""

import re
from collections.abc import Iterator
from itertools import chain

from mpsd.config import decoding, plugin, yaml_tree
from mpsd.config.model import Config
from mpsd.config.tree import Field, Node, Notes, Text
from mpsd.errors import ConfigError

_PLUGIN_KEYS = {"version", "flags", "sharing"}
# After any comments: a table's header, or `key =`.
_TOML = re.compile(r"""(?:\s|#.*)*+(?:\[+ *"?settings\b|\[[^\],{\n]+\]|[\w."' -]++\t*=)""")
_ROOT_LINE = rb"""(?m)^[^#\n]*?\bmpsRoot"?: *(?:"(/[^"\\\n\0]*)"|'(/[^'\n\0]*)'|(/[^\s,}\0]*))"""
_BASE64 = re.compile(r"[A-Za-z0-9+/]{40}[A-Za-z0-9+/\n]*+={0,2}\s*+")


def read_config(data: bytes, source: str, *, name: str | None = None) -> Config:
    """`source` names the file in messages, and `name` picks among several configs in it.

    Raises ConfigError, and nothing else, whatever the bytes.
    """
    content, odd_line = decoding.plain_spaces(decoding.decode(data, source))
    notes = Notes(source, odd_line)
    config = _read(Text(content), notes, name or None, outermost=True)
    return config._replace(
        warnings=notes.warnings,
        standalone_only=tuple(notes.standalone_only),
        plugin_refusals=tuple(notes.plugin_refusals),
    )


def salvage_root(data: bytes) -> str | None:
    """`flags.mpsRoot` of a file that is refused, if its line is whole and no other differs."""
    found = {b"".join(spellings) for spellings in re.findall(_ROOT_LINE, data)}
    return found.pop().decode(errors="surrogateescape") if len(found) == 1 else None


def _read(text: Text, notes: Notes, name: str | None, *, outermost: bool) -> Config:
    if _BASE64.fullmatch(text.content):
        raise ConfigError(
            f"{notes.source}:{text.first_line}: this is base64, as EC2 returns user data; "
            "decode it with `base64 -d`"
        )
    if _TOML.match(text.content):
        from mpsd.config import bottlerocket, toml_tree

        _only_one(notes, name)
        return bottlerocket.read(Field(toml_tree.parse(text, notes), notes), needs_prefix=True)

    documents = (Field(node, notes) for node in yaml_tree.documents(_unindent(text, notes), notes))
    first = next(documents, Field(Node(None, text.first_line), notes))
    if outermost and not _is_plugin_form(first):
        later = list(documents)
        if config := _read_held([first, *later], name):
            return config
        documents = (document for document in later)
    _only_one(notes, name)
    config = _read_document(first)
    if _any_content(documents):
        notes.warn(
            f"{notes.source}:{first.node.line}: only this first YAML document has any effect; "
            "remove what follows its `---`"
        )
    return config


def _unindent(text: Text, notes: Notes) -> Text:
    """YAML takes a document with a margin as it is, unless the margin is tabs or moves a `---`."""
    margin = re.search(r"^([ \t]*+)[^#\n]", text.content, re.MULTILINE)
    if margin is None or not margin[1]:
        return text
    if margin[1][0] == " " and f"\n{margin[1]}---" not in f"\n{text.content}":
        return text
    notes.tolerate(
        f"{notes.source}:{text.first_line}: the device plugin will refuse a file that is indented "
        "like this; start its outermost lines in the first column"
    )
    lines = (line.removeprefix(margin[1]) for line in text.content.split("\n"))
    return text._replace(content="\n".join(lines))


def _is_plugin_form(document: Field) -> bool:
    keys = document.value if isinstance(document.value, dict) else {}
    return "kind" not in keys and not _PLUGIN_KEYS.isdisjoint(map(str.casefold, keys))


def _read_held(documents: list[Field], name: str | None) -> Config | None:
    """The chosen config of a ConfigMap or the like. None if this is no such file."""
    if not any(document.value for document in documents):
        return None
    from mpsd.config import containers

    found = list(chain.from_iterable(map(containers.find, documents)))
    if not found:
        return None
    for document in documents:
        for stray in filter(None, map(document.get, ("flags", "sharing"))):
            stray.warn("has no effect outside a config; indent it into one")
    _, body, chart = containers.choose(found, name)
    if isinstance(body.value, dict):
        config = _read_document(body)
        if config.plugin_form:
            body.warn("Kubernetes and Helm need text here; end the line with `|-`")
    else:
        config = _read(body.as_document(), body.notes, None, outermost=False)
    flags = {**config.flags, **(containers.chart_flags(chart) if chart else {})}
    return config._replace(flags=flags, plugin_form=False)


def _read_document(document: Field) -> Config:
    if isinstance(document.value, dict) and not _is_plugin_form(document):
        from mpsd.config import bottlerocket

        if bottlerocket.holds_settings(document):
            return bottlerocket.read(document, needs_prefix=False)
        if (kind := document.get("kind")) and not document.get("sharing"):
            kind.refuse(
                "this Kubernetes object holds no sharing settings; pass the device plugin's "
                "ConfigMap, or the config inside it"
            )
    notes = document.notes
    if notes.odd_spaces_line:
        notes.tolerate(
            f"{notes.source}:{notes.odd_spaces_line}: the device plugin will misread or refuse the "
            "no-break or invisible spaces that start on this line; retype them as plain spaces"
        )
    return plugin.read(document)


def _only_one(notes: Notes, name: str | None) -> None:
    if name is not None:
        notes.warn(f"{notes.source}: --config-name has no effect: the file is a single config")


def _any_content(documents: Iterator[Field]) -> bool:
    try:
        return any(document.value is not None for document in documents)
    except ConfigError:  # the plugin never gets this far either
        return True
