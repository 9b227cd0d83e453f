"""Mount the tmpfs that the device plugin gives MPS pods as /dev/shm, at ROOT/shm.

For containers, and for hosts without the mount unit of `mpsd install`. Whatever is mounted there
already is left alone, because running pods may be using it.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from mpsd.cli import options
from mpsd.host import shm
from mpsd.text import printable

EXAMPLES = """
mpsd mount-shm
mpsd mount-shm --root /mps --size 16G
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    add_size(parser, "--size")


def add_size(parser: ArgumentParser, flag: str) -> None:
    parser.add_argument(
        flag,
        type=_size,
        default=shm.DEFAULT_SIZE,
        metavar="SIZE",
        help="the most that the tmpfs holds: 512M, 16Gi or a share of the memory "
        "(default: %(default)s)",
    )


def execute(args: Namespace) -> int:
    path = options.find_layout(args).shm
    if shm.ensure_mounted(path, args.size):
        print(f"mounted a tmpfs of {args.size} at {printable(str(path))}")
    else:
        print(f"{printable(str(path))} is mounted already, and is left as it is")
    return 0


def _size(text: str) -> str:
    """In the kernel's spelling. To the kernel, 0 would mean no limit and 010 would be octal."""
    match = re.fullmatch(
        r"([1-9][0-9]{0,17})|([1-9][0-9]{0,8}[KMG]|[1-9][0-9]{0,3}T)I?B?", text.upper()
    )
    if match:
        return match[1] or match[2]
    if re.fullmatch(r"([1-9][0-9]?|100)%", text):
        return text
    raise ArgumentTypeError(f"{text!r} is not a size above zero, such as 512M, 16Gi or 50%")
