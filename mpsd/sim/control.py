"""Install the stand-in for NVIDIA's control binary and MPS server (see `mpsd.sim.mps`)."""

import os
import sys
from pathlib import Path

import mpsd
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY

_LAUNCHER = """\
#!{python} -IS
import sys
sys.path.append({library!r})
from mpsd.sim.mps.{module} import main
sys.exit(main(sys.argv[1:]))
"""


def install(directory: Path) -> Path:
    """Write both programs' launchers, and return the control binary's path."""
    directory.mkdir(parents=True, exist_ok=True)
    # The interpreter behind the virtual environment, whose own path may not suit a `#!` line.
    python = os.path.realpath(sys.executable)
    library = str(Path(mpsd.__file__).resolve().parent.parent)
    for name, module in ((CONTROL_BINARY, "front_end"), (SERVER_BINARY, "server")):
        launcher = directory / name
        launcher.write_text(_LAUNCHER.format(python=python, library=library, module=module))
        launcher.chmod(0o755)
    return directory / CONTROL_BINARY
