"""`mps-control-daemon`: mpsd under the name, flags and habits of NVIDIA's program.

  mps-control-daemon [--config-file FILE] [--mig-strategy STRATEGY]    is `mpsd run`
  mps-control-daemon mount-shm                                         is `mpsd mount-shm`

CONFIG_FILE and MIG_STRATEGY work as they do for NVIDIA's program. So do the other flags of those
two commands, and their variables, such as MPSD_RUN_ROOT. Three defaults differ from `mpsd run`:

  MPSD_ROOT=/mps        where NVIDIA's pods have the root
  MPSD_WHEN_IDLE=wait   stay up with MPS off: a container that exits is started again
  MPSD_NO_WATCH=true    read the config again on SIGHUP alone, as the device plugin does
"""

import os
import sys
from collections.abc import Sequence

from mpsd import __version__
from mpsd.host import linux, own_name
from mpsd.nvidia import CONTAINER_ROOT
from mpsd.startup import cli_main

DEFAULTS = {"MPSD_ROOT": CONTAINER_ROOT, "MPSD_WHEN_IDLE": "wait", "MPSD_NO_WATCH": "true"}

# Go reads a flag with one dash as it does with two.
_GO_SPELLINGS = ("-config-file", "-mig-strategy", "-help", "-version")


def main() -> int:
    own_name.hold_back_sighup()
    words = translate(sys.argv[1:])
    if not {"--help", "-h", "help"}.isdisjoint(words):
        print(__doc__, end="")
        return 0
    if not {"--version", "-v"}.isdisjoint(words):
        print(f"mps-control-daemon (mpsd {__version__})")
        return 0
    for name, value in DEFAULTS.items():
        os.environ[name] = os.environ.get(name) or value
    if words[0] == "run":
        own_name.take()
        linux.adopt_orphans()
    return cli_main.main(words)


def translate(arguments: Sequence[str]) -> list[str]:
    """The `mpsd` command line that means the same."""
    words = ["-" + word if word.partition("=")[0] in _GO_SPELLINGS else word for word in arguments]
    # NVIDIA's flags may stand before mount-shm, which has no use for them.
    rest = words
    while rest and rest[0].partition("=")[0] in ("--config-file", "--mig-strategy"):
        rest = rest[1:] if "=" in rest[0] else rest[2:]
    return rest if rest[:1] == ["mount-shm"] else ["run", *words]
