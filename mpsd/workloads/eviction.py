"""The one case in which mpsd signals a client.

A signal alone could end it in the middle of a kernel, and put the server in FAULT for everyone.
So the server first ends its GPU work, and says that it has.
"""

import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack

import anyio

from mpsd.errors import HostError
from mpsd.host.process import MAY_NOT_SIGNAL, Process, unkillable
from mpsd.status import Client, pod_name
from mpsd.workloads.members import Member
from mpsd.workloads.orders import Answer, Order
from mpsd.workloads.tally import Group

GRACE_S = 5.0  # from SIGTERM to SIGKILL
_KILL_S = 5.0

Terminate = Callable[[str, Client], Awaitable[None]]


def choose(order: Order, groups: Iterable[Group]) -> list[Group]:
    """The workloads that it names, each with the members that are meant. Raises HostError."""
    found = (g._replace(members=tuple(m for m in g.members if _is_meant(order, m))) for g in groups)
    chosen = [group for group in found if group.members]
    if not chosen:
        verb = "is not a client" if order.pid else "has no client"
        raise HostError(
            f"{order.target} {verb} of this node's MPS daemons; `mpsd status` lists who is"
        )
    ids = {member.cgroup.container_id for group in chosen for member in group.members}
    if order.container and len(ids) > 1:
        raise HostError(f"{len(ids)} containers' ids start with {order.container}; give more of it")
    return chosen


def _is_meant(order: Order, member: Member) -> bool:
    if order.pid:
        return member.pid == order.pid
    if order.pod:
        return bool(member.name and order.pod == pod_name(member.name.namespace, member.name.pod))
    if order.container:
        return (member.cgroup.container_id or "").startswith(order.container)
    return bool(order.job) and member.job == order.job


async def evict(members: Sequence[Member], terminate: Terminate) -> Answer:
    """None is signalled until all are safe: a container's first process takes the rest with it."""
    with ExitStack() as cleanup:
        held: dict[int, Process] = {}
        done: list[str] = []
        try:
            for member in members:
                held[member.pid] = cleanup.enter_context(_hold(member))
            for member in members:
                if not held[member.pid].exited():
                    await terminate(member.daemon, member.client)
                    done.append(
                        f"pid {member.pid}: its GPU work has ended, and its process runs on"
                    )
        except (HostError, OSError) as error:
            return Answer(tuple(done), f"{error}; no signal was sent")
        return await _end(held.values())


def _hold(member: Member) -> Process:
    process = Process.attach(member.pid, member.start_ticks or -1)
    if process is None:
        raise HostError(f"the client that had pid {member.pid} has exited")
    if not process.send_signal(0):
        process.close()
        raise HostError(f"not permitted to signal pid {member.pid}; {MAY_NOT_SIGNAL}")
    return process


async def _end(processes: Iterable[Process]) -> Answer:
    left, done = list(processes), []
    for signum, patience_s in ((signal.SIGTERM, GRACE_S), (signal.SIGKILL, _KILL_S)):
        for process in left:
            process.send_signal(signum)
        with anyio.move_on_after(patience_s):
            for process in left:
                await process.wait()
        ended = [process for process in left if process.exited()]
        done += [f"pid {each.pid}: its GPU work has ended, then {signum.name}" for each in ended]
        left = [process for process in left if process not in ended]
    done += [f"pid {each.pid}: its GPU work has ended, and it is stuck" for each in left]
    stuck = left and unkillable(left[0].pid)
    return Answer(tuple(done), stuck or "")
