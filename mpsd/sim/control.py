"""Install the stand-in for NVIDIA's control binary and MPS server (see `mpsd.sim.mps`)."""

import os
import sys
from pathlib import Path

import mpsd
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY

_MODULES = {CONTROL_BINARY: "front_end", SERVER_BINARY: "server"}
_LAUNCHER = """\
#!{interpreter}
import sys
{extend_path}from mpsd.sim.mps.{module} import main
sys.exit(main(sys.argv[1:]))
"""


def launchers(interpreter: str, library: Path | None = None) -> dict[str, str]:
    """The text of both programs' launchers, by the program's name.

    `interpreter` is what follows `#!`, with its flags. `library` is the directory that holds
    the mpsd package, for an interpreter that would not find it.
    """
    extend_path = "" if library is None else f"sys.path.append({str(library)!r})\n"
    return {
        name: _LAUNCHER.format(interpreter=interpreter, extend_path=extend_path, module=module)
        for name, module in _MODULES.items()
    }


def install(directory: Path) -> Path:
    """Write both programs' launchers, and return the control binary's path."""
    directory.mkdir(parents=True, exist_ok=True)
    # The interpreter behind the virtual environment, whose own path may not suit a `#!` line.
    python = os.path.realpath(sys.executable)
    library = Path(mpsd.__file__).resolve().parent.parent
    for name, text in launchers(f"{python} -IS", library).items():
        launcher = directory / name
        launcher.write_text(text)
        launcher.chmod(0o755)
    return directory / CONTROL_BINARY
