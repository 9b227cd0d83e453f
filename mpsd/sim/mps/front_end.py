"""The control binary: a daemon with -f or -d, otherwise a front end that relays stdin to one."""

import _socket  # `socket` would double the cost of a probe
import os
import sys

from mpsd.sim.mps.common import MESSAGE_BYTES, pipe_dir, switched_on


def main(arguments: list[str]) -> int:
    flags = set(arguments)
    if flags & {"-h", "--help"}:
        print("mpsd's stand-in for the CUDA MPS control program.")
        return 0
    known = {"-f", "-d", *(["-multiuser-server"] if switched_on("multiuser") else [])}
    if flags & {"-f", "-d"} and flags <= known:
        from mpsd.sim.mps import daemon

        return daemon.main(background="-d" in flags, multi_user="-multiuser-server" in flags)
    return _relay()


def _relay() -> int:
    daemon = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    if not any(
        daemon.connect_ex(f"{pipe_dir()}/{name}") == 0 for name in ("control_privileged", "control")
    ):
        print("Cannot find MPS control daemon process", file=sys.stderr)
        return 1
    try:
        _exchange(daemon, b"UI")
        for line in sys.stdin.buffer:
            sys.stdout.write(os.fsdecode(_exchange(daemon, line)))
    except OSError:
        print("Cannot send command to MPS control daemon process", file=sys.stderr)
        return 1
    return 0


def _exchange(daemon: _socket.socket, message: bytes) -> bytes:
    daemon.send(message)
    if not (reply := daemon.recv(MESSAGE_BYTES)):
        raise ConnectionResetError
    return reply[1:]  # after the byte that tells an empty reply from a hang-up
