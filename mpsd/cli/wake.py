"""Start mpsd.service's supervisor if there is none, and the config has changed since it last ran.

The units of `mpsd install` run this, because with MPS off no process is left to watch the file.
A unit that was stopped stays stopped.
"""

from argparse import ArgumentParser, Namespace

from mpsd.agent.wake import if_supervised, wake
from mpsd.cli import options, reload

EXAMPLES = """
mpsd wake
mpsd wake --reload
"""


def configure(parser: ArgumentParser) -> None:
    reload.configure(parser)
    parser.add_argument(
        "--reload", action="store_true", help="if there is a supervisor, do `mpsd reload` first"
    )


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    if args.reload:
        with if_supervised(layout):
            reload.execute(args)
    wake(options.of(args), layout, args.timeout)
    return 0
