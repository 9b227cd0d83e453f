"""The man page and shell completion, from the program's own parsers."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import shtab

from mpsd.cli.main import COMMANDS, command_parser, main_parser


def completion(shell: str) -> str:
    top = argparse.ArgumentParser(prog="mpsd")
    top.add_argument("--version", action="version", help="show the version")
    commands = top.add_subparsers()
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, parents=[command_parser(name)], add_help=False)
    for parser in _with_subcommands(top):
        for action in parser._actions:
            if action.type is Path:
                hint = shtab.DIRECTORY if action.metavar == "DIR" else shtab.FILE
                vars(action)["complete"] = hint
    return str(shtab.complete(top, shell))


def man_page(version: str) -> str:
    top = main_parser()
    lines = [f'.TH MPSD 1 "" "mpsd {version}"', ".nh", ".ad l", ".SH NAME"]
    lines += [r"mpsd \- supervise NVIDIA's Multi-Process Service", ".SH SYNOPSIS"]
    lines += [_escaped(top.usage or ""), ".SH DESCRIPTION", *_paragraphs(top.epilog or "")]
    for name, summary in COMMANDS.items():
        lines += _item(name, summary)
    lines.append(".SH COMMANDS")
    for name in COMMANDS:
        for parser in _with_subcommands(command_parser(name)):
            lines += [f".SS {_escaped(parser.prog)}", *_paragraphs(parser.description or "")]
            formatter = parser._get_formatter()
            for action in parser._actions:
                hidden = action.help == argparse.SUPPRESS or action.dest == "help"
                if not hidden and not _nests(action):
                    text = formatter._expand_help(action) if action.help else ""
                    lines += _item(formatter._format_action_invocation(action), text)
            lines += _paragraphs(parser.epilog or "")
    return "\n".join([*lines, ".SH SEE ALSO", "The manual, in /usr/share/doc/mpsd.", ""])


def _with_subcommands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    yield parser
    for action in parser._actions:
        for child in _nests(action):
            yield from _with_subcommands(child)


def _nests(action: argparse.Action) -> list[argparse.ArgumentParser]:
    return list(action.choices.values()) if isinstance(action, argparse._SubParsersAction) else []


def _item(term: str, text: str) -> list[str]:
    return [".TP", rf"\fB{_escaped(term)}\fR", _escaped(text) or r"\&"]


def _paragraphs(text: str) -> list[str]:
    """One that has indented lines is a table or examples, and keeps its layout."""
    lines = []
    for paragraph in map(_escaped, filter(None, text.split("\n\n"))):
        laid_out = re.search(r"(?m)^ ", paragraph)
        lines += [".PP", *([".nf", paragraph, ".fi"] if laid_out else [paragraph])]
    return lines


def _escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return re.sub(r"(?m)^\.", r"\\&.", text)
