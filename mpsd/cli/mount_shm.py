"""Mount the tmpfs that the device plugin gives MPS pods as /dev/shm, at ROOT/shm.

For containers, and for hosts without the mount unit of `mpsd install`. Whatever is mounted there
already is left alone, because running pods may be using it.
"""

from argparse import ArgumentParser, Namespace

from mpsd import keep_released_names
from mpsd.cli import host_flags, options
from mpsd.host import shm
from mpsd.text import printable

keep_released_names(__name__)

EXAMPLES = """
mpsd mount-shm
mpsd mount-shm --root /mps --size 16G
"""


def configure(parser: ArgumentParser) -> None:
    options.add_root(parser)
    options.add_config(parser)
    host_flags.add_size(parser, "--size")


def execute(args: Namespace) -> int:
    path = options.find_layout(args).shm
    if shm.ensure_mounted(path, args.size):
        print(f"mounted a tmpfs of {args.size} at {printable(str(path))}")
    else:
        print(f"{printable(str(path))} is mounted already, and is left as it is")
    return 0
