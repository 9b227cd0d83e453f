"""Text for terminals and logs."""

import sys
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Escape whatever could end a line or drive a terminal, so that foreign text stays text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    """As in "1 client" and "2 clients"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in left-aligned columns, in the manner of kubectl."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"mpsd: warning: {printable(warning)}", file=sys.stderr)
