import argparse
import re
import shlex
from pathlib import Path

import pytest

from mpsd import __version__
from mpsd.agent.options import Options
from mpsd.agent.start import EXIT_DETACHED
from mpsd.cdi.spec import KIND
from mpsd.cli import control_daemon
from mpsd.cli.main import COMMANDS, command_parser, main
from mpsd.dra.slices import DRIVER
from mpsd.spec import MAX_TICK_S
from mpsd.supervisor.stop_budget import CLIENTS, DAEMONS
from mpsd.workloads.eviction import GRACE_S


def commands_under(name):
    yield [name]
    for action in command_parser(name)._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from ([name, word] for word in action.choices)


def output_of(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        main(words)
    assert ending.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples_that_parse(name, capsys):
    for words in commands_under(name):
        examples = output_of(capsys, *words, "--help").partition("\nexamples:\n")[2]
        uses = re.findall(rf"\bmpsd {name}\b([^|&;<>#\n]*)", examples)
        assert uses, f"`mpsd {' '.join(words)} --help` has no example"
        for use in uses:
            command_parser(name).parse_args(shlex.split(use))


def test_the_version(capsys):
    assert output_of(capsys, "--version") == f"mpsd {__version__}\n"


def test_a_default_that_help_spells_out_is_the_flags_own():
    parsers, checked = [command_parser(name) for name in COMMANDS], 0
    for parser in parsers:
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
            elif said := re.search(r"\(default: ([0-9][^ )]*)\)", action.help or ""):
                assert action.type(said[1].replace("%%", "%")) == action.default, action.dest
                checked += 1
    assert checked > 10


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ("run", f"exit {EXIT_DETACHED}"),
        ("run", str(Options(cdi_dir=Path("DIR")).cdi_file)),
        ("run", KIND),
        ("dra", DRIVER),
        ("evict", f"SIGKILL after {GRACE_S:g} s"),
        ("clear-xids", f"within {MAX_TICK_S:g} s"),
        *((command, {0.5: "half"}.get(CLIENTS.of(DAEMONS.of(1)))) for command in ("run", "stop")),
    ],
)
def test_help_names_what_the_code_uses(command, value, capsys):
    assert value in " ".join(output_of(capsys, command, "--help").split())


def test_the_drop_ins_help_has_its_defaults():
    assert dict(re.findall(r"(MPSD_\w+)=(\S+)", control_daemon.__doc__)) == control_daemon.DEFAULTS
