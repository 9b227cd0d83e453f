"""A little colour, on a terminal only, and never with NO_COLOR (https://no-color.org)."""

import os
import sys

RED, GREEN, YELLOW, DIM = "31", "32", "33", "2"


def on_terminal() -> bool:
    """Whether standard output takes escape codes."""
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, colour: str) -> str:
    if os.environ.get("NO_COLOR") or not on_terminal():
        return text
    return f"\x1b[{colour}m{text}\x1b[0m"
