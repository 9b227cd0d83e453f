"""One call to the daemon, through NVIDIA's binary in front-end mode."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import anyio

from mpsd.control import commands
from mpsd.control.binary import front_end_environment
from mpsd.control.commands import BusyError, SilentError
from mpsd.host import descriptors, linux
from mpsd.host.process import Process
from mpsd.root.layout import ResourceLayout

NO_DAEMON = "Cannot find MPS control daemon process"

_MAX_REPLY_BYTES = 1 << 16


class FrontEnd:
    def __init__(self, binary: Path, paths: ResourceLayout, timeout_s: float) -> None:
        self._binary = binary
        self._environment = front_end_environment(binary, paths)
        self._timeout_s = timeout_s

    def can_run(self) -> bool:
        return os.access(self._binary, os.X_OK)

    async def ask(self, batch: Sequence[str]) -> list[str]:
        """The whole reply, ending in the sentinel's. Raises BusyError or SilentError."""
        reply = await self.tell([*batch, commands.SENTINEL])
        if not commands.is_complete(reply):  # a turned-away front end may even exit 0 in silence
            raise BusyError(
                "someone else holds the control daemon's only front end; "
                f"close any interactive {self._binary.name}"
            )
        return reply

    async def tell(self, batch: Sequence[str], extra_s: float = 0.0) -> list[str]:
        """Send commands, with no proof that they arrived."""
        with ExitStack() as cleanup:
            try:
                cleanup.callback(os.close, stdin := linux.memory_file())
                cleanup.callback(os.close, output := linux.memory_file())
                os.pwrite(stdin, "".join(f"{command}\n" for command in batch).encode(), 0)
                process = Process.spawn(
                    [str(self._binary)], self._environment, stdin=stdin, output=output
                )
            except OSError as error:
                fix = descriptors.fix_for(error, "check the driver's installation")
                raise BusyError(
                    f"cannot run {self._binary} to ask the daemon: {error.strerror}; {fix}"
                ) from None
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
            with anyio.move_on_after(self._timeout_s + extra_s):
                await process.wait()
            if not process.exited():
                raise SilentError(f"the control daemon gave no answer in {self._timeout_s:g} s")
            text = os.pread(output, _MAX_REPLY_BYTES, 0).decode(errors="replace")
        if NO_DAEMON in text:
            raise SilentError("the control daemon does not accept connections")
        return [line.strip() for line in text.split("\n") if line.strip()]
