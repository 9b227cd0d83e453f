"""Stop the supervisor and its daemons, and give each GPU back its compute mode.

It needs no live supervisor: after a crash or a detach it tears down what the saved state records.
Clients that are still running at half of the stop timeout are terminated.
"""

from argparse import ArgumentParser, Namespace

from mpsd.agent.stop import stop_node
from mpsd.cli import host_flags, options

EXAMPLES = """
mpsd stop
mpsd stop --root /mps
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    host_flags.add_host_flags(parser)
    options.add_services(parser)


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    if stop_node(options.of(args), layout):
        print(
            "stopped: mpsd has no daemon left, and each GPU has the compute mode that it had before"
        )
    else:
        print(f"nothing is running on {layout.root}")
    return 0
