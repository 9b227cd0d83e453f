"""A process held by a pidfd, so that waiting and signalling can never reach another one."""

import os
import select
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from mpsd.host import linux, own_name, procfs
from mpsd.startup import anyio, subprocess

MAY_NOT_SIGNAL = "run mpsd as root with CAP_KILL, and look for an SELinux or AppArmor denial"

MPSD = (sys.executable, *["-I"] * sys.flags.isolated, "-m", "mpsd")  # as isolated as this one
# How the variables begin that systemd means for a unit's own process, and for none that it starts.
FROM_SYSTEMD = ("NOTIFY_SOCKET", "WATCHDOG_", "LISTEN_", "JOURNAL_STREAM")
_MAX_POLL_MS = 2**31 - 1

_held: set[int] = set()  # children whose exit status a Process is still to collect


class Process:
    def __init__(self, pid: int, *, child: bool = False) -> None:
        self.pid = pid
        self._fd = linux.pidfd_open(pid)
        self._popen: subprocess.Popen[bytes] | None = None
        self._child = child
        self._returncode: int | None = None
        if child:
            _held.add(pid)

    @classmethod
    def spawn(
        cls, argv: Sequence[str], env: Mapping[str, str], *, output: int, stdin: int | None = None
    ) -> Self:
        """Start a program in a session of its own, so that no terminal's signal reaches it."""
        popen = subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL if stdin is None else stdin,
            stdout=output,
            stderr=output,
            cwd="/",
            umask=0o022,
            start_new_session=True,
        )
        try:
            process = cls(popen.pid, child=True)
        except OSError:
            popen.kill()
            raise
        process._popen = popen
        return process

    @classmethod
    def attach(cls, pid: int, start_ticks: int) -> Self | None:
        """Hold a running process. None if it is gone, or its pid is now another's."""
        try:
            # Open before checking: the other order lets the pid change owner in between.
            process = cls(pid)
        except ProcessLookupError:
            return None
        except OSError:
            if (found := procfs.stat(pid)) and found.start_ticks == start_ticks:
                raise
            return None  # the number now names a thread
        found = procfs.stat(pid)
        if found is None or found.start_ticks != start_ticks or process.exited():
            process.close()
            return None
        return process

    def exited(self, within_s: float = 0.0) -> bool:
        """Whether it has ended; blocks for up to `within_s`."""
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        return bool(poller.poll(min(max(within_s, 0.0) * 1000, _MAX_POLL_MS)))

    async def wait(self) -> None:
        await anyio.wait_readable(self._fd)

    def returncode(self) -> int | None:
        """As subprocess has it. None while it runs, and for a process that is not our child."""
        if self._popen:
            return self._popen.poll()
        if self._child and self._returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self._returncode

    def describe_exit(self) -> str:
        code = self.returncode()
        if code is None:
            return "ended"
        return f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"

    def send_signal(self, signum: int) -> bool:
        """False if we may not. A process that has ended needs no signal."""
        try:
            linux.pidfd_send_signal(self._fd, signum)
        except ProcessLookupError:
            pass
        except PermissionError:
            return False
        return True

    def kill(self) -> None:
        """SIGKILL, and the moment that it takes. One stuck in the kernel is reaped later."""
        self.send_signal(signal.SIGKILL)
        self.exited(within_s=0.05)

    def close(self) -> None:
        """Let go. The process goes on if it is running."""
        if self.returncode() == -signal.SIGHUP:  # perhaps between its fork and its exec
            own_name.pass_on_sighup()
        if self._child:
            _held.discard(self.pid)
        os.close(self._fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def reap_strays() -> None:
    """Collect dead children that nobody holds: orphans, when we are PID 1 or a subreaper."""
    with suppress(ChildProcessError):
        while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) is not None:
            if dead.si_pid in _held:
                return  # its holder is about to collect it; the rest wait for the next call
            os.waitpid(dead.si_pid, 0)


def unkillable(pid: int) -> str:
    return (
        f"pid {pid} has outlived SIGKILL; give mpsd CAP_KILL if it lacks that, or else the "
        "process is stuck in the driver: reset the GPU or reboot"
    )
