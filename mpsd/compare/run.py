"""`mpsd compare`: the checks, the rounds, and the report."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mpsd.compare.advice import Advice, Objective, advise
from mpsd.compare.copies import RunError, Trial, processes_on, run_copies
from mpsd.compare.results import Result, Run, Setup, in_turn, setups_for, summarize
from mpsd.control.cuda import cuda_init
from mpsd.control.log import whole_news
from mpsd.control.reservations import Reservations
from mpsd.errors import HostError, MpsdError
from mpsd.gpu import visible
from mpsd.gpu.driver import DRIVER_TIMEOUT_S
from mpsd.host import procfs
from mpsd.job.plan import JobLimits, JobPlan, check_clients, plan_job, visible_devices
from mpsd.job.rank import Rank
from mpsd.job.run import look_at_node
from mpsd.nvidia import MPS_PREFIX, default_mode_command
from mpsd.plan.devices import devices_of, name_devices
from mpsd.root.layout import Layout
from mpsd.shares import WITHOUT_MPS
from mpsd.spec import ALL_THREADS


class CompareOptions(NamedTuple):
    trial: Trial
    copies: tuple[int, ...]
    threads: tuple[int, ...]
    rounds: int
    goal: Objective
    allow_busy: bool
    control_binary: Path | None


class ComparisonReport(NamedTuple):
    command: tuple[str, ...]
    neighbour: tuple[str, ...]
    gpu: str
    uuid: str
    driver_version: str
    goal: Objective
    results: tuple[Result, ...]
    warnings: tuple[str, ...]
    advice: Advice


class Comparison:
    """On the first GPU that the caller can see."""

    def __init__(self, options: CompareOptions, progress: Callable[[str], None]) -> None:
        self._options, self._progress = options, progress
        self._node, self._supervisor_of = look_at_node(), Reservations().other_supervisor
        self._device = visible_devices(self._node, os.environ)[0]
        self._name = name_devices([self._device])
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(MPS_PREFIX)}
        self._environment = inherited | {visible.VARIABLE: self._device.uuid}
        self._neighbours = 1 if options.trial.neighbour else 0
        self._warnings: list[str] = []
        self._saw_client = self.interrupted = False

    def run(self) -> ComparisonReport:
        options = self._options
        setups = setups_for(options.copies, options.threads, self._neighbours)
        self._check(setups)
        self._progress(f"warming up on {self._name}, with one copy that is not counted")
        self._run_once(Setup(1))
        runs: dict[Setup, list[Run]] = {setup: [] for setup in setups}
        failures: dict[Setup, str] = {}
        whole = 0
        try:
            for number in range(options.rounds):
                for setup in in_turn(setups, number, options.rounds):
                    if setup not in failures:
                        self._progress(f"round {number + 1} of {options.rounds}: {setup}")
                        self._measure(setup, runs[setup], failures)
                whole += 1
        except KeyboardInterrupt:
            if not whole:
                raise
            self.interrupted = True
            self._warnings.append(f"interrupted after round {whole} of {options.rounds}")
        return self._report(
            tuple(
                Result(setup, failure=failures[setup])
                if setup in failures
                else summarize(setup, runs[setup][:whole])
                for setup in setups
            )
        )

    def _measure(self, setup: Setup, runs: list[Run], failures: dict[Setup, str]) -> None:
        try:
            self._check_idle()
            runs.append(self._run_once(setup))
        except MpsdError as error:  # the rounds so far are not lost with it
            failures[setup] = str(error)
            self._progress(f"{setup}: {error}")

    def _check(self, setups: list[Setup]) -> None:
        """Whatever will not work is said now, and not after minutes."""
        most = setups[-1].copies + self._neighbours
        check_clients("--copies", most, self._device, self._node.driver_version)
        for setup in setups:
            self._plan(setup)
        if (mode := self._device.gpu.compute_mode).shuts_out(taking_turns=True):
            raise HostError(
                f"{self._name} is in compute mode {mode.name}, so copies "
                f"cannot take turns on it; pick another GPU with {visible.VARIABLE}, or have root "
                f"run `{default_mode_command(self._device.gpu.uuid)}`"
            )
        self._check_idle(first=True)
        with self._sharing(setups[-1]):
            pass

    def _check_idle(self, *, first: bool = False) -> None:
        node = self._node if first else look_at_node()
        others = processes_on(node, self._device.uuid)
        if others is None:
            self._warnings.append(
                "the driver lists no processes here, as in a container, so neither memory nor "
                "others' use of the GPU was seen"
            )
        # One of the last run's may be listed for a moment after its end.
        elif alive := [other.pid for other in others if procfs.is_alive(other.pid) or first]:
            busy = f"{self._name} is in use by {procfs.describe(alive[0])}"
            if first and not self._options.allow_busy:
                raise HostError(
                    f"{busy}, which would slow the copies and be slowed; pick another GPU with "
                    f"{visible.VARIABLE}, or pass --allow-busy"
                )
            self._warnings.append(f"{busy}, which may have changed the results")

    def _plan(self, setup: Setup) -> JobPlan:
        limits = JobLimits(None if setup.threads == ALL_THREADS else setup.threads)
        return plan_job(self._node, self._environment, limits, self._supervisor_of, is_rank=False)

    def _run_once(self, setup: Setup) -> Run:
        trial = self._options.trial
        try:
            with self._sharing(setup) as environment:
                return run_copies(trial, setup.copies, environment, self._device.uuid)
        except OSError as error:
            raise RunError(
                f"cannot start {setup}: {error.strerror}; raise this user's limits on processes "
                "and open files, or ask for fewer copies"
            ) from None

    @contextmanager
    def _sharing(self, setup: Setup) -> Iterator[dict[str, str]]:
        """The copies' environment. Each run has a new daemon, and time-slicing has none."""
        if setup.threads is None:
            yield self._environment | WITHOUT_MPS
            return
        plan = self._plan(setup)
        with Rank(plan, self._options.control_binary) as rank:
            paths = Layout(Path(rank.root)).of(plan.spec.name)
            # On a node a server is up already, so its start is not the copies' to pay for.
            if (tried := cuda_init(paths.pipe_dir, DRIVER_TIMEOUT_S).result()).code:
                cause = whole_news(paths.control_log).server_error or "no server said why"
                raise HostError(f"MPS does not work on {self._name}: {tried} ({cause})")
            before = whole_news(paths.control_log).arrivals
            yield plan.environment(self._environment, rank.root)
            self._saw_client |= whole_news(paths.control_log).arrivals not in ((), before)
        if rank.last_word.error:
            raise RunError(rank.last_word.error)

    def _report(self, results: tuple[Result, ...]) -> ComparisonReport:
        options, device = self._options, self._device
        if not (self._saw_client or any(result.peak_memory_mib for result in results)):
            self._warnings.append("no copy was seen to use the GPU; check that the command does")
        (named,) = (d for d in devices_of(self._node.gpus, "mixed", ()) if d.uuid == device.uuid)
        return ComparisonReport(
            options.trial.command,
            options.trial.neighbour,
            device.model,
            device.uuid,
            self._node.driver_version,
            options.goal,
            results,
            tuple(dict.fromkeys(self._warnings)),
            advise(
                results,
                options.goal,
                neighbours=self._neighbours,
                gpu_memory_mib=device.memory_mib,
                resource=named.resource,
            ),
        )
