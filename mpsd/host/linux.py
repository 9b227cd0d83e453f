"""System calls that Python lacks, or that portable builds of it are compiled without."""

import errno
import os
import signal
from functools import cache

from mpsd import keep_released_names
from mpsd.errors import HostError
from mpsd.startup import ctypes

keep_released_names(__name__)

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture with NVIDIA drivers
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)  # and a program that it starts would inherit that


@cache
def _c_library() -> object:
    return ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: int | bytes | None) -> int:
    """Call a C library function that returns -1 and sets errno when it fails."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_c_library(), function)(*words)
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def pidfd_open(pid: int) -> int:
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return libc("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, signum: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, signum)
    else:
        libc("syscall", _PIDFD_SEND_SIGNAL, pidfd, signum, None, 0)


def require_pidfds() -> None:
    """Raises HostError where mpsd could neither watch a process nor signal one safely."""
    call = "pidfd_open"
    try:
        fd = pidfd_open(os.getpid())
        try:
            call = "pidfd_send_signal"
            pidfd_send_signal(fd, 0)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EPERM, errno.EACCES):  # others pass with time
            raise HostError(
                f"the system call {call} is not available: {error.strerror}; mpsd needs Linux 5.3 "
                f"or later (this is {os.uname().release}), and a seccomp profile that allows it"
            ) from None


def become_user(uid: int) -> None:
    """For good, so only in a child. The group is the one with the same number."""
    if uid != os.geteuid():
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)


def memory_file() -> int:
    """An anonymous file. Unlike a pipe it never fills, so nobody has to drain it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("mpsd")
    return libc("memfd_create", b"mpsd", 1)  # MFD_CLOEXEC


def adopt_orphans() -> None:
    libc("prctl", PR_SET_CHILD_SUBREAPER, 1)
