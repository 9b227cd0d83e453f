"""The status as Prometheus metrics. docs/metrics.md lists them."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from mpsd import __version__
from mpsd.gpu.model import Node
from mpsd.host.output import write_output
from mpsd.spec import ALL_THREADS
from mpsd.status import JOB, DaemonStatus, Hazard, Phase, ReloadResult, State, Status
from mpsd.text import printable
from mpsd.workloads.clients import describe_clients
from mpsd.workloads.usage import Usage

# A name that ends in _total is a counter; the rest are gauges.
HELP = {
    "mpsd_build_info": "The version of mpsd.",
    "mpsd_ready": "Whether every planned control daemon is verified.",
    "mpsd_heartbeat_due": "0 once mpsd may exit, so that an old heartbeat is no fault.",
    "mpsd_phase": "1 for the supervisor's present phase.",
    "mpsd_heartbeat_timestamp_seconds": "When the supervisor last confirmed these metrics.",
    "mpsd_reloads_total": "Readings of the config, by result.",
    "mpsd_last_reload_successful": "Whether the config was taken when it was last read.",
    "mpsd_last_reload_timestamp_seconds": "When the config was last read.",
    "mpsd_config_warnings": "Warnings about the config in force.",
    "mpsd_offer_replicas": "How many workloads can have a share of this device.",
    "mpsd_offer_healthy": "Whether a workload that started now would get that share.",
    "mpsd_resource_state": "1 for the resource's present state.",
    "mpsd_resource_state_since_timestamp_seconds": "When the resource entered its present state.",
    "mpsd_resource_degraded": "Whether servers keep failing, or one of its GPUs is lost.",
    "mpsd_resource_reason_info": "Why the resource is not ready, or is degraded.",
    "mpsd_resource_restarts_total": "Times that the control daemon was started again.",
    "mpsd_resource_last_recovery_seconds": "The length of the last outage.",
    "mpsd_resource_server_exits_total": "Failed MPS servers, by the control daemon's log.",
    "mpsd_resource_lost_clients_total": "Clients whose GPU work a fault has ended.",
    "mpsd_resource_hazard": "Whether something of this kind fails some of its clients.",
    "mpsd_resource_replicas": "Replicas of each GPU.",
    "mpsd_resource_active_thread_ratio": "The share of a GPU's threads that a client may use.",
    "mpsd_resource_memory_limit_bytes": "The memory that a client may use; +Inf is no limit.",
    "mpsd_resource_clients": "Connected client processes.",
    "mpsd_resource_clients_with_old_limits": "Clients from before the limits last changed.",
    "mpsd_client_memory_bytes": "The GPU memory that a client process uses.",
    "mpsd_resource_awaits_holds": "Whether it waits for the pods of an earlier config.",
    "mpsd_workload_clients": "The workload's client processes.",
    "mpsd_workload_active_thread_ratio": "The share of a GPU's threads that each of them may use.",
    "mpsd_workload_memory_bytes": "The GPU memory of all the workload's processes.",
    "mpsd_workload_memory_limit_bytes": "The memory of the share that the workload was given.",
    "mpsd_workload_over_limit": "Whether the workload uses more memory than that.",
    "mpsd_gpu_utilization_ratio": "How much of the time a GPU with MPS clients runs kernels.",
    "mpsd_incidents_total": "Incidents, by kind.",
}

_MAX_LABEL_CHARS = 500
_MIB = 1 << 20

_Sample = tuple[str, dict[str, object], float]


def render(
    status: Status,
    node: Node | None,
    heartbeat: float,
    usage: Usage | None = None,
    incidents: Mapping[str, int] | None = None,
) -> bytes:
    """The text format. The clients' memory is `usage`'s, unless a recent survey is given."""
    usage = usage or Usage()
    samples = [*_samples(status, node, heartbeat, usage), *_usage_samples(status, usage)]
    samples += [("mpsd_incidents_total", {"kind": k}, n) for k, n in (incidents or {}).items()]
    return generate_latest(_Samples(samples))


def write(file: Path, text: bytes) -> None:
    write_output(file, text.decode(), flag="--metrics-file")


class _Samples(Collector):
    def __init__(self, samples: list[_Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        families = {}
        for name, text in HELP.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            families[name] = Metric(name.removesuffix("_total"), text, kind)
        seen = set()
        for name, labels, value in self._samples:
            # The library escapes quotes and newlines, but neither escape codes nor bad UTF-8.
            texts = {key: printable(str(text))[:_MAX_LABEL_CHARS] for key, text in labels.items()}
            if (series := (name, *texts.values())) not in seen:  # a repeat fails the whole scrape
                seen.add(series)
                families[name].add_sample(name, texts, value)
        return (family for family in families.values() if family.samples)


def _samples(
    status: Status, node: Node | None, heartbeat: float, usage: Usage
) -> Iterator[_Sample]:
    yield "mpsd_build_info", {"version": __version__}, 1
    yield "mpsd_ready", {}, status.ready
    yield "mpsd_heartbeat_timestamp_seconds", {}, heartbeat
    yield "mpsd_heartbeat_due", {}, status.needs_supervisor and status.phase is not Phase.STOPPED
    yield "mpsd_config_warnings", {}, len(status.warnings)
    for phase in Phase:
        yield "mpsd_phase", {"phase": phase}, status.phase is phase
    for result in ReloadResult:
        yield "mpsd_reloads_total", {"result": result}, status.reloads.get(result, 0)
    if reload := status.last_reload:
        yield "mpsd_last_reload_successful", {}, reload.taken
        yield "mpsd_last_reload_timestamp_seconds", {}, reload.read_at
    for daemon in status.daemons:
        whose = {"resource": daemon.resource} | ({"daemon": daemon.name} if daemon.device else {})
        for name, labels, value in (
            *_resource_samples(daemon),
            *_client_samples(daemon, node, usage),
        ):
            yield name, {**whose, **labels}, value
    for offer in status.offers:
        for share in offer.devices:
            place = {"gpu": share.index, "uuid": share.uuid}
            labels = {"resource": offer.resource, "kind": offer.kind, **place}
            yield "mpsd_offer_replicas", labels, share.replicas
            yield "mpsd_offer_healthy", labels, bool(share.healthy)


def _usage_samples(status: Status, usage: Usage) -> Iterator[_Sample]:
    """No label has a pid: bare processes of one name add up, so short ones make no new series.

    `gpu`, `UUID`, `namespace`, `pod`, `container` and `hpc_job` are as dcgm-exporter has them.
    """
    for load in usage.gpus:
        place = {"gpu": load.index, "uuid": load.uuid, "UUID": load.uuid}
        yield "mpsd_gpu_utilization_ratio", place, load.utilization_percent / 100
    parents = {share.uuid: share.parent for offer in status.offers for share in offer.devices}
    series: dict[tuple[str, tuple[tuple[str, object], ...]], list[float]] = {}

    def add(name: str, labels: Mapping[str, object], value: float | None, unit: float = 1) -> None:
        if value is not None:
            series.setdefault((f"mpsd_workload_{name}", (*labels.items(),)), []).append(
                value * unit
            )

    for each in usage.workloads:
        who = {"resource": each.resource, "kind": each.kind, "workload": each.name}
        who |= {key: getattr(each, key) or "" for key in ("namespace", "pod", "container")}
        who["hpc_job"] = each.name if each.kind == JOB else ""
        add("clients", who, len(each.pids))
        threads = each.active_thread_percentage
        add("active_thread_ratio", who, threads and threads / 100)
        for gpu in each.gpus:
            where = {"gpu": gpu.index, "uuid": gpu.uuid, "UUID": parents.get(gpu.uuid) or gpu.uuid}
            add("memory_bytes", who | where, gpu.memory_mib, _MIB)
            add("memory_limit_bytes", who | where, gpu.memory_limit_mib, _MIB)
            add("over_limit", who | where, gpu.over_limit)
    for (name, labels), values in series.items():
        yield (
            name,
            dict(labels),
            sum(values) if name.endswith(("bytes", "clients")) else max(values),
        )


def _resource_samples(daemon: DaemonStatus) -> Iterator[_Sample]:
    for state in State:
        yield "mpsd_resource_state", {"state": state}, daemon.state is state
    yield "mpsd_resource_state_since_timestamp_seconds", {}, daemon.since
    yield "mpsd_resource_awaits_holds", {}, daemon.awaits_holds
    yield "mpsd_resource_degraded", {}, daemon.degraded
    if reason := daemon.degraded_reason if daemon.state is State.READY else daemon.reason:
        yield "mpsd_resource_reason_info", {"reason": reason}, 1
    yield "mpsd_resource_restarts_total", {}, daemon.restarts
    yield "mpsd_resource_server_exits_total", {}, daemon.server_exits
    yield "mpsd_resource_lost_clients_total", {}, daemon.lost_clients
    for kind in Hazard:
        yield "mpsd_resource_hazard", {"kind": kind}, kind in daemon.hazards
    if daemon.recovery_s is not None:
        yield "mpsd_resource_last_recovery_seconds", {}, daemon.recovery_s
    if spec := daemon.limits:
        yield "mpsd_resource_replicas", {}, spec.replicas
        yield "mpsd_resource_active_thread_ratio", {}, (spec.thread_limit or ALL_THREADS) / 100
        for gpu in spec.gpus:
            mib = spec.memory_limit(gpu)
            limit = float("inf") if mib is None else mib * _MIB
            yield "mpsd_resource_memory_limit_bytes", {"gpu": gpu.index, "uuid": gpu.uuid}, limit


def _client_samples(daemon: DaemonStatus, node: Node | None, usage: Usage) -> Iterator[_Sample]:
    yield "mpsd_resource_clients", {}, len(daemon.clients)
    yield "mpsd_resource_clients_with_old_limits", {}, sum(c.old_limits for c in daemon.clients)
    listed = {(client.pid, client.server) for client in daemon.clients}
    known = [client for client in usage.clients if (client.pid, client.server) in listed]
    for client in describe_clients(daemon, node) if node else known:
        who = {
            "pid": client.pid,
            "command": client.command or "",
            "pod_uid": client.pod_uid or "",
            "container_id": client.container_id or "",
        }
        for use in client.gpus:
            if use.memory_mib is not None:
                labels = {"gpu": use.index, "uuid": use.uuid, **who}
                yield "mpsd_client_memory_bytes", labels, use.memory_mib * _MIB
