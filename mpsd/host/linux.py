"""System calls that Python lacks, or that portable builds of it are compiled without."""

import os
import signal
import sys

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on every architecture with NVIDIA drivers
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def libc(function: str, *arguments: int | bytes | None) -> int:
    """Call a C library function that returns -1 and sets errno when it fails."""
    import ctypes

    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result == -1:
        errno = ctypes.get_errno()
        raise OSError(errno, os.strerror(errno))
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


def drop_interpreter_from_command_line() -> None:
    """Show this script in /proc as a compiled program is shown: its own path comes first.

    The kernel reads the command line from our stack. Python works from a copy, so it can be
    rewritten in place.
    """
    import ctypes

    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    words = ctypes.string_at(start, end - start).split(b"\0")[:-1]
    ours = b"\0".join(words[-len(sys.argv) :])
    ctypes.memmove(start, ours.ljust(end - start, b"\0"), end - start)
