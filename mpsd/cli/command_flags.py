"""What the commands that run a user's command have in common."""

import argparse

from mpsd.config import values
from mpsd.config.model import MemoryLimit
from mpsd.config.tree import Field
from mpsd.errors import ConfigError
from mpsd.spec import ALL_THREADS, MIN_THREADS


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [FLAGS] -- COMMAND [ARGUMENT ...]"
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def command_of(args: argparse.Namespace, program: str) -> tuple[str, ...]:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise ConfigError(f"no command given; as in `{program} -- python train.py`")
    return tuple(command)


def positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def percentage(text: str) -> int:
    number = text.removesuffix("%")
    if not (number.isdecimal() and MIN_THREADS <= int(number) <= ALL_THREADS):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a whole percentage from {MIN_THREADS} to {ALL_THREADS}"
        )
    return int(number)


def memory_limit(text: str) -> MemoryLimit:
    if (limit := _as_in_a_config(text)) is None:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size with its unit (8Gi, 500M), a percentage (25%) or none"
        )
    return limit


def mebibytes(text: str) -> int:
    if not ((limit := _as_in_a_config(text)) and limit.mib):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size with its unit, as 4Gi or 500Mi")
    return limit.mib


def _as_in_a_config(text: str) -> MemoryLimit | None:
    try:
        return values.memory_limit(Field.of_flag(text))
    except ConfigError:
        return None
