"""What /proc says about a process. A pid is only a hint; with its start time it is an identity.

psutil would cost the supervisor a mebibyte. And its `name` and `exe` fall back on the command line,
which blocks for a process that is stuck in the driver.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from mpsd import keep_released_names
from mpsd.host import descriptors

keep_released_names(__name__)

_NAME_BYTES = 15  # all that the kernel keeps


class ProcessStat(NamedTuple):
    name: str  # chosen by the process
    state: str  # T is stopped, Z is dead but not yet reaped
    parent: int
    session: int
    start_ticks: int

    @property
    def started_at(self) -> float:
        """As `uptime` was then."""
        return self.start_ticks / os.sysconf("SC_CLK_TCK")

    @property
    def age_s(self) -> float:
        return uptime() - self.started_at

    @property
    def is_dead(self) -> bool:
        return self.state in "ZX"

    def is_named(self, program: str) -> bool:
        return self.name == program[:_NAME_BYTES]


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def stat(pid: int) -> ProcessStat | None:
    """None if there is no such process."""
    head, _, tail = _read(f"/proc/{pid}/stat").rpartition(")")
    if not head:
        return None
    fields = tail.split()
    name = head.partition("(")[2]
    return ProcessStat(name, fields[0], int(fields[1]), int(fields[3]), int(fields[19]))


def is_alive(pid: int) -> bool:
    found = stat(pid)
    return found is not None and not found.is_dead


def is_running(pid: int, start_ticks: int | None) -> bool:
    """That very process, and not a later one with its pid."""
    found = stat(pid)
    return found is not None and found.start_ticks == start_ticks and not found.is_dead


def command_line(pid: int) -> list[str]:
    return _read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def runs_program(pid: int, *names: str) -> bool:
    """Whether the process was started as one of these, directly or through a `#!` line."""
    words = [word for word in command_line(pid) if not word.startswith("-")]
    return any(os.path.basename(word) in names for word in words[:2])


def environment(pid: int) -> dict[str, str]:
    """Empty if it cannot be read."""
    pairs = (entry.partition("=") for entry in _read(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in pairs if name}


def environment_unless_stuck(pid: int) -> dict[str, str]:
    """For any process at all: reading that of one which is stuck in the driver would block."""
    found = stat(pid)
    return environment(pid) if found and found.state != "D" else {}


def uid(pid: int) -> int | None:
    """The effective uid. None if there is no such process."""
    ids = _status_field(pid, "Uid")
    return int(ids[1]) if ids else None


def living_uid(pid: int) -> int | None:
    return uid(pid) if is_alive(pid) else None


def handles(pid: int, signum: int) -> bool:
    """Whether the process has a handler for the signal."""
    return any(int(mask, 16) >> (signum - 1) & 1 for mask in _status_field(pid, "SigCgt"))


def cgroups(pid: int) -> str:
    return _read(f"/proc/{pid}/cgroup")


def mounted_at(pid: int, path: str) -> tuple[str, str] | None:
    """The device and the directory on it that the process sees there. Any user may ask this."""
    mounts = (line.split(" ") for line in _read(f"/proc/{pid}/mountinfo").split("\n"))
    stack = [(fields[2], fields[3]) for fields in mounts if fields[4:5] == [path]]
    return stack[-1] if stack else None


def counts_pids_as_we_do(pid: int) -> bool:
    """Whether the process is in the PID namespace of our /proc. Any user may ask this."""
    return len(_status_field(pid, "NSpid")) == 1


def is_peer(pid: int) -> bool:
    """Whether the process has our uid and our PID namespace, as no pod's process has."""
    return in_our_namespace(pid) and _status_field(pid, "Uid")[:2] == [str(os.geteuid())] * 2


def in_our_namespace(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
    except OSError:
        return False


def pids() -> list[int]:
    return [int(entry) for entry in os.listdir("/proc") if entry.isdigit()]


def executable(pid: int) -> str:
    """The name of its file. Unlike the command line, this and `open_paths` never block."""
    return os.path.basename(_link(f"/proc/{pid}/exe")).removesuffix(" (deleted)")


def open_paths(pid: int) -> list[str]:
    with suppress(OSError):
        return [_link(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
    return []


def named(program: str) -> Iterator[int]:
    """Much cheaper than a `stat` of each process."""
    name = os.fsencode(program)[:_NAME_BYTES] + b"\n"
    for pid in sorted(set(pids()) - _kernel_threads()):
        try:
            fd = os.open(f"/proc/{pid}/comm", os.O_RDONLY)
        except OSError:
            continue
        try:
            with suppress(OSError):
                if os.read(fd, 64) == name:
                    yield pid
        finally:
            os.close(fd)


def session_leaders() -> Iterator[int]:
    return (pid for pid, session in _sessions() if pid == session)


def session_members(session: int) -> Iterator[int]:
    return (pid for pid, its_session in _sessions() if its_session == session)


def describe(pid: int) -> str:
    """As in "pid 12 (python3)", for messages."""
    found = stat(pid)
    return f"pid {pid} ({found.name})" if found else f"pid {pid}"


def describe_holder(pid: int) -> str:
    """Of a lock, whose holder has no pid here if it is in another namespace."""
    return describe(pid) if pid else "a process in another PID namespace"


@cache
def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id").strip()


def _kernel_threads() -> set[int]:
    """Most of a large node's pids. Outside the first PID namespace, pid 2 is just a process."""
    if _read("/proc/2/comm") != "kthreadd\n":
        return set()
    return set(map(int, _read("/proc/2/task/2/children").split()))


def _sessions() -> Iterator[tuple[int, int]]:
    for pid in pids():
        with suppress(OSError):
            yield pid, os.getsid(pid)


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def _status_field(pid: int, name: str) -> list[str]:
    _, _, rest = _read(f"/proc/{pid}/status").partition(f"\n{name}:")
    return rest.partition("\n")[0].split()


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError as error:
        if descriptors.is_shortage(error):  # which says nothing of the process
            raise
        return ""
