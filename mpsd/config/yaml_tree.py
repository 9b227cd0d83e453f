"""YAML or JSON as the device plugin's parser (go-yaml 2, then JSON) sees it.

PyYAML supplies the events only. Its own loader has other scalars (`1e1`, `y`, `1:30`), merges in
another order, keeps no lines, and puts no bound on depth or aliases.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from mpsd.config import hints
from mpsd.config.tree import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_VALUES,
    TOO_DEEP,
    TOO_MANY,
    Notes,
    Text,
    TreeNode,
    describe,
)
from mpsd.errors import ConfigError

Scalar = None | bool | int | float | str

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    f"{_TAG}bool": (bool,),
    f"{_TAG}int": (int,),
    f"{_TAG}float": (int, float),
    f"{_TAG}null": (type(None),),
}
_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in (
        ("y yes true on", True),
        ("n no false off", False),
        ("null ~", None),
        (".inf +.inf -.inf .nan", math.inf),  # all alike: JSON has none of them
    )
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_WORDS.update({"": None, ".NaN": math.inf})
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def resolve(plain: str) -> Scalar:
    """What a scalar without quotes means."""
    if plain in _WORDS:
        return _WORDS[plain]
    if plain[0] in "0123456789+-.":
        digits = plain.replace("_", "")
        if match := _INTEGER.fullmatch(digits):
            return int(digits, 8 if match[2] else 0)
        if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
            return number
    return plain


class Extent:
    """What has been parsed so far, were the aliases written out."""

    size = 0  # a lower bound, in bytes
    values = 0

    @property
    def exceeded(self) -> bool:
        return self.size > MAX_BYTES or self.values > MAX_VALUES


def documents(text: Text, notes: Notes, spent: Extent | None = None) -> Iterator[TreeNode]:
    """Each document in turn. A later one is not parsed until it is asked for.

    Texts that are given the same `spent` share the bounds on size.
    """
    return _Builder(text, notes, spent or Extent()).documents()


class _Builder:
    def __init__(self, text: Text, notes: Notes, spent: Extent) -> None:
        self._text = text
        self._notes = notes
        self._anchors: dict[str, tuple[TreeNode, int, int, int]] = {}  # with size, values, height
        self._spent = spent
        self._deepest = 0

    def documents(self) -> Iterator[TreeNode]:
        try:
            self._next = _LOADER(self._text.content).get_event
            while (event := self._next()) is not None:
                if isinstance(event, yaml.DocumentStartEvent):
                    yield self._node(self._next(), 1)
        except yaml.MarkedYAMLError as error:
            marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark]
            too_deep = "nesting depth" in str(error.problem)  # a newer libyaml's own limit
            self._refuse(TOO_DEEP if too_deep else f"not valid YAML: {error.problem}", *marks)
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            self._refuse(f"not valid YAML: {str(error).splitlines()[0]}", 0)

    def _refuse(self, problem: str, *offsets: int) -> NoReturn:
        offset, message = hints.for_syntax(self._text.content, offsets, problem)
        raise ConfigError(f"{self._notes.source}:{self._text.line(offset)}: {message}") from None

    def _node(self, event: Any, depth: int) -> TreeNode:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        size, values = self._spent.size, self._spent.values
        deepest, self._deepest = self._deepest, 0
        line = self._text.line(event.start_mark.line)
        if isinstance(event, yaml.ScalarEvent):
            self._grow(event, len(event.value), 1, depth - 1)
            is_block = event.style == "|" and self._text.verbatim
            node = TreeNode(self._scalar(event), line, line + 1 if is_block else None)
        else:
            self._grow(event, 1, 1, depth)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = TreeNode(self._list(depth) if is_list else self._mapping(depth), line)
        if event.anchor:
            extent = self._spent.size - size, self._spent.values - values, self._deepest - depth
            self._anchors[event.anchor] = (node, *extent)
        self._deepest = max(deepest, self._deepest)
        return node

    def _grow(self, event: Any, size: int, values: int, depth: int) -> None:
        self._spent.size += size
        self._spent.values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            problem = TOO_DEEP
        elif not self._spent.exceeded:
            return
        elif isinstance(event, yaml.AliasEvent) or self._spent.size > MAX_BYTES:
            problem = f"aliases expand past {MAX_BYTES >> 20} MiB or {MAX_VALUES} values; use fewer"
        else:
            problem = TOO_MANY
        line = self._text.line(event.start_mark.line)
        raise ConfigError(f"{self._notes.source}:{line}: {problem}")

    def _alias(self, event: Any, depth: int) -> TreeNode:
        if event.anchor not in self._anchors:
            self._refuse(
                f"the alias {describe('*' + event.anchor)} has no finished anchor before it; "
                "define one, or put the text in quotes",
                event.start_mark.line,
            )
        node, size, values, height = self._anchors[event.anchor]
        self._grow(event, size, values, depth + height)
        return node

    def _scalar(self, event: Any) -> Scalar:
        types = _TAGGED_TYPES.get(event.tag)
        if event.style == '"' and "/" in event.value:
            written = self._text.content[event.start_mark.index : event.end_mark.index]
            if "\\/" in written.replace("\\\\", ""):
                line = self._text.line(event.start_mark.line)
                self._notes.tolerate(
                    f"{self._notes.source}:{line}: the device plugin will refuse the escape \\/ "
                    "although it is valid JSON; write a plain /"
                )
        if types is None and (event.tag or not event.implicit[0]):
            return str(event.value)
        value = resolve(event.value)
        if value == math.inf or (types and type(value) not in types):
            self._refuse(
                f"the device plugin cannot read {describe(event.value)}; quote it, with no tag",
                event.start_mark.line,
            )
        return value

    def _list(self, depth: int) -> list[TreeNode]:
        items = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._node(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, TreeNode]:
        items: dict[str, TreeNode] = {}
        written: set[str] = set()
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._node(event, depth + 1)
            if key.value is None or isinstance(key.value, dict | list):
                self._refuse("a key must be text; check the line's colon", event.start_mark.line)
            name = key.value if isinstance(key.value, str) else describe(key.value)
            node = self._node(self._next(), depth + 1)
            is_merge = name == "<<" and isinstance(event, yaml.ScalarEvent) and event.implicit[0]
            if is_merge:
                added = self._merged(node, event)
            else:
                added = {name: TreeNode(node.value, key.line, node.body_line)}
            # Unlike in the YAML standard, a merge also overrides the keys that precede it.
            for again in sorted(written.intersection(added)):
                self._notes.warn(
                    f"{self._notes.source}:{items[again].line}: {describe(again)} has no effect: "
                    f"line {key.line} sets it again; remove one of them"
                )
            items.update(added)
            if not is_merge:
                written.add(name)
        return items

    def _merged(self, node: TreeNode, event: Any) -> dict[str, TreeNode]:
        merged: dict[str, TreeNode] = {}
        for part in reversed(node.value) if isinstance(node.value, list) else [node]:
            if not isinstance(part.value, dict):
                self._refuse("`<<` merges mappings only; point it at one", event.start_mark.line)
            merged.update(part.value)
        return merged
