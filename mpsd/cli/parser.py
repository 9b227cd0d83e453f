"""An argument parser whose flags can also come from the environment."""

import argparse
import os
import re
from contextlib import suppress
from typing import Any, NoReturn, Self

from mpsd.errors import ConfigError
from mpsd.nvidia import CONTROL_BINARY
from mpsd.spec import LOG_FORMAT
from mpsd.startup import ipaddress, pathlib
from mpsd.text import parse_duration, print_warnings

# What NVIDIA's programs read. MPSD_<FLAG> beats these.
_NVIDIA_VARIABLES = {"config_file": "CONFIG_FILE", "mig_strategy": "MIG_STRATEGY"}
_DESTRUCTIVE = ("disable", "remove")  # switches that nobody should get unawares
_FOR_EVER_S = 1e9 - 1  # the most seconds that can be typed; far more overflows a system call
_TRUTH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

vars(argparse)["_"] = str  # mpsd has no translations, and the search for one is 3 % of `status`


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # A fixed width keeps the help the same as the manual, and spares importing shutil.
        super().__init__(prog, max_help_position=32, width=100)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **options)

    @classmethod
    def with_examples(cls, prog: str, description: str, examples: str) -> Self:
        return cls(prog=prog, description=description.strip(), epilog=examples_section(examples))

    def add_subparsers(self, **options: Any) -> Any:
        return super().add_subparsers(prog=self.prog, **options)  # argparse may colour its own

    def variables(self, flag: argparse.Action) -> list[str]:
        """The first that is set counts: MPSD_MIG_APPLY_ROOT, MPSD_MIG_ROOT, MPSD_ROOT."""
        _, *command = self.prog.split()
        name = flag.option_strings[-1].lstrip("-")
        scopes = (command[:length] for length in range(len(command), -1, -1))
        ours = ["_".join(["mpsd", *scope, name]).replace("-", "_").upper() for scope in scopes]
        return [*ours, _NVIDIA_VARIABLES[flag.dest]] if flag.dest in _NVIDIA_VARIABLES else ours

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see `{self.prog} --help`)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        flags = [a for a in self._actions if a.option_strings and a.default != argparse.SUPPRESS]
        parsed, rest = super().parse_known_args(args, namespace)
        words = list(args or ())
        for action in self._actions:
            if action.nargs == argparse.REMAINDER:  # another program's words
                del words[len(words) - len(getattr(parsed, action.dest)) :]
        given = {word.partition("=")[0] for word in words}
        for flag in flags:
            if given.isdisjoint(flag.option_strings):
                self._take_from_environment(flag, parsed)
        return parsed, rest

    def _take_from_environment(self, flag: argparse.Action, parsed: argparse.Namespace) -> None:
        for variable in self.variables(flag):
            if text := os.environ.get(variable):
                try:
                    setattr(parsed, flag.dest, self._convert(flag, text))
                except argparse.ArgumentError as error:
                    self.error(f"{variable}: {error.message}")
                if flag.dest in _DESTRUCTIVE and getattr(parsed, flag.dest):
                    origin = f"{flag.option_strings[-1]} comes from {variable} in the environment"
                    print_warnings([origin])
                return

    def _convert(self, flag: argparse.Action, text: str) -> object:
        if flag.nargs == 0:
            if text.lower() not in _TRUTH:
                raise argparse.ArgumentError(flag, f"{text!r} is neither true nor false")
            return flag.const if _TRUTH[text.lower()] else flag.default
        value = self._get_value(flag, text)
        self._check_value(flag, value)
        return value


def examples_section(examples: str) -> str:
    return "\n  ".join(["examples:", *examples.strip().splitlines()])


def add_log_format(parser: argparse.ArgumentParser) -> None:
    """Not in `options`, whose imports the holder would keep in memory."""
    parser.add_argument(
        "--log-format", choices=("text", "json"), default=LOG_FORMAT, help="(default: %(default)s)"
    )


def add_control_binary(
    parser: argparse.ArgumentParser, what: str = "NVIDIA's control binary"
) -> None:
    described = f"{what} (default: {CONTROL_BINARY}, on PATH)"
    parser.add_argument("--control-binary", type=pathlib.Path, metavar="PATH", help=described)


def duration(text: str) -> float:
    if (seconds := parse_duration(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 5, 500ms or 1m30s")
    return min(seconds, _FOR_EVER_S)


def positive_duration(text: str) -> float:
    if (seconds := duration(text)) <= 0:
        raise argparse.ArgumentTypeError("the duration must be more than zero")
    return seconds


def listen_address(text: str) -> tuple[str, int]:
    """From "9410", ":9410", "10.0.0.7:9410" or "[::]:9410". No names: a look-up could block."""
    match = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([0-9.]*)|localhost):)?([0-9]{1,5})", text)
    if match and 0 < int(match[3]) < 65536:
        with suppress(ValueError):
            return str(ipaddress.ip_address(match[1] or match[2] or "127.0.0.1")), int(match[3])
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a port with an optional IP address, such as 9410 or 0.0.0.0:9410"
    )
