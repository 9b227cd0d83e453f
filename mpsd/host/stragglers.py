"""What a command has left running, in whichever session. An inherited variable gives it away."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from mpsd import startup
from mpsd.host import descriptors, procfs
from mpsd.host.process import Process

_EXIT_S = 10.0  # one with much memory takes a while


def marked(
    variable: str, value: str, *, since_ticks: int, spared_session: int | None = None
) -> Iterator[Process]:
    """This user's processes that were started with that variable. The caller closes each."""
    for pid in procfs.pids():
        found = procfs.stat(pid)
        if not found or found.start_ticks < since_ticks:
            continue
        if found.session == spared_session or procfs.uid(pid) != os.geteuid():
            continue
        is_marked = procfs.environment_unless_stuck(pid).get(variable) == value
        if is_marked and (process := Process.attach(pid, found.start_ticks)):
            yield process


@contextmanager
def swept(variable: str, value: str) -> Iterator[None]:
    """A fork kills those that are marked, when the block or this process ends."""
    theirs, ours = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            startup.stop_collecting()  # or a collection could close a reused descriptor
            os.setsid()
            descriptors.close_all_but(theirs)
            me = procfs.stat(os.getpid())
            os.read(theirs, 1)
            for _ in range(2):  # the first ones may have been starting others
                for process in marked(variable, value, since_ticks=me.start_ticks if me else 0):
                    with process:
                        process.kill()
                        process.exited(within_s=_EXIT_S)
        finally:
            os._exit(0)
    os.close(theirs)
    with Process(pid, child=True) as sweeper:
        try:
            yield
        finally:
            os.close(ours)
            sweeper.exited(within_s=2 * _EXIT_S)
