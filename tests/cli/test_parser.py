import os
import socket
from pathlib import Path

import pytest

from mpsd.cli.main import COMMANDS, command_parser, main
from mpsd.errors import ConfigError
from mpsd.text import format_duration


@pytest.fixture
def parse(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("MPSD_", "CONFIG_FILE", "MIG_STRATEGY")):
            monkeypatch.delenv(name)

    def parse(*flags, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return command_parser("run").parse_args(flags)

    return parse


def test_a_flag_beats_our_variable_which_beats_nvidias(parse):
    assert parse(CONFIG_FILE="theirs").config_file == Path("theirs")
    assert parse(MPSD_CONFIG_FILE="ours").config_file == Path("ours")
    assert parse("--config-file=flag").config_file == Path("flag")


@pytest.mark.parametrize(("text", "value"), [("true", True), ("1", True), ("No", False)])
def test_a_switch_comes_from_the_environment_too(parse, text, value):
    assert parse(MPSD_STANDALONE=text).standalone is value


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5", 5), ("500ms", 0.5), ("2m", 120), (".5h", 1800), ("1m30s", 90), ("1s500ms", 1.5)],
)
def test_durations(parse, text, seconds):
    assert parse("--drain-timeout", text).drain_timeout == seconds


@pytest.mark.parametrize("seconds", [0, 45, 60, 200, 3600, 11520, 86400, 1051200])
def test_a_printed_duration_is_taken_back(parse, seconds):
    assert parse("--drain-timeout", format_duration(seconds)).drain_timeout == seconds


def test_the_longest_duration_is_one_that_a_system_call_takes(parse):
    with socket.socket(socket.AF_UNIX) as waiting:
        waiting.settimeout(parse("--drain-timeout", "999999999d").drain_timeout)
        assert waiting.gettimeout() > 3650 * 86400


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("MPSD_PROBE_INTERVAL", "0"),
        ("MPSD_PROBE_INTERVAL", "nan"),
        ("MPSD_DRAIN_TIMEOUT", "-1"),
        ("MPSD_DRAIN_TIMEOUT", "1m30"),
        ("MPSD_NO_WATCH", "maybe"),
        ("MIG_STRATEGY", "both"),
    ],
)
def test_a_bad_variable_is_refused_by_name(parse, name, text):
    with pytest.raises(ConfigError, match=name):
        parse(**{name: text})


def test_a_misspelt_command_gets_the_nearest(capsys):
    assert main(["statsu"]) == 2
    assert "did you mean 'status'?" in capsys.readouterr().err


@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_a_jobs_own_flags_do_not_hide_a_variable(monkeypatch, dashes):
    monkeypatch.setenv("MPSD_ROOT", "/ours")
    monkeypatch.setenv("MPSD_TIMEOUT", "9")
    args = command_parser("exec").parse_args(["--timeout=1", *dashes, "train", "--root", "data"])
    assert (args.root, args.timeout) == (Path("/ours"), 1)


def test_a_scoped_variable_beats_the_bare_one_and_reaches_no_other_command(parse):
    assert parse(MPSD_ROOT="/all", MPSD_RUN_ROOT="/run").root == Path("/run")
    assert command_parser("stop").parse_args([]).root == Path("/all")


@pytest.mark.parametrize("name", ["MPSD_DISABLE", "MPSD_MIG_DISABLE", "MPSD_MIG_PLAN_DISABLE"])
def test_a_destructive_variable_is_named(parse, capsys, name):
    parse(**{"MPSD_DISABLE": "false", name: "true"})
    assert command_parser("mig").parse_args(["plan"]).disable
    assert f"--disable comes from {name} " in capsys.readouterr().err
    assert command_parser("mig").parse_args(["plan", "--disable"]).disable
    assert not capsys.readouterr().err


def test_no_variable_names_two_flags():
    parsers, meanings = [command_parser(name) for name in COMMANDS], {}
    for parser in parsers:
        for action in parser._actions:
            if action.option_strings:
                flag = action.option_strings[-1]
                for variable in parser.variables(action):
                    assert meanings.setdefault(variable, flag) == flag, variable
            elif isinstance(action.choices, dict):
                parsers += action.choices.values()
    assert meanings["MPSD_MOUNT_SHM_ROOT"] == meanings["MPSD_MIG_APPLY_ROOT"] == "--root"


def test_a_date_without_dashes_is_no_number_of_seconds():
    compact, dashed = (
        command_parser("incidents").parse_args(["--since", day]).since
        for day in ("20260301", "2026-03-01")
    )
    assert compact == dashed
