"""TOML as a tree with lines. tomllib parses; a scan beside it finds lines and bounds the depth."""

import re
import tomllib
from typing import Any

from mpsd.config import hints
from mpsd.config.tree import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, Notes, Text, TreeNode
from mpsd.errors import ConfigError

Keys = tuple[str, ...]

# Closing quotes are optional, so that an unclosed string is passed over once.
_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*'?|#[^\n]*|[\w-]+|[\[\]{}=,\n]""",
    re.DOTALL,
)


def parse(text: Text, notes: Notes) -> TreeNode:
    lines = _scan(text, notes)

    def build(value: Any, keys: Keys, line: int, depth: int) -> TreeNode:
        line = lines.get(keys, line)
        if isinstance(value, dict | list) and depth > MAX_DEPTH:
            raise ConfigError(f"{notes.source}:{line}: {TOO_DEEP}")
        if isinstance(value, dict):
            return TreeNode(
                {k: build(v, (*keys, k), line, depth + 1) for k, v in value.items()}, line
            )
        if isinstance(value, list):
            return TreeNode([build(item, keys, line, depth + 1) for item in value], line)
        return TreeNode(value if isinstance(value, int | float) else str(value), line)

    try:
        return build(tomllib.loads(text.content), (), text.line(0), 1)
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        number = re.match(r"line ([0-9]+)", place)
        offset = int(number[1]) - 1 if number else text.content.rstrip().count("\n")
        if problem == "Invalid value":
            problem += '; text goes in double quotes, as in "mps", and true and false in lower case'
        elif problem.startswith("Cannot"):
            problem += "; give each table and key once"
        offset, message = hints.for_syntax(
            text.content, [offset], f"not valid TOML: {problem:.200}"
        )
        raise ConfigError(f"{notes.source}:{text.line(offset)}: {message}") from None


def _scan(text: Text, notes: Notes) -> dict[Keys, int]:
    """The line of each table and key, but for those inside inline tables.

    It runs first because tomllib recurses on brackets, and is quadratic in a key's dots.
    """
    lines: dict[Keys, int] = {}
    table: Keys = ()
    words: list[str] = []
    offset = brackets = values = 0
    in_value = False
    for match in _TOKEN.finditer(text.content):
        token = match[0]
        if token in "[]{}=,\n":
            if words and not in_value and token in "]=":
                keys = tuple(words) if token == "]" else (*table, *words)
                table = keys if token == "]" else table
                for end in range(len(keys), 0, -1):
                    if keys[:end] in lines:
                        break
                    lines[keys[:end]] = text.line(offset)
            brackets += (token in "[{") - (token in "]}")
            in_value = token == "=" or (in_value and (token != "\n" or brackets > 0))
            words.clear()
        elif token[0] != "#":
            words.append(token.strip("\"'"))
        values += token[0] not in "]}=,\n#"
        if brackets > MAX_DEPTH or len(words) > MAX_DEPTH or values > MAX_VALUES:
            problem = TOO_MANY if values > MAX_VALUES else TOO_DEEP
            raise ConfigError(f"{notes.source}:{text.line(offset)}: {problem}")
        offset += token.count("\n")
    return lines
