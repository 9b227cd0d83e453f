"""Running a command as a child, so that its caller can hardly tell: streams, signals, exit."""

import fcntl
import os
import resource
import select
import signal
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

from mpsd.errors import cannot_run
from mpsd.host.linux import PYTHON_IGNORES
from mpsd.host.process import Process
from mpsd.host.tether import tether

RELAYED = frozenset(
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU")
)

GRACE_S = 1.0  # between SIGTERM and SIGKILL


def run(command: Sequence[str], environment: Mapping[str, str], lifeline: socket.socket) -> int:
    """Its exit status, as subprocess has it. It is ended if `lifeline` becomes readable.

    The relayed signals stay blocked, so that a late one does not cut the clean-up short.
    """
    awaited = {*RELAYED, signal.SIGCHLD, signal.SIGIO}
    callers_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    try:
        pid = os.posix_spawnp(
            command[0], [*command], environment, setsigmask=callers_mask, setsigdef=PYTHON_IGNORES
        )
    except OSError as cause:
        raise cannot_run(command[0], cause) from None
    with Process(pid, child=True) as child, tether(pid), _Witness() as witness:
        while (status := child.returncode()) is None:
            if select.select([lifeline], [], [], 0)[0]:
                child.send_signal(signal.SIGTERM)
                if not child.exited(within_s=GRACE_S):
                    child.kill()
                return child.returncode() or 0
            signum = signal.sigwait(awaited)
            if signum in RELAYED and not (witness.saw(signum) and os.getpgid(pid) == os.getpgrp()):
                child.send_signal(signum)
        return status


def exit_like(status: int) -> int:
    """Die by the signal that ended the command, which a shell or a launcher tells from an exit."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    signal.raise_signal(-status)
    return 128 - status  # pid 1 survives that


class _Witness:
    """Tells a signal to our whole process group, which the command has had already, from one to us.

    A terminal and mpirun send the first kind, and many programs take a second SIGINT or SIGTERM
    for an order to drop their checkpoint. The kernel does not say which kind it was. So an idle
    `cat` stands in the group, and dies of the first kind only.
    """

    def __enter__(self) -> Self:
        self._process: Process | None = None
        theirs, self._pipe = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
        with suppress(OSError):  # without one, every signal is relayed
            pid = os.posix_spawnp(
                "cat", ["cat"], {}, file_actions=actions, setsigmask=(), setsigdef=RELAYED
            )
            self._process = Process(pid, child=True)
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
        os.close(theirs)
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._pipe)
        if self._process:
            with self._process:
                self._process.kill()

    def saw(self, signum: int) -> bool:
        if not (self._process and self._process.exited(within_s=0.05)):
            return False
        status = self._process.returncode()
        self.__exit__()
        self.__enter__()
        return status == -signum
