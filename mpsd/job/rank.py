"""A rank's place at its step's private daemon."""

import errno
import hashlib
import os
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from mpsd import __version__, codec, startup
from mpsd.errors import ConfigError, HostError
from mpsd.host.peer import peer_of
from mpsd.host.process import Process
from mpsd.job import directory, steward
from mpsd.job.daemon import ANSWER_S
from mpsd.job.plan import JobPlan
from mpsd.job.steward import Message

_PATIENCE_S = 3 * ANSWER_S
_MESSAGE_BYTES = 1 << 16


class Rank:
    """Inside `with`, the daemon is verified. The last rank to leave waits until it is gone."""

    def __init__(
        self, plan: JobPlan, control_binary: Path | None, step: tuple[str, ...] = ()
    ) -> None:
        """Without a `step`, the daemon is this process's alone."""
        self._plan, self._control_binary = plan, control_binary
        # Ranks in containers of their own could reach the socket, but not each other's files.
        views = [os.stat(path)[1:3] for path in (directory.place(), "/proc/self/ns/pid")]
        key = (__version__, step or os.urandom(16), plan.spec.uuids, views)
        self._address = (
            f"\0mpsd-job-{os.geteuid()}-{hashlib.sha256(ascii(key).encode()).hexdigest()}"
        )
        self.root = ""
        self.last_word = Message()  # once it has left

    def __enter__(self) -> Self:
        deadline = time.monotonic() + _PATIENCE_S
        while (welcome := self._join()) is None:
            if time.monotonic() > deadline:
                raise HostError("the step's daemon does not answer; check the node's load")
            time.sleep(0.005)
        self.root = welcome.root
        if welcome.error:
            self._close(welcome)
            raise HostError(welcome.error)
        if welcome.limits != (wanted := steward.limits_of(self._plan)):
            self.__exit__()
            raise ConfigError(
                f"this step's daemon gives each client {welcome.limits}, not {wanted}; give all "
                "ranks the same flags, or run this one as a step of its own"
            )
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
        self.last_word = self._receive() or Message(
            "the control daemon was killed with its steward"
        )
        self._close(self.last_word)

    def _join(self) -> Message | None:
        """None if the steward was just coming or going."""
        with ExitStack() as undo:
            self.connection = undo.enter_context(_socket())
            if not self._connect():
                return None
            if (uid := peer_of(self.connection).uid) != os.geteuid():
                raise HostError(f"uid {uid} has taken this step's socket; tell the administrator")
            if welcome := self._receive():
                undo.pop_all()
            return welcome

    def _connect(self) -> bool:
        with _socket() as listener:
            try:
                listener.bind(self._address)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                return self.connection.connect_ex(self._address) == 0
            listener.listen(socket.SOMAXCONN)
            self.connection.connect(self._address)
            if os.fork() == 0:
                startup.set_modules_aside()  # or a collection could close a reused descriptor
                steward.serve(listener, self._plan, self._control_binary)
        return True

    def _receive(self) -> Message | None:
        self.connection.settimeout(_PATIENCE_S)
        try:
            return codec.unpack(Message, self.connection.recv(_MESSAGE_BYTES))
        except (OSError, ValueError):
            return None

    def _close(self, last_word: Message) -> None:
        self.connection.close()
        if last_word.steward:
            with suppress(OSError), Process(last_word.steward) as process:
                process.exited(within_s=1.0)
                os.waitpid(process.pid, os.WNOHANG)  # it is the child of whichever rank came first


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
