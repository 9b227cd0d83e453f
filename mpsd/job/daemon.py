"""A private daemon's life: started, verified, and ended with all that belongs to it."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from mpsd.control import binary
from mpsd.control.commands import ControlError
from mpsd.control.daemon import ControlDaemon, insist_on_quit
from mpsd.control.daemon_host import DaemonOptions, LinuxDaemonHost
from mpsd.control.log import LogNews, whole_news
from mpsd.errors import HostError
from mpsd.host import stragglers
from mpsd.host.process import Process
from mpsd.host.tether import tether
from mpsd.job.command import GRACE_S
from mpsd.job.directory import private_directory
from mpsd.job.exclusive import refuse_if_taken
from mpsd.job.plan import JobPlan
from mpsd.nvidia import PIPE_VARIABLE, SERVER_BINARY
from mpsd.root.layout import Layout
from mpsd.spec import DaemonSpec

ANSWER_S = 20.0  # a node whose ranks all start at once is slow


class PrivateDaemon:
    def __init__(self, layout: Layout, spec: DaemonSpec, control: ControlDaemon) -> None:
        self.layout, self.control = layout, control
        self._spec = spec
        self._paths = layout.of(spec.name)
        self._is_set = False

    def verify(self) -> None:
        """Set the limits the first time, and read them back. Raises HostError."""
        anyio.run(self._verify)

    def news(self) -> LogNews:
        return whole_news(self._paths.control_log)

    def obituary(self) -> str:
        last = self.news().last_line
        return f"the control daemon {self.control.describe_exit()}" + (last and f" ({last})")

    async def _verify(self) -> None:
        ask = self.control.read if self._is_set else self.control.apply
        deadline = time.monotonic() + ANSWER_S
        while True:  # it gives no sign of being up, and takes one front end at a time
            try:
                reading = await ask(self._spec)
                break
            except ControlError as error:
                if self.control.exited():
                    raise HostError(f"{self.obituary()}; check the driver's installation") from None
                if time.monotonic() > deadline:
                    raise HostError(f"{error}; check the node's load, and try again") from None
                await anyio.sleep(0.002)
        if reading.mismatch:
            raise HostError(
                f"the control daemon reports {reading.mismatch}; use the driver's own control "
                "binary, and leave the limits to mpsd"
            )
        self._is_set = True

    def stop(self) -> None:
        """Whatever the commands have left running goes too: it would go on without MPS."""
        with ExitStack() as held:
            left = [held.enter_context(process) for process in self._stragglers()]
            if not self.control.exited():
                _await_exits(left)  # such as a `tee` that has lines to write
            anyio.run(self._quit)
            for signum in (signal.SIGTERM, signal.SIGKILL):
                for process in left:
                    process.send_signal(signum)
                _await_exits(left)
                if left:  # they may have started others
                    left = [held.enter_context(process) for process in self._stragglers()]

    async def _quit(self) -> None:
        with anyio.move_on_after(3 * GRACE_S), suppress(ControlError):
            await insist_on_quit(partial(self.control.quit, GRACE_S), self.control.wait)
        self.control.kill()
        with anyio.move_on_after(GRACE_S):
            await self.control.wait()

    def _stragglers(self) -> Iterator[Process]:
        daemon = self.control.identity
        return stragglers.marked(
            PIPE_VARIABLE,
            daemon.pipe_dir,
            since_ticks=daemon.start_ticks,
            spared_session=daemon.session,
        )


@contextmanager
def private_daemon(plan: JobPlan, control_binary: Path | None) -> Iterator[PrivateDaemon]:
    """Started, but not yet verified. It dies with this process, and its server with it."""
    program = binary.find_binary(control_binary)
    if not binary.which(SERVER_BINARY, binary.search_path(program)):
        raise HostError(
            f"cannot find {SERVER_BINARY} beside {program} or on PATH; install the driver's MPS "
            "programs, or in a container, mount both"
        )
    refuse_if_taken(plan)
    with private_directory() as directory:
        layout = Layout(directory / "mps")  # all users may enter a root, but not its parent
        host = LinuxDaemonHost(
            layout, DaemonOptions(program, None, ANSWER_S, ANSWER_S), plan.spec.name
        )
        host.prepare()
        control = host.spawn(plan.spec)
        with tether(control.identity.pid, group=True):
            daemon = PrivateDaemon(layout, plan.spec, control)
            try:
                yield daemon
            finally:
                daemon.stop()
                control.close()


def _await_exits(processes: list[Process]) -> None:
    deadline = time.monotonic() + GRACE_S
    for process in processes:
        process.exited(within_s=deadline - time.monotonic())
