"""Making sure that a process does not outlive this one, however this one ends."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def tether(pid: int, *, group: bool = False) -> Iterator[None]:
    """The kernel kills that process, or its whole group, when the block or this process ends.

    Closing one end of a pipe signals the owner of the other. Unlike PR_SET_PDEATHSIG this needs no
    code in the child and reaches a group, and a number that is used again is not hit.
    """
    ends = os.pipe()
    try:
        for end in ends:  # an exit closes them in no promised order
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETOWN, -pid if group else pid)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
        yield
    finally:
        for end in ends:
            os.close(end)
