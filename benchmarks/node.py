"""The integration rig, with an installed mpsd at its defaults and with the other contenders."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from math import inf
from pathlib import Path
from typing import Self

import psutil

from integration import rig
from integration.doubles import container
from integration.doubles.plugin import stock_program
from integration.waiting import DEADLINE_S
from mpsd.agent.options import Options
from mpsd.control.commands import SENTINEL

CONTROL_VERSION = "550"
PROBE_INTERVAL_S = Options().probe_interval

# The least that a Python program with mpsd's libraries can cost.
FLOOR = """
import anyio, pynvml, yaml, sdnotify
async def main():
    {}
anyio.run(main)
"""

# The least that probing can cost: it runs the front end, and checks and publishes nothing.
BARE_PROBE = f"""
import anyio, subprocess, sys
async def main():
    while True:
        await anyio.sleep({PROBE_INTERVAL_S})
        subprocess.check_output(sys.argv[1], input=sys.argv[2], text=True)
anyio.run(main)
"""


class Who(StrEnum):
    MPSD = "mpsd"
    NVIDIA = "NVIDIA's daemon"
    FLOOR = "floor"
    SLEEP = "sleep infinity"
    BARE = "bare probe loop"


def when(happened: Callable[[], object], within_s: float = DEADLINE_S) -> float:
    """The time at which it happened, to half a millisecond. Infinite if it did not."""
    deadline = time.monotonic() + within_s
    while not happened():
        if time.monotonic() > deadline:
            return inf
        time.sleep(0.0004)
    return time.monotonic()


def running_s(pid: int | None) -> float:
    """The CPU time of a process's threads, to the nanosecond."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


class Node(rig.Node):
    def __init__(self, bin_dir: Path, gpus: int = 1, driver_delay_s: float = 0.0) -> None:
        """`bin_dir` has `mpsd` and the `python` that runs it."""
        super().__init__(CONTROL_VERSION)
        self.bin_dir = bin_dir
        self.nvml.set_gpus(f"{gpus}xa100.40gb")
        self.nvml.set_init_delay(driver_delay_s)
        self.root.mkdir()
        self.env = self.nvml.env | {
            "PATH": f"{self.control.path.parent}:{self.nvml.bin_dir}:{os.defpath}",
            "MPSD_ROOT": str(self.root),
            "CONFIG_FILE": str(self.config_file),
        }
        self.supervisor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.supervisor and self.supervisor not in self.programs:  # NVIDIA's: its stop can hang
            with suppress(ProcessLookupError):
                os.killpg(self.supervisor.pid, signal.SIGKILL)
            self.supervisor.wait()
            if daemon := self.daemon_pid():
                os.kill(daemon, signal.SIGKILL)
        self.close()

    def launch(self, who: Who, *flags: str) -> float:
        """Start a contender that stays, and return the time of its exec."""
        if who is Who.MPSD:
            self.supervisor = self.start(*flags, command=(self.bin_dir / "mpsd", "run"))
        elif who is Who.NVIDIA:
            with open(self.base / "nvidia.log", "wb") as log:
                self.supervisor = container.start(
                    [stock_program("mps-control-daemon")],
                    {"/mps": self.root},
                    self.base,
                    env=self.env,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
        elif who is Who.BARE:
            self.start_daemon()
            batch = f"get_default_device_pinned_mem_limit 0\nget_server_list\n{SENTINEL}\n"
            argv = (self.bin_dir / "python", "-c", BARE_PROBE, self.control.path, batch)
            self.supervisor = self.spawn(*argv, env=self.control.environment(self.pipe_dir()))
        elif who is Who.SLEEP:
            self.supervisor = self.spawn("sleep", "infinity")
        else:
            script = FLOOR.format("print('running', flush=True); input()")
            self.supervisor = self.spawn(
                self.bin_dir / "python", "-c", script, stdin=subprocess.PIPE
            )
            self.supervisor.wait_log("running")
        return time.monotonic()

    def serve(self, who: Who, *flags: str) -> float:
        """Launch a contender, and return the seconds until `.ready`, if it writes one."""
        started_at = self.launch(who, *flags)
        ready_at = when(lambda: who not in (Who.MPSD, Who.NVIDIA) or self.layout.ready.exists())
        assert ready_at < inf, f"{who} did not get ready\n{self.logs()}"
        return ready_at - started_at

    def time_to_exit(self, program: str, *arguments: str) -> float:
        process = self.spawn(self.bin_dir / program, *arguments)
        started_at = time.monotonic()
        exited_at = when(lambda: process.poll() is not None)
        assert process.returncode == 0, self.logs()
        return exited_at - started_at

    def own_processes(self) -> list[psutil.Process]:
        """The contender and its helpers, but not the control daemons, which everyone needs."""
        daemons = set(map(self.daemon_pid, self.layout.resources_on_disk()))
        found = []
        for pid in set(self.processes()) - daemons:
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return found

    def resident_bytes(self) -> int:
        """The least of a few looks, which leaves out a front end that is just passing."""
        totals = []
        for _ in range(3):
            time.sleep(0.1)
            with suppress(psutil.NoSuchProcess):
                totals.append(sum(process.memory_info().rss for process in self.own_processes()))
        return min(totals)

    def cpu_s(self) -> float:
        """Used so far by the supervisor, the children that it has collected, and the daemon."""
        assert self.supervisor and self.supervisor.poll() is None, self.logs()
        times = psutil.Process(self.supervisor.pid).cpu_times()
        daemons = map(self.daemon_pid, self.layout.resources_on_disk())
        own_s = running_s(self.supervisor.pid) + sum(map(running_s, daemons))
        return own_s + times.children_user + times.children_system

    def logs(self) -> str:
        return super().logs() + "".join(log.read_text() for log in self.base.glob("nvidia.log"))
