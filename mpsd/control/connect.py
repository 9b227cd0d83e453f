"""Find out whether a CUDA client would reach a daemon. If not, it silently runs without MPS."""

import os
import socket
from pathlib import Path

from mpsd.errors import HostError


def try_connect(control_socket: Path) -> None:
    """Connect as CUDA will, since modes alone do not tell: SELinux has a say too. Raises OSError.

    It hangs up at once, because the daemon serves nobody else while a connection stays silent.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as client:
        client.connect(os.fsencode(control_socket))


def why_unreachable(path: Path) -> str:
    """What is in the way, if it is something that may pass. Raises HostError otherwise."""
    try:
        try_connect(path)
    except PermissionError:
        raise HostError(
            f"uid {os.geteuid()} may not connect to {path}, so CUDA would run without MPS; "
            "`mpsd doctor` shows which mode or label to change"
        ) from None
    except OSError as error:
        return f"cannot connect to {path}: {error.strerror or error}"
    return ""


def has_listener(path: Path) -> bool:
    """One that is busy, or closed to this user, counts."""
    try:
        try_connect(path)
    except OSError as error:
        return isinstance(error, PermissionError | BlockingIOError)
    return True
