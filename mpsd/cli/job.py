"""Run a command under a private MPS daemon, or not at all. Needs no root, config or supervisor.

The daemon serves the GPUs that the caller can see, and no GPU setting changes. Its limits have read
back before the command starts; without flags there are none. They count for each process, and one
can shed its memory limit.
Under srun or mpirun, a step's ranks on a node share one daemon, and the last one out stops it.
"""

import argparse

from mpsd.cli import command_flags
from mpsd.cli.command_flags import memory_limit, percentage, positive
from mpsd.cli.parser import add_control_binary
from mpsd.job.plan import JobLimits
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
        type=memory_limit,
        metavar="SIZE",
        help="the GPU memory for each process, such as 8Gi, 25%% or none",
    )
    add_control_binary(parser)
    command_flags.add_command(parser)


def execute(args: argparse.Namespace) -> int:
    limits = JobLimits(args.threads, args.memory, args.clients)
    command = command_flags.command_of(args, "mpsd job")
    return run_job(JobOptions(command, limits, args.control_binary))
