"""Run a command under a private MPS daemon, or not at all. Needs no root, config or supervisor.

The daemon serves the GPUs that the caller can see, and no GPU setting changes. Its limits, which
count for each process, have read back before the command starts; without flags there are none.
Under srun or mpirun, a step's ranks on a node share one daemon, and the last one out stops it.
"""

import argparse
from pathlib import Path

from mpsd.config import values
from mpsd.config.model import MemoryLimit
from mpsd.config.tree import Field, Notes, TreeNode
from mpsd.errors import ConfigError
from mpsd.job.plan import Limits
from mpsd.job.run import JobOptions, run_job

EXAMPLES = """
mpsd job -- ./run-four-copies.sh
srun -n 8 mpsd job -- ./simulate
mpirun -n 4 mpsd job --clients 4 -- ./simulate
CUDA_VISIBLE_DEVICES=1 mpsd job --threads 25 --memory 8Gi -- python serve.py
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clients",
        type=positive,
        metavar="N",
        help="divide each GPU's threads and memory among this many processes",
    )
    parser.add_argument(
        "--threads", type=percentage, metavar="N", help="the percentage of threads for each process"
    )
    parser.add_argument(
        "--memory",
        type=_memory,
        metavar="SIZE",
        help="the GPU memory for each process, such as 8Gi, 25%% or none",
    )
    add_command(parser)


def execute(args: argparse.Namespace) -> int:
    limits = Limits(args.threads, args.memory, args.clients)
    command = command_of(args, "mpsd job")
    return run_job(JobOptions(command, limits, args.control_binary))


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.usage = f"{parser.prog} [FLAGS] -- COMMAND [ARGUMENT ...]"
    add_control_binary(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def add_control_binary(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--control-binary", type=Path, metavar="PATH", help="NVIDIA's, if it is not on PATH"
    )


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
    if not (number.isdecimal() and 1 <= int(number) <= 100):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole percentage from 1 to 100")
    return int(number)


def _memory(text: str) -> MemoryLimit:
    try:
        return values.memory_limit(Field(TreeNode(text, 1), Notes("", None)))
    except ConfigError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a size with its unit (8Gi, 500M), a percentage (25%) or none"
        ) from None
