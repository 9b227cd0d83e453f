"""Rewrite the parts of the manual that come from the code. Run it as `make docs`."""

import argparse
import copy
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mpsd.cli.main import COMMANDS, command_parser
from mpsd.cli.parser import Parser
from mpsd.supervisor.lifecycle import diagram

DOCS = Path(__file__).parent
_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def _parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from action.choices.values()


def _meaning(flag: argparse.Action) -> tuple[str, str]:
    return flag.option_strings[-1], (flag.help or "") % vars(flag)


def _help(parser: argparse.ArgumentParser) -> str:
    _usage, _, text = parser.format_help().partition("\n\n")
    return re.sub(r"(?m)^options:\n(?!  )\n?", "", re.sub(r"(?m)^  -h, --help .*\n", "", text))


def _reference() -> str:
    parsers = [parser for name in COMMANDS for parser in _parsers(command_parser(name))]
    flags = {
        parser: [flag for flag in parser._actions if flag.option_strings and flag.dest != "help"]
        for parser in parsers
    }
    uses = Counter(_meaning(flag) for own in flags.values() for flag in own)
    # A flag that commands describe differently is shared in its commonest sense alone.
    shared = dict(meaning for meaning, number in reversed(uses.most_common()) if number > 1)
    common, sections = Parser(prog="mpsd", add_help=False), []
    for parser, own in flags.items():
        names = []
        for flag in own:
            if (meaning := _meaning(flag)) in shared.items():
                if meaning[0] not in common._option_string_actions:
                    common._add_action(copy.copy(flag))
                names.append(meaning[0])
                flag.help = argparse.SUPPRESS
        level = "#" * len(parser.prog.split())
        also = f"\n[Shared flags](#shared-flags): `{' '.join(names)}`\n" if names else ""
        sections.append(f"{level} {parser.prog}\n\n```text\n{_help(parser).rstrip()}\n```\n{also}")
    return "\n".join([f"## Shared flags\n\n```text\n{_help(common)}```\n", *sections])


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
