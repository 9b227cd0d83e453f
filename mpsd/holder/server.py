"""The holder: it starts control daemons when it is asked to, reaps them, and decides nothing.

Replacing it ends every job, so it has as little as possible to go wrong or out of date: no config,
no event loop and no driver library.
"""

import logging
import os
import select
import signal
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mpsd import __version__, codec
from mpsd.control import binary
from mpsd.control.launch import launch
from mpsd.errors import HostError
from mpsd.holder import messages
from mpsd.holder.listener import Listener
from mpsd.holder.messages import Exit, HolderReply, Request, Started
from mpsd.holder.mounts import SharedMemory
from mpsd.host import linux, logs, procfs
from mpsd.host.peer import peer_of
from mpsd.host.pid_namespace import HOW_TO_JOIN
from mpsd.host.process import FROM_SYSTEMD, MPSD, Process, reap_strays
from mpsd.host.signals import ENDING
from mpsd.root.layout import Layout
from mpsd.startup import subprocess

_NOT_INHERITED = ("CUDA_", "MPSD_", *FROM_SYSTEMD)
_TICK_S = 1.0  # how often it looks whether its socket is still there
_PATIENCE_S = 1.0  # with a caller that neither asks nor hangs up
_EXITS_KEPT = 128
_STOP_ATTEMPTS = 3  # a supervisor that is started again just then can take the root from one

log = logging.getLogger(__name__)


def hold(
    layout: Layout, control_binary: Path | None, log_format: str, stop_flags: Sequence[str]
) -> int:
    """Serve until a signal, then stop the node. Returns the exit status."""
    os.umask(0o022)
    logs.set_up(log_format)
    try:
        holder = Holder(layout, control_binary)
        holder.serve()
        return holder.stop_node(stop_flags)
    finally:
        logs.finish()


class Holder:
    def __init__(self, layout: Layout, control_binary: Path | None) -> None:
        self._layout, self._control_binary = layout, control_binary
        self._listener = Listener(layout)
        self._shm = SharedMemory(layout.shm)
        self._daemons: dict[Started, Process] = {}
        self._exits: deque[Exit] = deque(maxlen=_EXITS_KEPT)
        self._fault = ""

    def serve(self) -> None:
        """Until a signal ends it. Raises HostError only before it has started anything."""
        linux.require_pidfds()
        signals = _signal_pipe()
        self._shm.bind()
        self._listener.keep_open()
        log.info("mpsd %s holds the daemons of %s", __version__, self._layout.root)
        try:
            while True:
                callers = [self._listener.socket.fileno()] if self._listener.socket else []
                ready, _, _ = select.select([signals, *callers], [], [], _TICK_S)
                if signals in ready and set(ENDING).intersection(os.read(signals, 4096)):
                    return
                self._attend(bool(ready))
                logs.flush()
        finally:
            self._listener.close()

    def stop_node(self, flags: Sequence[str]) -> int:
        """Run `mpsd stop`, and return its exit status. A supervisor in a pod only ever detaches."""
        log.info("stopping the node's daemons")
        argv = [*MPSD, "stop", f"--root={self._layout.root}"]
        for _ in range(_STOP_ATTEMPTS):
            with subprocess.Popen([*argv, *flags]) as stop:
                while stop.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        stop.wait(0.05)
                    self._reap()
            if stop.returncode == 0:
                return 0
        return 1

    def _attend(self, called: bool) -> None:
        """No failure here may end the holder, and with it the container that the jobs rely on."""
        try:
            self._reap()
            reap_strays()
            self._listener.keep_open()
            if called and self._listener.socket:
                with suppress(BlockingIOError, ConnectionError, TimeoutError):
                    self._answer(self._listener.socket.accept()[0])
            self._fault = ""
        except Exception as error:
            if self._fault != str(error):
                log.error("%s; the holder keeps trying", error)
            self._fault = str(error)
            select.select([], [], [], 0.1)  # a caller that cannot be accepted is still waiting

    def _answer(self, connection: socket.socket) -> None:
        with connection:
            connection.settimeout(_PATIENCE_S)
            packet = connection.recv(messages.MAX_BYTES)
            if _has_hung_up(connection):  # it gave up while we were frozen
                return
            reply = self._reply(packet, peer_of(connection).pid)
            try:
                connection.send(codec.pack(reply))
            except OSError:
                if reply.started:  # nobody knows of it
                    self._daemons[reply.started].kill()
                raise
            if reply.started:
                connection.recv(1)

    def _reply(self, packet: bytes, caller: int) -> HolderReply:
        reply = HolderReply(__version__)
        try:
            if not procfs.is_peer(caller):
                raise HostError(
                    f"it serves only its own user and PID namespace; for each of the two, "
                    f"{HOW_TO_JOIN}"
                )
            request = codec.unpack(Request, packet)
            if request.verb == messages.START:
                return reply._replace(started=self._start(request))
            if request.verb == messages.DESCRIBE:
                self._reap()
                return reply._replace(exits=tuple(self._exits))
            raise HostError(
                f"version {__version__} has no request {request.verb!r:.40}; drain the node, and "
                "restart the holder on the supervisor's version"
            )
        except ValueError as error:
            return reply._replace(error=f"the request is refused: {error}")
        except HostError as error:
            return reply._replace(error=str(error))

    def _start(self, request: Request) -> Started:
        spec = request.spec()
        self._shm.bind()
        program = binary.find_binary(self._control_binary)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        process, found = launch(program, self._layout.of(spec.name), spec, inherited)
        started = Started(found.pid, found.start_ticks, found.pipe_dir)
        self._daemons[started] = process
        log.info("%s: started the control daemon, pid %d", spec.name, found.pid)
        return started

    def _reap(self) -> None:
        for started, process in list(self._daemons.items()):
            if (status := process.returncode()) is not None:
                log.info("the control daemon, pid %d, %s", started.pid, process.describe_exit())
                self._exits.append(Exit(started.pid, started.start_ticks, status))
                self._daemons.pop(started).close()


def _signal_pipe() -> int:
    """It gets a byte for each signal. Handlers, because a daemon would inherit SIG_IGN."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    for signum in (*ENDING, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(signum, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    return reader


def _has_hung_up(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    return bool(poller.poll(0))
