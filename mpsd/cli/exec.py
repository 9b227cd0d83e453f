"""Run a command as an MPS client of a resource, or not at all.

A CUDA program that cannot reach a control daemon silently runs without MPS and its limits. This
waits until the resource is ready and this user can reach its daemon, sets the share's variables,
and becomes the command. Where a process can have only one GPU, it gets the least used. Asking for
more than the share is exit 2. The command can still shed its memory limit.
"""

import argparse
import os
from functools import cache

from mpsd import keep_released_names
from mpsd.cli import command_flags, options
from mpsd.cli.parser import duration
from mpsd.exec.launch import Launch, become
from mpsd.exec.request import ShareRequest
from mpsd.gpu.callers_gpus import callers_numbers
from mpsd.spec import Priority
from mpsd.text import say

keep_released_names(__name__)

EXAMPLES = """
mpsd exec -- python train.py --epochs 3
mpsd exec --resource gpu-small --timeout 5m -- ./serve
mpsd exec --threads 10 --memory 2Gi --priority low -- ./batch
CUDA_VISIBLE_DEVICES=2 mpsd exec -- ./nbody
"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    parser.add_argument(
        "--resource", metavar="NAME", help="a resource or tier; needed only if the node has several"
    )
    parser.add_argument(
        "--threads",
        type=command_flags.percentage,
        metavar="N",
        help="the percentage of the GPU's threads, if less than the share's",
    )
    parser.add_argument(
        "--memory",
        type=command_flags.mebibytes,
        metavar="SIZE",
        help="GPU memory, such as 4Gi, if less than the share's; the command then sees one GPU",
    )
    parser.add_argument(
        "--priority",
        choices=[priority.value for priority in Priority],
        help="a hint to the GPU (default: the share's)",
    )
    parser.add_argument(
        "--timeout",
        type=duration,
        default=60.0,
        metavar="TIME",
        help="how long to wait for the resource (default: 60s)",
    )
    command_flags.add_command(parser)


def execute(args: argparse.Namespace) -> int:
    command = command_flags.command_of(args, "mpsd exec")
    threads, memory_mib, priority = map(vars(args).get, ("threads", "memory", "priority"))
    request = ShareRequest(
        args.resource, threads, memory_mib, Priority(priority) if priority else None
    )
    launch = Launch(options.find_layout(args), request, os.environ, cache(callers_numbers), say)
    become(command, launch.await_environment(args.timeout))
