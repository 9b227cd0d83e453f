"""Find the root that a refused config names, so that a typo does not lose the running daemons."""

import re
from contextlib import suppress
from itertools import starmap

from mpsd.config import decoding, documents, plugin, whole_file
from mpsd.config.reader import read_config
from mpsd.config.tree import Field, Notes, Text, TreeNode
from mpsd.errors import ConfigError

_MAX_ROOT_LINES = 100  # each costs a parse
# A comment, damage, braces that may have opened on an earlier line, or the next key.
_PLAIN_END = r"\s#|[\r\0}]|,(?!\S)|\s\w++:(?!\S)"
# What stands before the key, and its value as written.
_ROOT_LINE = (
    r"""(?m)^([^#\n]*?)\b(?i:mpsRoot)["']? *: *("(?:[^"\\\n]|\\.)*+"|'(?:[^'\n]|'')*+'|.*)"""
)


def salvage_root(data: bytes, name: str | None = None) -> str | None:
    """The root of a file that is refused: as if it were whole, if its config can still be picked.

    Else that of its only `mpsRoot` line, which under a `name` may be another config's.
    """
    with suppress(ConfigError):
        content, _ = decoding.plain_spaces(decoding.decode(data, ""))
        chosen = whole_file.chosen_in(Text(content), Notes("", None), name or None)
        if chosen.root_of_releases:
            return chosen.root_of_releases
        if chosen.config:
            return _stated_root(chosen.config)
        if chosen.beside_layouts and (root := _stated_root(chosen.beside_layouts)):
            return root  # else the typo may hide a config that states one
    return None if name else _root_line(data.decode(errors="surrogateescape"))


def _mentions_root(node: TreeNode) -> bool:
    if isinstance(value := node.value, dict):
        return any("mpsroot" in key.lower() or _mentions_root(each) for key, each in value.items())
    if isinstance(value, list):
        return any(map(_mentions_root, value))
    return isinstance(value, str) and "mpsroot" in value.lower()


def _stated_root(body: Field) -> str | None:
    if not isinstance(body.value, str):
        # If it is refused, the file's lines are searched, and they may be another config's.
        return plugin.stated_root(body) if _mentions_root(body.node) else None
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
