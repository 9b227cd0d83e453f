"""Run the real supervisor on a simulated node with eight V100s, without root or a GPU.

It starts MPS in a temporary root, kills the control daemon, changes the replicas, puts two tiers on
one GPU, and stops. It uses NVIDIA's control binary if there is one, else a built-in stand-in.
"""

from argparse import ArgumentParser, Namespace

from mpsd import demo
from mpsd.cli.parser import add_control_binary
from mpsd.cli.plan_view import PlanView
from mpsd.gpu.model import Node
from mpsd.plan import Plan

EXAMPLES = """
mpsd demo
mpsd demo --verbose
"""


def configure(parser: ArgumentParser) -> None:
    add_control_binary(parser)
    parser.add_argument("--verbose", action="store_true", help="show the supervisor's log too")


def execute(args: Namespace) -> int:
    demo.show(args.control_binary, _table, verbose=args.verbose)
    return 0


def _table(plan: Plan, node: Node) -> str:
    return PlanView(plan, node.gpus).daemons_table()
