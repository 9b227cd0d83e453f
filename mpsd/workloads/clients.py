"""Who a daemon's clients are. The supervisor publishes their pids; /proc and NVML know the rest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mpsd.host import procfs
from mpsd.host.cgroup import Cgroup, workload_of
from mpsd.status import Client, DaemonStatus

if TYPE_CHECKING:
    from mpsd.gpu.model import Node

SURVEY_RETRY_S = 300.0  # each call into a hung driver may leave a process stuck in the kernel


class GpuUse(NamedTuple):
    index: int  # type: ignore[assignment]  # shadows tuple.index
    uuid: str
    memory_mib: int | None


Uses = Mapping[int, Sequence[GpuUse]]  # by pid


class ClientDetails(NamedTuple):
    """`Client`, and what could be found out about it."""

    pid: int
    server: int
    old_limits: bool
    uid: int | None = None
    command: str | None = None  # chosen by the process; its arguments may hold secrets
    pod_uid: str | None = None
    container_id: str | None = None
    gpus: tuple[GpuUse, ...] = ()


def uses_on(node: "Node") -> dict[int, list[GpuUse]]:
    uses = defaultdict(list)
    for gpu in node.gpus:
        for device in gpu.mig_devices or (gpu,):
            for process in device.mps_clients or ():
                uses[process.pid].append(GpuUse(gpu.index, device.uuid, process.memory_mib))
    return dict(uses)


def describe_clients(
    daemon: DaemonStatus,
    node: "Node | None",
    *,
    same_pids: bool = True,
    published: Iterable[ClientDetails] = (),
) -> tuple[ClientDetails, ...]:
    """Without `same_pids` the supervisor's pids would name other processes here.

    Whose a client is goes by what the supervisor has `published`, since it asks the kubelet.
    """
    uses = uses_on(node) if node else {}
    owners = {(c.pid, c.server): Cgroup(c.pod_uid, c.container_id) for c in published}
    return tuple(
        _describe(c, uses, owners.get((c.pid, c.server))) if same_pids and c.pid else _bare(c)
        for c in daemon.clients
    )


def _bare(client: Client) -> ClientDetails:
    return ClientDetails(client.pid, client.server, client.old_limits)


def _describe(client: Client, uses: Uses, owner: Cgroup | None) -> ClientDetails:
    found = procfs.stat(client.pid)
    workload = owner or workload_of(procfs.cgroups(client.pid))
    return _bare(client)._replace(
        uid=procfs.uid(client.pid),
        command=found.name if found else None,
        pod_uid=workload.pod_uid,
        container_id=workload.container_id,
        gpus=tuple(uses.get(client.pid, ())),
    )
