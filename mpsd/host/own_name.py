"""The name by which NVIDIA's config-manager finds this process, to send it SIGHUP."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from mpsd.startup import ctypes

_named_pid: int | None = None


def hold_back_sighup() -> None:
    """Until the supervisor listens.

    config-manager finds us by the name that we take only after this, so none of its signals can
    end us or be lost.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})


def take() -> None:
    """Show this script in /proc as a compiled program is shown: its own path comes first.

    config-manager signals the lowest pid that has this name. Once pids have wrapped round that
    can be a child of ours, hence the next two functions.
    """
    global _named_pid  # noqa: PLW0603 (a process has one name)
    _named_pid = os.getpid()
    _rewrite_command_line(lambda words: words[-len(sys.argv) :])


def disown() -> None:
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
