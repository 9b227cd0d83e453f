"""The control daemon: its files, its one front end at a time, and `quit`."""

import fcntl
import os
import select
import signal
import socket
import struct
import time
from contextlib import suppress

from mpsd.sim.mps.commands import reply_to
from mpsd.sim.mps.common import MESSAGE_BYTES, log, pipe_dir
from mpsd.sim.mps.limits import Limits, leading_integer
from mpsd.sim.mps.pool import Peer, Pool

_MAX_PIPE_DIR_BYTES = 87
_PID_FILE = "nvidia-cuda-mps-control.pid"


def main(*, background: bool, multi_user: bool) -> int:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    started = _detach() if background else None
    try:
        listeners = _claim(pipe_dir())
    except BlockingIOError:
        print("An instance of this daemon is already running")
        return 1
    except OSError:
        if len(os.fsencode(pipe_dir())) <= _MAX_PIPE_DIR_BYTES:
            print(f"Cannot access CUDA_MPS_PIPE_DIRECTORY={pipe_dir()}")
        return 1
    log_dir = os.environ.get("CUDA_MPS_LOG_DIRECTORY", "/var/log/nvidia-mps")
    with suppress(OSError):
        os.mkdir(log_dir, 0o700)
    server_output = 1
    if started is not None:
        server_output = _log_to_files(log_dir)
        os.write(started, b"!")
    log("Control", f"Starting control daemon using socket {pipe_dir()}/control")
    log(
        "Control",
        "To connect CUDA applications to this daemon, "
        f"set env CUDA_MPS_PIPE_DIRECTORY={pipe_dir()}",
    )
    return Daemon(listeners, multi_user=multi_user, server_output=server_output).serve()


def _detach() -> int:
    """Fork. The parent exits, with 0 once the child writes to the result."""
    reader, writer = os.pipe()
    if os.fork():
        os.close(writer)
        os._exit(0 if os.read(reader, 1) else 1)
    os.setsid()
    return writer


def _log_to_files(log_dir: str) -> int:
    null = os.open(os.devnull, os.O_RDWR)
    control = server = null
    with suppress(OSError):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        control = os.open(f"{log_dir}/control.log", flags, 0o644)
        server = os.open(f"{log_dir}/server.log", flags, 0o644)
    for fd, target in enumerate((null, control, null)):
        os.dup2(target, fd)
    return server


def _claim(directory: str) -> list[socket.socket]:
    """Make the daemon's files, following links as the real one does."""
    umask = os.umask(0)
    with suppress(FileExistsError):
        os.mkdir(directory, 0o777)
    lock = os.open(f"{directory}/control_lock", os.O_RDWR | os.O_CREAT, 0o666)
    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with suppress(FileExistsError):
        os.mkfifo(f"{directory}/log", 0o777)
    listeners = []
    for name, mask in (("control", 0o111), ("control_privileged", umask)):
        with suppress(FileNotFoundError):
            os.unlink(f"{directory}/{name}")
        if len(os.fsencode(directory)) > _MAX_PIPE_DIR_BYTES:
            raise OSError
        os.umask(mask)
        listeners.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        listeners[-1].bind(f"{directory}/{name}")
        listeners[-1].listen(128)
    os.umask(0)
    with suppress(OSError):
        pid_file = os.open(f"{directory}/{_PID_FILE}", os.O_WRONLY | os.O_CREAT, 0o666)
        os.write(pid_file, b"%d" % os.getpid())
        os.close(pid_file)
    os.umask(umask)
    return listeners


def _receive(peer: Peer) -> bytes:
    try:
        return peer.connection.recv(MESSAGE_BYTES)
    except ConnectionError:
        return b""


class Daemon:
    def __init__(
        self, listeners: list[socket.socket], *, multi_user: bool, server_output: int
    ) -> None:
        self._listeners = listeners
        self._defaults = Limits()
        self._defaults.set_threads(os.environ.get("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", ""))
        self._pool = Pool(self._defaults, multi_user=multi_user, output=server_output)
        self._front_end: Peer | None = None
        self._quitters: list[Peer] = []  # answered only as the daemon exits
        self._kill_at: float | None = None

    def serve(self) -> int:
        while not self._quitters or self._pool.server:
            self._step()
        status = int(self._pool.any_failed)
        for name in ("log", _PID_FILE):
            with suppress(OSError):
                os.unlink(f"{pipe_dir()}/{name}")
        log("Control", f"Exit with status {status}")
        for peer in self._quitters:
            peer.tell(b"=")
        return status

    def _step(self) -> None:
        # Listeners come last, so that a front end that has left frees the slot for the next.
        front_end = [self._front_end.connection] if self._front_end else []
        sources = [*self._pool.sockets(), *front_end, *self._listeners]
        timeout = None if self._kill_at is None else max(self._kill_at - time.monotonic(), 0)
        readable = select.select(sources, [], [], timeout)[0]
        if not readable:
            self._kill_at = None
            if self._pool.server:
                self._pool.server.process.kill()
        elif readable[0] in self._listeners:
            self._accept(readable[0])
        elif self._front_end and readable[0] in front_end:
            self._obey(self._front_end)
        else:
            self._pool.on_readable(readable[0])

    def _accept(self, listener: socket.socket) -> None:
        log("Control", "Accepting connection...")
        connection, _ = listener.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        peer = Peer(connection, *struct.unpack("iI4x", credentials))
        hello = _receive(peer)  # with no deadline: a silent connection hangs the real one too
        if hello == b"UI" and self._front_end is None:
            log("Control", "NEW UI")
            self._front_end = peer
            peer.tell(b"=")
        elif hello == b"CLIENT" and not self._quitters:
            self._pool.add_client(peer)
        else:
            if not hello:
                log("Control", "User did not send valid credentials")
            connection.close()

    def _obey(self, peer: Peer) -> None:
        if not (line := os.fsdecode(_receive(peer))):
            log("Control", "UI closed")
            peer.connection.close()
            self._front_end = None
            return
        log("Control", f"Cmd:{line}")
        name, *arguments = line.split() or [""]
        if name == "quit" and peer.uid in (0, os.getuid()):
            self._quit(peer, arguments)
        elif not self._quitters:
            if name == "quit":
                reply = "Not enough privilege to execute quit command"
            else:
                reply = reply_to(name, arguments, peer.uid, self._defaults, self._pool)
            log("Control", reply)
            peer.tell(os.fsencode(f"={reply}\n" if reply else "="))

    def _quit(self, peer: Peer, arguments: list[str]) -> None:
        if len(arguments) > 1 and arguments[0] == "-t":
            seconds = leading_integer(arguments[1])
            log("Control", f"quit command issued with timeout of {seconds}")
            self._kill_at = time.monotonic() + seconds
        self._quitters.append(peer)
        self._front_end = None
        self._pool.wind_down()
