"""Text for terminals and logs."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

SAID_BY = "mpsd: "

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_AMOUNT = f"{_NUMBER}(ms|[dhms])"


def printable(text: str) -> str:
    """Escape whatever could end a line or drive a terminal, so that foreign text stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    """As in "1 client" and "2 clients"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def format_duration(seconds: float) -> str:
    """The two largest units, as in 45s, 3m20s and 12d4h."""
    whole = max(int(seconds), 0)
    for (unit, size), (lesser, lesser_size) in pairwise(_SECONDS.items()):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // lesser_size}{lesser}"
    return f"{whole}s"


def parse_duration(text: str) -> float | None:
    """Seconds, from "5", "500ms", "2.5m" or whatever `format_duration` prints."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_AMOUNT})+", text):
        return None
    sizes = {**_SECONDS, "ms": 0.001}
    return sum(float(number) * sizes[unit] for number, unit in re.findall(_AMOUNT, text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in left-aligned columns, in the manner of kubectl."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def say(text: str) -> None:
    print(f"{SAID_BY}{printable(text)}", file=sys.stderr, flush=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def some_of(names: Iterable[str], most: int = 5) -> str:
    first = list(islice(names, most + 1))
    return ", ".join(first[:most]) + (", ..." if first[most:] else "")
