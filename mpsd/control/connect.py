"""Find out whether a CUDA client would reach a daemon. If not, it silently runs without MPS."""

import os
import socket
from pathlib import Path


def try_connect(control_socket: Path) -> None:
    """Connect as CUDA will, since modes alone do not tell: SELinux has a say too. Raises OSError.

    It hangs up at once, because the daemon serves nobody else while a connection stays silent.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK) as client:
        client.connect(os.fsencode(control_socket))
