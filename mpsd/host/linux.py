"""System calls that Python lacks, or that portable builds of it are compiled without."""

import errno
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from mpsd.errors import HostError
from mpsd.startup import ctypes

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture with NVIDIA drivers
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
PYTHON_IGNORES = (signal.SIGPIPE, signal.SIGXFSZ)  # and a program that it starts would inherit that
_named_pid: int | None = None  # the process that others find by its name, to send it SIGHUP


def libc(function: str, *arguments: int | bytes | None) -> int:
    """Call a C library function that returns -1 and sets errno when it fails."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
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


def hold_back_sighup() -> None:
    """Until the supervisor listens.

    config-manager finds us by the name that we take only after this, so none of its signals can
    end us or be lost.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})


def drop_interpreter_from_command_line() -> None:
    """Show this script in /proc as a compiled program is shown: its own path comes first.

    config-manager signals the lowest pid that has this name. Once pids have wrapped round that
    can be a child of ours, hence the next two functions.
    """
    global _named_pid  # noqa: PLW0603 (a process has one name)
    _named_pid = os.getpid()
    _rewrite_command_line(lambda words: words[-len(sys.argv) :])


def disown_name() -> None:
    """For a fork."""
    if _named_pid:
        _rewrite_command_line(lambda _: [b"mpsd-call"])


def pass_on_sighup() -> None:
    """For one that reached a child in the moment for which it had our name."""
    if _named_pid:
        with suppress(OSError):
            os.kill(_named_pid, signal.SIGHUP)


def _rewrite_command_line(change: Callable[[list[bytes]], list[bytes]]) -> None:
    """The kernel reads it from our stack. Python works from a copy, so it can change in place."""
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    words = ctypes.string_at(start, end - start).split(b"\0")[:-1]
    ctypes.memmove(start, b"\0".join(change(words)).ljust(end - start, b"\0"), end - start)
