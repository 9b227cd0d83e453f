"""Read a config of any form."""

import re
from contextlib import suppress
from itertools import starmap

from mpsd.config import decoding, documents, plugin
from mpsd.config.model import Config
from mpsd.config.tree import NAME_FLAG, Field, Notes, Text, TreeNode
from mpsd.errors import ConfigError
from mpsd.startup import config_forms

_MAX_ROOT_LINES = 100  # each costs a parse
# A comment, damage, braces that may have opened on an earlier line, or the next key.
_PLAIN_END = r"\s#|[\r\0}]|,(?!\S)|\s\w++:(?!\S)"
# What stands before the key, and its value as written.
_ROOT_LINE = (
    r"""(?m)^([^#\n]*?)\b(?i:mpsRoot)["']? *: *("(?:[^"\\\n]|\\.)*+"|'(?:[^'\n]|'')*+'|.*)"""
)


def read_config(
    data: bytes, source: str, *, name: str | None = None, flag: str = NAME_FLAG
) -> Config:
    """`source` names the file in messages, and `name`, given with `flag`, picks a config in it.

    Raises ConfigError, and nothing else, whatever the bytes.
    """
    content, odd_line = decoding.plain_spaces(decoding.decode(data, source))
    text, notes = Text(content), Notes(source, odd_line, flag)
    config = _read_plain(text, notes, name or None)
    if config is None:
        notes = Notes(source, odd_line, flag)
        config = config_forms.read(text, notes, name or None)
    return config._replace(
        warnings=notes.warnings,
        standalone_only=tuple(notes.standalone_only),
        plugin_refusals=tuple(notes.plugin_refusals),
    )


def salvage_root(data: bytes, name: str | None = None) -> str | None:
    """The root of a file that is refused: as if it were whole, if its config can still be picked.

    Else that of its only `mpsRoot` line, which under a `name` may be another config's.
    """
    with suppress(ConfigError):
        content, _ = decoding.plain_spaces(decoding.decode(data, ""))
        body, of_releases = config_forms.chosen_in(Text(content), Notes("", None), name or None)
        if of_releases:
            return of_releases
        if body:
            return _stated_root(body)
    return None if name else _root_line(data.decode(errors="surrogateescape"))


def _stated_root(body: Field) -> str | None:
    if not isinstance(body.value, str):
        # If it is refused, the file's lines are searched, and they may be another config's.
        return plugin.stated_root(body) if "mpsroot" in repr(body.node).casefold() else None
    try:
        return plugin.stated_root(documents.first_in(body))
    except ConfigError:
        return _root_line(body.value)


def _root_line(text: str) -> str | None:
    lines = set(re.findall(_ROOT_LINE, text))
    roots = set(filter(None, starmap(_root_in, lines))) if len(lines) <= _MAX_ROOT_LINES else set()
    return roots.pop() if len(roots) == 1 else None


def _root_in(before: str, value: str) -> str | None:
    if not value.startswith(("'", '"')):
        value = re.split(_PLAIN_END + ("|," if "{" in before else ""), value, maxsplit=1)[0]
    try:
        line = f"flags:\n  mpsRoot: {value}".encode(errors="surrogateescape")
        root = read_config(line, "").mps_root
    except ConfigError:
        return None
    return root if root and root.startswith("/") else None  # else more likely a placeholder


def _read_plain(text: Text, notes: Notes, name: str | None) -> Config | None:
    """The usual file: one document in the plugin's own form. None for any other."""
    if documents.is_toml(text.content):
        return None
    found = documents.parse(text, notes)
    try:
        first = next(found, Field(TreeNode(None, 1), notes))
        if not documents.is_plain(first) or next(found, None) is not None:
            return None
    except ConfigError:  # what to say depends on the form
        return None
    documents.warn_of_name(notes, name)
    return documents.read_plugin_form(first)
