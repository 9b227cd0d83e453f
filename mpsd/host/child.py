"""Run a function in a short-lived copy of this process, with a deadline.

This is how mpsd calls NVML and CUDA. A hung driver call cannot be cancelled in-process, the
libraries are heavy, and an open handle blocks a GPU reset, a MIG change or a driver unload.
Forking is safe because mpsd starts no threads.
"""

import os
import pickle
import signal
import time
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar, cast

from mpsd import startup
from mpsd.errors import HostError, MpsdError
from mpsd.host import descriptors, linux, own_name
from mpsd.host.process import Process
from mpsd.host.signals import ENDING
from mpsd.startup import anyio

A = TypeVar("A")
T = TypeVar("T")

_GO = signal.SIGUSR1


class ChildTimeoutError(HostError):
    """The call had not returned at its deadline."""


class ChildCall(Generic[T]):
    """Starts at once. Collect it exactly once, with `result`, `wait` or `cancel`."""

    def __init__(self, function: Callable[[], T], *, what: str, timeout_s: float, fix: str) -> None:
        """`what` names the callee, and `fix` says what to do if it hangs or crashes."""
        self._what, self._fix, self._timeout_s = what, fix, timeout_s
        self._deadline = time.monotonic() + timeout_s
        parent = os.getpid()
        if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:  # inherited; it discards exits
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        linux.require_pidfds()
        self._reply, pid = -1, 0
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP, _GO})  # the child's stays
        try:
            self._reply = linux.memory_file()
            pid = os.fork()
            if pid == 0:
                _serve(function, self._reply, parent, what)
            self._process = Process(pid, child=True)
        except OSError as error:
            if pid:  # nobody could wait for it, or end it later
                os.kill(pid, signal.SIGKILL)
            if self._reply >= 0:
                os.close(self._reply)
            raise HostError(
                f"cannot start a process to call {what}: {error.strerror}; check the node's "
                "memory and mpsd's limits on tasks and open files"
            ) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def peek(self, within_s: float) -> T | None:
        """The result if the function returns one in this time. The call stays to be collected."""
        within_s = min(within_s, self._deadline - time.monotonic())
        try:
            return self._outcome() if self._process.exited(within_s) else None
        except HostError:
            return None

    def result(self) -> T:
        """Block until the function returns. Raises its MpsdError, or HostError."""
        try:
            self._process.exited(self._deadline - time.monotonic())
            return self._outcome()
        finally:
            self.cancel()

    async def wait(self) -> T:
        """`result`, for an event loop."""
        try:
            with anyio.move_on_after(self._deadline - time.monotonic()):
                await self._process.wait()
            return self._outcome()
        finally:
            self.cancel()

    def cancel(self) -> None:
        self._process.kill()
        self._process.close()
        os.close(self._reply)

    def _outcome(self) -> T:
        if not self._process.exited():
            raise ChildTimeoutError(
                f"{self._what} did not answer within {self._timeout_s:g} s; {self._fix}"
            )
        if self._process.returncode() != 0:
            raise HostError(
                f"the call to {self._what} {self._process.describe_exit()}; {self._fix}"
            )
        if isinstance(outcome := self._message(), MpsdError):
            raise outcome
        return cast(T, outcome)

    def _message(self) -> Any:
        return pickle.loads(os.pread(self._reply, os.fstat(self._reply).st_size, 0))


class WaitingCall(ChildCall[T], Generic[A, T]):
    """Runs `prepare` at once, and the function when `go` brings its argument."""

    def __init__(
        self, prepare: Callable[[], None], function: Callable[[A], T], **terms: Any
    ) -> None:
        def call_when_told() -> T:
            prepare()
            while signal.sigwait({_GO, signal.SIGHUP}) == signal.SIGHUP:
                own_name.pass_on_sighup()
            return function(self._message())

        super().__init__(call_when_told, **terms)

    def go(self, argument: A) -> bool:
        """False if the child has died meanwhile. The deadline counts from now."""
        self._deadline = time.monotonic() + self._timeout_s
        try:
            os.pwrite(self._reply, pickle.dumps(argument), 0)
        except OSError:
            return False
        return not self._process.exited() and self._process.send_signal(_GO)


def _serve(function: Callable[[], object], reply: int, parent: int, what: str) -> NoReturn:
    code = 1
    try:
        startup.stop_collecting()
        signal.set_wakeup_fd(-1)
        for signum in ENDING:
            signal.signal(signum, signal.SIG_IGN)  # the parent decides when this call ends
        linux.libc("prctl", linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            return  # type: ignore[misc]  # through the finally below
        descriptors.close_all_but(reply)
        own_name.disown()
        _pass_on_sighup()
        try:
            outcome = function()
        except MpsdError as error:
            outcome = error
        except Exception as error:  # a vendor library's surprise must not end the supervisor
            outcome = HostError(f"the call to {what} failed unexpectedly: {error!r}")
        with open(reply, "wb") as file:
            pickle.dump(outcome, file)
        _pass_on_sighup()
        code = 0
    finally:
        os._exit(code)


def _pass_on_sighup() -> None:
    if signal.sigtimedwait({signal.SIGHUP}, 0):
        own_name.pass_on_sighup()
