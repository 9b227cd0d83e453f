"""This process's file descriptors: the standard three, and the limit on the rest."""

import errno
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mpsd.errors import HostError

_FEWEST = 32  # for a supervisor with one daemon, and a few calls under way
FIX = "raise the limit (`ulimit -n`, or LimitNOFILE= in the unit)"


def fill_closed_streams() -> None:
    """Or the next file to be opened, such as the instance lock, would be taken for one."""
    if None in (sys.stdin, sys.stdout, sys.stderr):
        while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        sink = os.fdopen(fd, "w", errors="replace")
        sys.stdout, sys.stderr = sys.stdout or sink, sys.stderr or sink


def close_all_but(keep: int) -> None:
    """In a fork. The standard three stay too."""
    os.closerange(3, keep)
    os.closerange(keep + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def require_enough() -> None:
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < _FEWEST:
        raise HostError(f"mpsd may open only {limit} files, and needs {_FEWEST} or more; {FIX}")


def lift_limit(pid: int = 0) -> None:
    """This process's or a child's, as far as any process may. Their children inherit it."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))


@contextmanager
def shortage_as_error() -> Iterator[None]:
    """For a start or a stop, which cannot wait for descriptors as `shortage.outlast` does."""
    try:
        yield
    except (OSError, ExceptionGroup) as error:
        if not is_shortage(error):
            raise
        raise HostError(
            f"mpsd has run out of file descriptors, and leaves its daemons as they are; {FIX} "
            "and start it again, or run `mpsd stop`"
        ) from None


def is_shortage(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):
        return all(map(is_shortage, error.exceptions))
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def fix_for(error: OSError, otherwise: str) -> str:
    """The advice for a file that could not be opened, or a program that could not be run."""
    return FIX if is_shortage(error) else otherwise
