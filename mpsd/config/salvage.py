"""Find the root that a refused config names, so that a typo does not lose the running daemons."""

import re
from contextlib import suppress
from itertools import starmap

from mpsd.config import decoding, documents, plugin, whole_file
from mpsd.config.reader import read_config
from mpsd.config.tree import Field, Notes, Text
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
        body, of_releases = whole_file.chosen_in(Text(content), Notes("", None), name or None)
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
