"""What is measured, beside what, and against which target."""

import signal
from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from benchmarks import dra, job, plugins, samples, workloads
from benchmarks.node import Who

MPSD, NVIDIA = Who.MPSD, Who.NVIDIA


class Unit(Enum):
    TIME = "time"
    MEMORY = "memory"
    CPU = "cpu"


class Series(NamedTuple):
    """One thing to sample. Rows that name the same series share its samples."""

    label: str
    function: Callable[..., float]
    arguments: tuple[object, ...] = ()
    rounds: int = 45  # a start varies by a third on a shared host, and the targets are close
    together: int = 0  # its rounds mostly wait, so they run side by side, in this batch
    released: bool = False  # of the first release, which later ones must keep up with

    @property
    def needs_nvidia(self) -> bool:
        return NVIDIA in self.arguments


class Row(NamedTuple):
    key: str
    title: str
    unit: Unit
    subject: Series
    limit: float  # of the subject's median: in its own unit, or as a multiple of the baseline's
    baseline: Series | None = None
    beside: tuple[Series, ...] = ()

    @property
    def series(self) -> list[Series]:
        return [each for each in (self.subject, self.baseline, *self.beside) if each]


def _of(who: Who, function: Callable[..., float], *arguments: object, **options) -> Series:
    return Series(who, function, (who, *arguments), **options)


def _ready(who: Who, gpus: int) -> Series:
    return _of(who, samples.exec_to_ready, gpus)._replace(label=f"{who}, {gpus}")


def _standalone(function: Callable[..., float], resources: int) -> Series:
    return Series(f"mpsd, {resources}", function, (resources,), rounds=3)


def _own_plugin(
    title: str, unit: Unit, limit: float, function: Callable[..., float], *arguments, **options
) -> Row:
    ours, stock = (
        _of(who, function, *arguments, rounds=3, **options)._replace(label=label)
        for who, label in ((MPSD, "mpsd's plugin"), (NVIDIA, "NVIDIA's plugin"))
    )
    key = "own-" + function.__name__.replace("_", "-")
    return Row(key, f"Own plugin: {title}", unit, ours, limit, beside=(stock,))


def _against_release(key: str, title: str, unit: Unit, series: Series, limit: float) -> Row:
    released = series._replace(label="release 0.1.0", released=True)
    return Row(key, f"Against the release: {title}", unit, series, limit, released)


def _idle(daemons: int) -> Series:
    """A batch for each size, since an mpsd looks at every other control daemon on the machine."""
    return _of(MPSD, samples.idle_cpu, daemons, rounds=3, together=1 + daemons)


_FLOOR = Series(Who.FLOOR, samples.floor_time)
_KILLED = {who: _of(who, samples.repair, signal.SIGKILL, 5, rounds=15) for who in (MPSD, NVIDIA)}

