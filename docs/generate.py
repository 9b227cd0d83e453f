"""Rewrite the parts of the manual that come from the code. Run it as `make docs`."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from mpsd.cli.main import COMMANDS, command_parser
from mpsd.supervisor.lifecycle import diagram

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def _parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from action.choices.values()


def _reference() -> str:
    sections = []
    for name in COMMANDS:
        for parser in _parsers(command_parser(name)):
            level = "#" * len(parser.prog.split())
            _usage, _, text = parser.format_help().partition("\n\n")
            text = re.sub(r"(?m)^  -h, --help .*\n", "", text).replace("options:\n\n", "")
            sections.append(f"{level} {parser.prog}\n\n```text\n{text}```\n")
    return "\n".join(sections)


def pages() -> dict[Path, str]:
    """Each page, as it should be."""
    parts = {"architecture.md": f"```mermaid\n{diagram()}\n```\n", "commands.md": _reference()}
    return {
        DOCS / name: _GENERATED.sub(lambda _, part=part: part, (DOCS / name).read_text())
        for name, part in parts.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
