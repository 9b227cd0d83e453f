"""Offer a device again that `run --watch-xids` took out after a fatal Xid.

For after a reset, on a driver that cannot say by itself that the GPU is well. A running supervisor
follows within 5 s.
"""

from argparse import ArgumentParser, Namespace

from mpsd.cli import options
from mpsd.root.xid_marks import marks_on, remove_mark
from mpsd.text import printable

EXAMPLES = """
mpsd clear-xids 2
mpsd clear-xids all --root /mps
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "device",
        metavar="DEVICE",
        help="a GPU's index or UUID, which takes in its slices; a slice's UUID; or `all`",
    )
    options.add_root(parser)
    options.add_config(parser)


def execute(args: Namespace) -> int:
    layout = options.find_layout(args)
    chosen = marks_on(layout, args.device)
    for mark in chosen:
        remove_mark(layout, mark)
        print(printable(f"{mark.device}: cleared Xid {mark.code}"))
    if not chosen:
        print(printable(f"no device on {layout.root} has had a fatal Xid"))
    return 0
