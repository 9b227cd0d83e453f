"""The likely cause of a mistake, and its fix."""

import re
from collections.abc import Collection, Mapping, Sequence

from mpsd.startup import difflib

NO_FORM = (
    "this is none of the forms that mpsd reads: the device plugin's config, mig-parted's config, "
    "Bottlerocket's settings, the values of the plugin's Helm chart or of the GPU Operator, "
    "or a YAML or JSON manifest that holds one of them"
)

_COMMENT = "a comment starts with #, not {}, and JSON has none; remove it"

# Not compiled here: every start imports this module, and few need it.
_TEMPLATE = r"\{\{|\$\{|\{%|\$\("
_TYPOGRAPHIC_QUOTE = "[\u2018-\u201f\u00ab\u00bb]"
_TYPOGRAPHIC_DASH = "[\u2010-\u2015\u2212]"


def quoted(text: str) -> str:
    """Text for a message: short, and safe to print."""
    return repr(text if len(text) <= 70 else f"{text[:67]}...")


def nearest(word: str, choices: Collection[str], cutoff: float = 0.7) -> str | None:
    by_letters = {_letters(choice): choice for choice in choices}
    matches = difflib.get_close_matches(_letters(word[:100]), by_letters, n=1, cutoff=cutoff)
    return by_letters[matches[0]] if matches else None


def _letters(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def in_text(text: str) -> str | None:
    """What a template or a word processor left in this text."""
    if re.search(_TEMPLATE, text):
        return "this is an unrendered template; render it, or write the value in"
    if re.search(_TYPOGRAPHIC_QUOTE, text):
        return 'it has typographic quotes; retype them as plain " quotes'
    if re.search(_TYPOGRAPHIC_DASH, text):
        return "it has a typographic dash; retype it as a plain -"
    return None


def for_value(value: object, choices: Collection[str]) -> str:
    """The end of a message about a wrong value; empty if there is no good guess."""
    if not isinstance(value, str):
        return ""
    if cause := in_text(value):
        return f": {cause}"
    if match := nearest(value, choices):
        return f"; did you mean {match!r}?"
    if re.match(r"[\w-]+:\S", value):
        return "; put a space after the colon"
    return ""


def for_key(key: str, here: str, layout: Mapping[str, Collection[str]]) -> str | None:
    """The fix for a key that the section `here` lacks. `layout` has the keys of every section."""
    if cause := in_text(key):
        return cause
    # A key that exists elsewhere beats a loose likeness here, but not another spelling here.
    for cutoff in (1.0, 0.7):
        if match := nearest(key, layout[here], cutoff):
            return f"did you mean {match!r}?"
        homes = {home: nearest(key, keys, max(cutoff, 0.85)) for home, keys in layout.items()}
        if found := {home: match for home, match in homes.items() if match}:
            places = " or ".join(f"under {home}" if home else "at the top level" for home in found)
            return f"{next(iter(found.values()))!r} belongs {places}"
    return None


def for_comment(content: str) -> tuple[int, str] | None:
    """The line (from 0) and message for a // or /* that opens the text, or stands in JSON.

    To YAML it is text, so the parser trips over it lines later, if at all.
    """
    if re.match(r"(?:\s|#.*)*+[{/]", content):
        for match in re.finditer(r""""(?:[^"\\\n]|\\.)*+"?|#.*|(?<![^\s{\[,])(/[/*])""", content):
            if match[1]:
                return content.count("\n", 0, match.start()), _COMMENT.format(match[1])
    return None


def for_syntax(content: str, offsets: Sequence[int], problem: str) -> tuple[int, str]:
    """The line (from 0) and message for a parser's complaint about the lines at `offsets`."""
    lines = content.split("\n")
    first = min(offsets[0], len(lines) - 1) if offsets else 0
    if (comment := for_comment(content)) and comment[0] <= first:
        return comment
    for offset in (first, *offsets[1:], first - 1):  # parsers often notice a line late
        line = lines[offset] if 0 <= offset < len(lines) else ""
        if cause := in_text(line.partition(" #")[0]):
            return offset, f"cannot read {quoted(line.strip())}: {cause}"
        if line.lstrip().startswith("```"):
            return offset, "this is a Markdown code fence; remove it, and the closing one"
        if line.lstrip().startswith("//"):
            return offset, _COMMENT.format("//")
        if "YAML" in problem and re.match(r" *(- *)?\t", line):
            return offset, "this line is indented with a tab, which YAML forbids; use spaces"
    if ";" not in problem:
        problem += "; check the indentation, quotes and brackets on this line and the one before"
    return first, problem
