"""The control daemon's command language: batches to send, and what the replies mean.

Replies carry no separators, many commands print nothing, and the exit status says nothing.
So every batch ends in a sentinel, and a reply without it is thrown away.
"""

import re
from typing import NamedTuple

from mpsd.errors import HostError
from mpsd.spec import DaemonSpec, Priority
from mpsd.status import Client

SENTINEL = "get_default_active_thread_percentage"
GET_PRIORITY = "get_default_client_priority"
GET_SERVERS = "get_server_list"

_PRIORITIES = {priority: priority.number for priority in Priority}
_PERCENTAGE = re.compile(r"[0-9]+\.[0-9]+")
_MEMORY = re.compile(r"[0-9]+[MG]")
_PID = re.compile(r"[0-9]{1,9}")


class ControlError(HostError):
    """The daemon did not do what it was asked."""


class BusyError(ControlError):
    """The question could not be put, which says nothing against the daemon. Ask again."""


class SilentError(ControlError):
    """The daemon cannot be reached, or does not answer."""


class ServerError(ControlError):
    """The daemon answers, but the server that it was told to start is not up."""


class Reading(NamedTuple):
    mismatch: str = ""  # how the daemon's limits differ from those asked about
    servers: tuple[int, ...] = ()
    clients: tuple[Client, ...] = ()
    faulted: tuple[int, ...] = ()  # servers in FAULT, which refuse every new client
    mute: tuple[int, ...] = ()  # servers that neither take nor tell limits, as while they start
    status_unknown: bool = False  # driver 535 cannot say which servers are in FAULT
    is_idle: bool = False  # so `Daemon.is_unchanged` can stand in for the next reading


def is_complete(reply: list[str]) -> bool:
    return bool(reply) and _PERCENTAGE.fullmatch(reply[-1]) is not None


def set_defaults(spec: DaemonSpec) -> list[str]:
    """GPUs go by position: 535 and 550 take a UUID for device 0, and clear its limit."""
    return [
        *(f"set_default_device_pinned_mem_limit {limit}" for limit in _memory_arguments(spec)),
        f"set_default_active_thread_percentage {spec.active_thread_percentage}",
    ]


def set_priority(spec: DaemonSpec) -> str:
    """There is no form of it for one server."""
    return f"set_default_client_priority {_PRIORITIES[spec.priority]}"


def set_on_server(spec: DaemonSpec, server: int) -> list[str]:
    """Defaults reach only the next server, so a live one is told itself."""
    return [
        *(f"set_device_pinned_mem_limit {server} {limit}" for limit in _memory_arguments(spec)),
        f"set_active_thread_percentage {server} {spec.active_thread_percentage}",
    ]


def start_server(uid: int) -> str:
    return f"start_server -uid {uid}"


def terminate(client: Client) -> str:
    return f"terminate_client {client.server} {client.pid}"


def quit_within(grace_s: float) -> str:
    return f"quit -t {max(1, int(grace_s))}"


def read_back(spec: DaemonSpec) -> list[str]:
    """A GPU without a limit prints nothing, so those are asked after a sentinel of their own."""
    limited: list[str] = []
    unlimited: list[str] = []
    for position, gpu in enumerate(spec.gpus):
        group = limited if gpu.memory_limit_mib else unlimited
        group.append(f"get_default_device_pinned_mem_limit {position}")
    return [*limited, *([SENTINEL, *unlimited] if unlimited else []), GET_SERVERS]


def interpret(spec: DaemonSpec, reply: list[str]) -> Reading:
    """Compare the complete reply to a batch that ended in `read_back` with the spec.

    No server has pid 0 or 1, so such a line answers GET_PRIORITY.
    """
    priority = Priority.LOW if _PRIORITIES[Priority.LOW] in reply else Priority.NORMAL
    reply = [line for line in reply if line not in _PRIORITIES.values()]
    memory = [line for line in reply if _MEMORY.fullmatch(line)]
    expected = [shown(gpu.memory_limit_mib) for gpu in spec.gpus if gpu.memory_limit_mib]
    sentinels = [at for at, line in enumerate(reply) if _PERCENTAGE.fullmatch(line)]
    unwanted = len(expected) < len(spec.gpus) and any(
        map(_MEMORY.fullmatch, reply[sentinels[-2:][0] :])
    )
    faults = []
    if float(reply[-1]) != spec.active_thread_percentage:
        faults.append(f"{reply[-1]} % of threads, not {spec.active_thread_percentage}")
    if memory != expected or unwanted:
        wanted = (shown(gpu.memory_limit_mib) for gpu in spec.gpus)
        faults.append(f"memory limits [{' '.join(memory)}], not [{' '.join(wanted)}]")
    if priority is not spec.priority:
        faults.append(f"{priority} priority, not {spec.priority}")
    if faults:
        shapes = (_PERCENTAGE, _MEMORY, _PID)
        remarks = [line for line in reply if not any(shape.fullmatch(line) for shape in shapes)]
        faults += [f"it said {remark[:200]!r}" for remark in remarks[:1]]
    return Reading("; ".join(faults), pids_in(reply))


def server_status(server: int) -> list[str]:
    return [f"get_server_status {server}", f"get_client_list {server}"]


def has_ended(server: int, reply: list[str]) -> bool:
    return f"Server {server} not found" in reply


def interpret_status(server: int, reply: list[str]) -> Reading:
    faulted = "FAULT" in reply
    if not faulted and any(line.endswith("<busy>") for line in reply):
        raise BusyError(f"MPS server {server} is too busy to list its clients")
    return Reading(
        clients=tuple(Client(pid, server) for pid in pids_in(reply)),
        faulted=(server,) if faulted else (),
        status_unknown=any(line.startswith("Unknown command") for line in reply),
    )


def readiness(server: int) -> list[str]:
    """535 has no status, and before Volta a server has no limits. Each has the other."""
    return [f"get_server_status {server}", f"get_active_thread_percentage {server}"]


def is_ready(reply: list[str]) -> bool:
    return not {"ACTIVE", "FAULT"}.isdisjoint(reply) or is_complete(reply[:-1])


def read_back_server(spec: DaemonSpec, server: int) -> list[str]:
    limited = (at for at, gpu in enumerate(spec.gpus) if gpu.memory_limit_mib)
    return [
        *(f"get_device_pinned_mem_limit {server} {at}" for at in limited),
        f"get_active_thread_percentage {server}",
    ]


def server_mismatch(spec: DaemonSpec, server: int, reply: list[str]) -> str | None:
    """From the complete reply to `read_back_server`. None if only the sentinel answered."""
    if not is_complete(reply[:-1]):
        return None
    limited = spec._replace(gpus=tuple(gpu for gpu in spec.gpus if gpu.memory_limit_mib))
    mismatch = interpret(limited._replace(priority=Priority.NORMAL), reply[:-1]).mismatch
    return mismatch and f"on server {server}, {mismatch}"


def pids_in(reply: list[str]) -> tuple[int, ...]:
    lists = (line.split() for line in reply)
    return tuple(int(word) for words in lists if all(map(_PID.fullmatch, words)) for word in words)


def shown(limit_mib: int | None) -> str:
    """A memory limit as the daemon prints it: from 1 GiB up, rounded down to whole GiB."""
    if not limit_mib:
        return "none"
    return f"{limit_mib}M" if limit_mib < 1024 else f"{limit_mib // 1024}G"


def _memory_arguments(spec: DaemonSpec) -> list[str]:
    return [f"{at} {gpu.memory_limit_mib or 0}M" for at, gpu in enumerate(spec.gpus)]  # 0 clears