ROWS = [
    Row(
        "plugin",
        "Plugin started first, to allocatable",
        Unit.TIME,
        _of(MPSD, samples.plugin_first, rounds=7),
        1 / 100,
        _of(NVIDIA, samples.plugin_first, rounds=3),
    ),
    Row(
        "young-plugin",
        "The same, plugin only just started",
        Unit.TIME,
        _of(MPSD, samples.plugin_first, 0, rounds=5),
        1.5,
    ),
    Row(
        "withdraw",
        "Daemon stays down, to withdrawn",
        Unit.TIME,
        Series(MPSD, samples.plugin_withdraws, rounds=3),
        2,
    ),
    _own_plugin("daemon stays down, to withdrawn", Unit.TIME, 1.5, plugins.withdraws),
    _own_plugin("daemon repaired, to offered", Unit.TIME, 0.2, plugins.offers_again),
    *(
        _own_plugin(f"{title}, {devices:,} devices", unit, limit, function, devices, together=waits)
        for title, unit, limit, function, waits in (
            ("Allocate's 99th percentile", Unit.TIME, 0.005, plugins.allocate, False),
            ("resident memory", Unit.MEMORY, 35 * 2**20, plugins.memory, False),
            ("idle CPU", Unit.CPU, 0.001, plugins.idle_cpu, True),
        )
        for devices in (plugins.FEW, plugins.MANY)
    ),
    *(
        Row("dra", f"DRA driver: {title}", unit, Series(MPSD, function, rounds=3), limit)
        for title, unit, function, limit in (
            ("a claim prepared, 99th percentile", Unit.TIME, dra.prepare, 0.05),
            ("resident memory, 128 claims", Unit.MEMORY, dra.memory, 50 * 2**20),
        )
    ),
    Row(
        "killed",
        "Daemon killed, to serving",
        Unit.TIME,
        _KILLED[MPSD],
        0.2,
        _FLOOR,
        (_KILLED[NVIDIA],),
    ),
    Row("killed", "The same, by the clock", Unit.TIME, _KILLED[MPSD], 0.05),
    Row(
        "frozen",
        "Daemon frozen, to serving",
        Unit.TIME,
        _of(MPSD, samples.repair, signal.SIGSTOP, 30, rounds=5, together=True),
        15,
        beside=(_of(NVIDIA, samples.repair, signal.SIGSTOP, 30, rounds=1, together=True),),
    ),
    Row(
        "ready",
        "Exec to ready",
        Unit.TIME,
        _of(MPSD, samples.exec_to_ready),
        1.3,
        _FLOOR,
        (_of(NVIDIA, samples.exec_to_ready),),
    ),
    Row(
        "slow-driver",
        "The same, 100 ms driver, 8 GPUs",
        Unit.TIME,
        _of(MPSD, samples.exec_to_ready, 8, 0.1, rounds=15),
        1 / 2,
        _of(NVIDIA, samples.exec_to_ready, 8, 0.1, rounds=15),
    ),
    Row(
        "gpus",
        "32 GPUs against 1",
        Unit.TIME,
        _ready(MPSD, 32),
        1.15,
        _ready(MPSD, 1),
        (_ready(NVIDIA, 32), _ready(NVIDIA, 1)),
    ),
    Row(
        "resources",
        "80 standalone resources against 8: time",
        Unit.TIME,
        _standalone(samples.standalone_time, 80),
        10,
        _standalone(samples.standalone_time, 8),
    ),
    Row(
        "resources",
        "The same: resident memory",
        Unit.MEMORY,
        _standalone(samples.standalone_memory, 80),
        10,
        _standalone(samples.standalone_memory, 8),
    ),
    Row(
        "off",
        "MPS off: exec to exit (NVIDIA's: to ready)",
        Unit.TIME,
        _of(MPSD, samples.off_time),
        0.7,
        _FLOOR,
        (_of(NVIDIA, samples.off_time),),
    ),
    Row(
        "off",
        "MPS off: memory that stays",
        Unit.MEMORY,
        _of(MPSD, samples.off_memory, rounds=3),
        0,
        beside=tuple(_of(who, samples.off_memory, rounds=3) for who in (NVIDIA, Who.SLEEP)),
    ),
    Row(
        "memory",
        "Resident memory, serving",
        Unit.MEMORY,
        _of(MPSD, samples.serving_memory, rounds=3),
        1.1,
        _of(Who.FLOOR, samples.serving_memory, rounds=3),
        (_of(NVIDIA, samples.serving_memory, rounds=3),),
    ),
    Row(
        "idle",
        "Idle CPU, with probes and the control daemon",
        Unit.CPU,
        _idle(1),
        0.001,
        beside=tuple(
            _of(who, samples.idle_cpu, rounds=3, together=2) for who in (Who.BARE, NVIDIA)
        ),
    ),
    *(
        Row(
            "commands",
            f"`{command}` on a ready node",
            Unit.TIME,
            Series(MPSD, samples.command_time, (command,)),
            0.5,
            _FLOOR,
        )
        for command in ("wait", "status")
    ),
    Row(
        "clients",
        "`status` with 384 clients against none",
        Unit.TIME,
        Series("mpsd, 384", workloads.status_time, (384,), rounds=3),
        2,
        Series("mpsd, 0", workloads.status_time, (0,), rounds=3),
    ),
    Row(
        "job",
        "`mpsd job`: added to a command's start",
        Unit.TIME,
        Series(MPSD, job.job_start, rounds=15),
        1,
        _FLOOR,
        (Series("usual wrapper", job.wrapper_start, rounds=3),),
    ),
    *(
        Row(
            "slices",
            f"56 daemons on MIG slices against 1: {unit.value}",
            unit,
            Series("mpsd, 56", function, (8, 7), rounds=5),
            limit,
            Series("mpsd, 1", function, (1, 1), rounds=5),
        )
        for unit, function, limit in (
            (Unit.TIME, samples.slices_time, 5),
            (Unit.MEMORY, samples.slices_memory, 1.2),
        )
    ),
    _against_release("ready", "exec to ready", Unit.TIME, _of(MPSD, samples.exec_to_ready), 1.05),
    _against_release(
        "memory", "memory", Unit.MEMORY, _of(MPSD, samples.serving_memory, rounds=3), 1.05
    ),
    _against_release("idle", "idle CPU, 1 daemon", Unit.CPU, _idle(1), 1 / 2),
    _against_release("idle", "idle CPU, 8 daemons", Unit.CPU, _idle(8), 1 / 3),
]
