"""Parsed values that know where they came from, so that every message has file, line and key."""

import re
from collections.abc import Callable, Collection, Set
from typing import NamedTuple, NoReturn

from mpsd import keep_released_names
from mpsd.config import hints
from mpsd.errors import ConfigError
from mpsd.spec import MAX_CONFIG_BYTES

keep_released_names(__name__)

MAX_BYTES = MAX_CONFIG_BYTES
MAX_DEPTH = 64
MAX_VALUES = 50_000  # 1 MiB holds ten times as many, which would take seconds
MAX_INTEGER = (1 << 63) - 1
NAME_FLAG = "--config-name"
MAX_WARNINGS = 50
TOO_DEEP = f"nested more than {MAX_DEPTH} deep, which no config is; check that it is the right file"
TOO_MANY = f"more than {MAX_VALUES} values, which no config has; check that it is the right file"


class TreeNode(NamedTuple):
    value: bool | int | float | str | list["TreeNode"] | dict[str, "TreeNode"] | None
    line: int
    body_line: int | None = None  # where the text of a `|` block begins


class Text(NamedTuple):
    """A document: the whole file, or a string inside it."""

    content: str
    first_line: int = 1
    verbatim: bool = True  # its lines are lines of the file

    def line(self, offset: int) -> int:
        """The line of the file that holds this document's line, counted from 0."""
        return self.first_line + offset if self.verbatim else self.first_line


class Notes:
    """What reading one file had to say about it, short of refusing it."""

    def __init__(self, source: str, odd_spaces_line: int | None, flag: str = NAME_FLAG) -> None:
        self.source = source
        self.flag = flag  # that picks among its configs
        self.odd_spaces_line = odd_spaces_line  # the first whose spaces had to be made plain
        self.standalone_only: list[str] = []
        self.plugin_refusals: list[str] = []
        self._warnings: list[str] = []
        self._left_out = 0

    @property
    def full(self) -> bool:
        return len(self._warnings) >= MAX_WARNINGS

    @property
    def warnings(self) -> tuple[str, ...]:
        rest = [f"{self.source}: and {self._left_out} more warnings"] if self._left_out else []
        return (*self._warnings, *rest)

    def warn(self, message: str) -> None:
        if self.full:
            self._left_out += 1
        else:
            self._warnings.append(message)

    def tolerate(self, message: str) -> None:
        """Warn of something that mpsd reads and the device plugin does not."""
        self.warn(message)
        self.refused_by_plugin(message)

    def needs_standalone(self, message: str) -> None:
        if len(self.standalone_only) < MAX_WARNINGS:
            self.standalone_only.append(message)

    def refused_by_plugin(self, message: str) -> None:
        if len(self.plugin_refusals) < MAX_WARNINGS:
            self.plugin_refusals.append(message)


class Field(NamedTuple):
    """A node and the keys that lead to it. Each `as_` method checks a type, or refuses."""

    node: TreeNode
    notes: Notes
    path: str = ""

    @property
    def value(self) -> object:
        return self.node.value

    @property
    def keys(self) -> Set[str]:
        """None at all, unless it is a mapping."""
        return self.node.value.keys() if isinstance(self.node.value, dict) else frozenset()

    @property
    def where(self) -> str:
        place = f"{self.notes.source}:{self.node.line}"
        return f"{place}: {self.path}" if self.path else place

    def refuse(self, problem: str) -> NoReturn:
        raise ConfigError(f"{self.where}: {problem}")

    def warn(self, problem: str) -> None:
        self.notes.warn(f"{self.where}: {problem}")

    def tolerate(self, what: str, fix: str) -> None:
        self.notes.tolerate(self.plugin_refusal(what, fix))

    def plugin_refusal(self, what: str, fix: str) -> str:
        return f"{self.where}: the device plugin will refuse {what}; {fix}"

    def expected(self, what: str, choices: Collection[str] = ()) -> NoReturn:
        hint = hints.for_value(self.value, choices)
        self.refuse(f"expected {what}, found {describe(self.value)}{hint}")

    def get(self, *keys: str) -> "Field | None":
        """The field that these keys lead to, if there is one and it is not null."""
        field = self
        for key in keys:
            if not isinstance(field.node.value, dict) or key not in field.node.value:
                return None
            field = field._child(key, field.node.value[key])
        return None if field.value is None else field

    @staticmethod
    def of_flag(text: str) -> "Field":
        """A flag's value, to be read as a config's is. It has no file for messages to name."""
        return Field(TreeNode(text, 1), Notes("", None))

    @property
    def plugin_keys(self) -> set[str]:
        """In lower case: the plugin takes the keys of its sections in any."""
        return {key.casefold() for key in self.keys}

    def spellings(self, *keys: str) -> list["Field"]:
        """`get` of these `plugin_keys`, in each way that they are written."""
        written = sorted(key for key in self.keys if key.casefold() in keys)
        return list(filter(None, map(self.get, written)))

    def as_mapping(self) -> dict[str, "Field"]:
        """Null counts as empty."""
        if self.value is None:
            return {}
        if not isinstance(self.node.value, dict):
            self.expected("keys with values")
        return {key: self._child(key, node) for key, node in self.node.value.items()}

    def as_list(self) -> list["Field"]:
        """Null counts as empty."""
        if self.value is None:
            return []
        if not isinstance(self.node.value, list):
            self.expected("a list, each item starting with `- `")
        return [Field(n, self.notes, f"{self.path}[{i}]") for i, n in enumerate(self.node.value)]

    def as_text(self) -> str:
        if not isinstance(self.value, str):
            self.expected("text")
        return self.value

    def as_document(self) -> Text:
        """Text that is a config in its turn. Null counts as empty."""
        body_line = self.node.body_line
        content = "" if self.value is None else self.as_text()
        return Text(content, body_line or self.node.line, verbatim=body_line is not None)

    def as_choice(self, choices: Collection[str]) -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            self.expected(" or ".join(choices), choices)
        return self.value

    def as_bool(self, on_quotes: "OnQuotes") -> bool:
        value = self.value
        if isinstance(value, str) and value.lower() in ("true", "false"):
            on_quotes(self)
            return value.lower() == "true"
        if not isinstance(value, bool):
            self.expected("true or false", ("true", "false"))
        return value

    def as_int(self, low: int, high: int, on_quotes: "OnQuotes", what: str = "") -> int:
        value = self.value
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        elif isinstance(value, str) and re.fullmatch(r"0|[1-9][0-9]{0,18}", value):
            on_quotes(self)
            value = int(value)
        if type(value) is not int or not low <= value <= high:
            self.expected(what or f"a whole number from {low} to {high}")
        return value

    def _child(self, key: str, node: TreeNode) -> "Field":
        name = key if re.fullmatch(r"[\w-]{1,60}", key, re.ASCII) else describe(key)
        return Field(node, self.notes, f"{self.path}.{name}" if self.path else name)


# What to do about a number or a boolean in quotes: that depends on who else reads the file.
OnQuotes = Callable[[Field], None]


def describe(value: object) -> str:
    """A value for a message: short, and safe to print."""
    if value is None:
        return "nothing"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "keys with values"
    if isinstance(value, str):
        return hints.quoted(value)
    return "a huge number" if isinstance(value, int) and abs(value) > 1 << 64 else str(value)
