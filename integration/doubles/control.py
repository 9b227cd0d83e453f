"""The control binaries that tests run: NVIDIA's 535, 550 and 555, and the stand-in."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from integration.cache import CACHE
from integration.waiting import DEADLINE_S, eventually
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY
from mpsd.sim.control import install

STAND_IN = "stand-in"
GET_THREADS = "get_default_active_thread_percentage"

_GATE = """\
#!/bin/sh
if [ "$1" = -f ]; then
    gate={directory}/$(basename "${{CUDA_MPS_PIPE_DIRECTORY%/pipe}}")
    echo $$ >>"$gate.starts"
    if [ -e "$gate.crash" ]; then echo "simulated crash"; exit 3; fi
    while [ -e "$gate.hold" ]; do sleep 0.02; done
fi
exec {binary} "$@"
"""


def on(*kinds):
    """Decorate a test to run it once with each of these control binaries."""
    return pytest.mark.parametrize("control_kind", kinds)


on_real = on("535", "550")
on_every = on("535", "550", STAND_IN)


def fetched(name):
    """What integration/fetch-nvidia got under this name. Skips the test if it got nothing."""
    path = CACHE / name
    if not path.is_dir():
        pytest.skip(f"NVIDIA's {name} is not in {path.parent}; run integration/fetch-nvidia")
    return path


class Control:
    def __init__(self, kind, directory):
        self.kind = kind
        if kind == STAND_IN:
            self.path = install(directory)
            self.server = directory / SERVER_BINARY
        else:
            self.path = fetched(kind) / "usr/bin" / CONTROL_BINARY
            self.server = fetched(kind) / "usr/sbin" / SERVER_BINARY

    def switch(self, name, on=True):
        """Change the stand-in's behaviour; `mpsd.sim.mps` lists the names."""
        assert self.kind == STAND_IN
        _set_file(self.path.with_name(name), on)

    def environment(self, pipe_dir):
        return {
            "PATH": f"{self.path.parent}:{self.server.parent}:{os.defpath}",
            "CUDA_MPS_PIPE_DIRECTORY": str(pipe_dir),
            "CUDA_MPS_LOG_DIRECTORY": str(pipe_dir.with_name("log")),
        }

    def call(self, pipe_dir, *commands, flags=(), timeout=DEADLINE_S):
        """Run the binary once."""
        return subprocess.run(
            [self.path, *flags],
            input="".join(f"{command}\n" for command in commands),
            env=self.environment(pipe_dir),
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def ask(self, pipe_dir, *commands):
        """The daemon's lines in reply, tried until they get past other front ends."""
        output = eventually(
            lambda: self.call(pipe_dir, *commands, GET_THREADS).stdout, f"an answer in {pipe_dir}"
        )
        return output.splitlines()[:-1]


class Gate:
    """A script in front of any control binary, which can fail or delay a resource's daemon."""

    def __init__(self, control, directory):
        directory.mkdir()
        self.path = directory / CONTROL_BINARY
        self.path.write_text(
            _GATE.format(
                directory=shlex.quote(str(directory)), binary=shlex.quote(str(control.path))
            )
        )
        self.path.chmod(0o755)
        (directory / SERVER_BINARY).symlink_to(control.server)

    def crash(self, resource, on=True):
        _set_file(self._file(resource, "crash"), on)

    def hold(self, resource, on=True):
        _set_file(self._file(resource, "hold"), on)

    def starts(self, resource):
        """The pid of each attempt so far."""
        path = self._file(resource, "starts")
        return [int(word) for word in path.read_text().split()] if path.exists() else []

    def _file(self, resource, suffix):
        return self.path.with_name(f"{Path(resource).name}.{suffix}")


def _set_file(path, present):
    if present:
        path.touch()
    else:
        path.unlink(missing_ok=True)
