"""One run: copies of a command, started together and timed, perhaps beside a neighbour."""

import os
import subprocess
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

import anyio

from mpsd.compare.results import Copy, timings_in
from mpsd.errors import HostError, MpsdError, cannot_run
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import GpuProcess, Node
from mpsd.gpu.nvml import NvmlDriver
from mpsd.host import linux, procfs
from mpsd.host.process import Process
from mpsd.host.stragglers import swept
from mpsd.host.tether import tether

_SAMPLE_S = 0.25
_EXIT_S = 10.0
_COPY, _RUN = "MPSD_COPY", "MPSD_COMPARE_ID"


class RunError(MpsdError):
    """This setup does not work for the command. Others may."""


class Trial(NamedTuple):
    command: tuple[str, ...]
    neighbour: tuple[str, ...]
    neighbour_lead_s: float
    timeout_s: float


def processes_on(node: Node, uuid: str) -> tuple[GpuProcess, ...] | None:
    """None if the driver cannot tell."""
    device = node.device(uuid)
    if device is None or device.processes is None:
        return None
    return device.processes + (device.mps_clients or ())


class _Program:
    """In a session of its own, which ends with `stack` or with this process."""

    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], stack: ExitStack
    ) -> None:
        self.name, self.ended_at = name, 0.0
        self.peak_memory_mib: int | None = None
        self.marks = {(name, environment.get(name)) for name in (_RUN, _COPY)}
        self.output, self._errors = (
            stack.enter_context(open(linux.memory_file(), "rb"))  # noqa: SIM115
            for _ in range(2)
        )
        try:
            popen = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self._errors,
                start_new_session=True,
            )
        except OSError as cause:
            raise cannot_run(command[0], cause) from None
        popen.returncode = 0  # its status is for `process` to collect
        self.process = stack.enter_context(Process(popen.pid, child=True))
        stack.callback(self.process.exited, within_s=_EXIT_S)
        stack.enter_context(tether(popen.pid, group=True))

    def failure(self) -> str:
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 400, 0))
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{self.name} {self.process.describe_exit()}" + (last and f": {last}")


def run_copies(trial: Trial, number: int, environment: Mapping[str, str], uuid: str) -> list[Copy]:
    """Raises RunError at the first copy that fails. Nothing of the run stays."""
    mark = os.urandom(8).hex()  # a launcher such as torchrun gives its workers their own sessions
    environment = {**environment, _RUN: mark}
    with swept(_RUN, mark), ExitStack() as stack:
        neighbour = None
        if trial.neighbour:
            neighbour = _Program("the neighbour", trial.neighbour, environment, stack)
            neighbour.process.exited(within_s=trial.neighbour_lead_s)
        started_at = time.monotonic()
        copies = [
            _Program(f"copy {n}", trial.command, {**environment, _COPY: str(n)}, stack)
            for n in range(number)
        ]
        if failure := anyio.run(_watch, copies, neighbour, uuid, trial.timeout_s):
            raise RunError(failure)
        for copy in copies:
            copy.output.seek(0)
        return [
            Copy(copy.ended_at - started_at, copy.peak_memory_mib, timings_in(copy.output))
            for copy in copies
        ]


async def _watch(
    copies: Sequence[_Program], neighbour: _Program | None, uuid: str, timeout_s: float
) -> str:
    """What went wrong, if anything."""
    failures = []

    async def follow(program: _Program) -> None:
        await program.process.wait()
        program.ended_at = time.monotonic()
        if program.process.returncode():
            failures.append(program.failure())
        elif program is neighbour:
            failures.append("the neighbour ended before the copies; have it run until it is killed")
        if failures or all(copy.ended_at for copy in copies):
            tasks.cancel_scope.cancel()

    with anyio.move_on_after(timeout_s):
        async with anyio.create_task_group() as tasks:
            for program in filter(None, (neighbour, *copies)):
                tasks.start_soon(follow, program)
            tasks.start_soon(_sample_memory, copies, uuid)
        return failures[0] if failures else ""
    return (
        f"the copies had not ended after {timeout_s:g} s; shorten the command, or raise --timeout"
    )


async def _sample_memory(copies: Sequence[_Program], uuid: str) -> None:
    while True:
        await anyio.sleep(_SAMPLE_S)
        with suppress(HostError):
            listed = processes_on(await call_driver(NvmlDriver().survey).wait(), uuid) or ()
            now: Counter[_Program] = Counter()
            for process in listed:
                if owner := _owner(process.pid, copies):
                    now[owner] += process.memory_mib or 0
            for copy, mib in now.items():
                copy.peak_memory_mib = max(copy.peak_memory_mib or 0, mib) or None


def _owner(pid: int, copies: Sequence[_Program]) -> _Program | None:
    if (found := procfs.stat(pid)) is None:
        return None
    if by_session := [copy for copy in copies if copy.process.pid == found.session]:
        return by_session[0]
    theirs = procfs.environment_unless_stuck(pid)
    return next((copy for copy in copies if copy.marks <= theirs.items()), None)
