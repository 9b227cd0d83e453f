"""The status as text for people and as JSON for programs."""

from collections.abc import Iterator
from typing import Any

from mpsd import codec
from mpsd.agent.report import Report, is_unwatched
from mpsd.cli.colour import GREEN, RED, YELLOW, paint
from mpsd.spec import DaemonSpec, OfferKind, Share
from mpsd.startup import offers_view
from mpsd.status import PROCESS, DaemonStatus, State, Status, pod_or_container
from mpsd.text import format_duration, printable, table
from mpsd.workloads.clients import ClientDetails
from mpsd.workloads.over_limit import newest_where_over

_DAEMON_COLUMNS = "RESOURCE STATE PID UPTIME RESTARTS GPUS REPLICAS THREADS MEMORY CLIENTS"
_OFFER_COLUMNS = "OFFER KIND GPUS HEALTHY THREADS MEMORY PRIORITY"
_CLIENT_COLUMNS = "CLIENT RESOURCE UID GPU MEMORY LIMITS COMMAND WORKLOAD"
_WORKLOAD_COLUMNS = "WORKLOAD RESOURCE GPU THREADS MEMORY LIMIT CLIENTS"
_STATE_COLOURS = {State.READY: GREEN, State.BLOCKED: RED, State.BACKING_OFF: RED}


def as_json(report: Report, now: float) -> dict[str, Any]:
    document: dict[str, Any] = codec.encode(report.status)
    for daemon, entry in zip(report.status.daemons, document["daemons"], strict=True):
        entry["clients"] = codec.encode(report.clients[daemon.key])
        entry["pipe_dir"] = str(report.layout.of(daemon.key).pipe_dir)
        entry["name"] = daemon.key
        entry["uptime_s"] = _uptime_s(daemon, now)
    document |= {"workloads": codec.encode(report.workloads), "gpus": codec.encode(report.gpus)}
    root = str(report.layout.root)
    offers = offers_view.offers_json(report.status.offers, root)
    return document | {"offers": offers, "root": root, "clients_note": report.clients_note}


def as_text(report: Report, now: float) -> str:
    status = report.status
    sections = [
        _summary(status, now),
        _daemons(status, now),
        _offers(status),
        _workloads(report),
        _clients(report),
        _remarks(report, now),
    ]
    return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))


def _summary(status: Status, now: float) -> Iterator[str]:
    verdict = paint("ready", GREEN) if status.ready else paint("not ready", RED)
    yield f"{verdict}: {printable(status.reason)}" if status.reason else verdict
    if status.pid is not None:
        where = f"pid {status.pid}" if status.pid else "in another PID namespace"
        yield f"supervisor: {status.phase}, {where}"
    if (holder := status.holder) and holder.pid:
        stale = f", {paint('out of date', YELLOW)}" if holder.out_of_date else ""
        use = "idle, so it can be replaced" if holder.idle else "in use"
        yield f"holder: pid {holder.pid}, version {printable(holder.version)}{stale}, {use}"
    if reload := status.last_reload:
        result = reload.result if reload.taken else paint(reload.result, RED)
        detail = f": {printable(reload.message)}" if reload.message else ""
        ago = format_duration(now - reload.read_at)
        yield f"config: {printable(status.config_file)}, {result} {ago} ago{detail}"


def _daemons(status: Status, now: float) -> Iterator[str]:
    if not status.daemons:
        return
    rows = [_daemon_row(daemon, status, now) for daemon in status.daemons]
    header, *lines = table(_DAEMON_COLUMNS.split(), rows).split("\n")
    yield header
    for daemon, row, line in zip(status.daemons, rows, lines, strict=True):
        colour = YELLOW if daemon.degraded else _STATE_COLOURS.get(daemon.state, YELLOW)
        yield line.replace(f"  {row[1]}", f"  {paint(str(row[1]), colour)}", 1)


def _daemon_row(daemon: DaemonStatus, status: Status, now: float) -> list[object]:
    uptime_s = _uptime_s(daemon, now)
    tiers = [o.resource for o in status.offers if any(s.daemon == daemon.key for s in o.devices)]
    return [
        ",".join(tiers) if daemon.resource in tiers else daemon.resource,
        f"{daemon.state},degraded" if daemon.degraded else daemon.state,
        daemon.pid or "-",
        "-" if uptime_s is None else format_duration(uptime_s),
        daemon.restarts,
        *(_limits(daemon.limits) if daemon.limits else [daemon.device or "-", *"---"]),
        "?" if is_unwatched(daemon, status) else len(daemon.clients),
    ]


def _limits(spec: DaemonSpec) -> list[object]:
    memory = dict.fromkeys(_mib(spec.memory_limit(gpu), "unlimited") for gpu in spec.gpus)
    return [
        ",".join(f"{g.index}:{spec.device_name}" if g.parent else str(g.index) for g in spec.gpus),
        spec.replicas,
        f"{spec.thread_limit}%" if spec.thread_limit else "unlimited",
        ",".join(memory),
    ]


def _offers(status: Status) -> Iterator[str]:
    """Also for the health of what no daemon serves, if mpsd is the one that offers it."""
    daemonless = status.standalone and any(o.kind is not OfferKind.MPS for o in status.offers)
    if not (daemonless or (status.offers and offers_view.say_more_than_daemons(status.offers))):
        return
    rows = [
        [
            offer.resource,
            offer.kind,
            ",".join(dict.fromkeys(str(share.index) for share in offer.devices)),
            f"{sum(s.replicas for s in offer.devices if s.healthy)}/"
            f"{sum(share.replicas for share in offer.devices)}",
            *(
                ",".join(dict.fromkeys(each))
                for each in zip(*map(_terms, offer.devices), strict=True)
            ),
        ]
        for offer in status.offers
    ]
    if rows:
        yield table(_OFFER_COLUMNS.split(), rows)


def _terms(share: Share) -> list[str]:
    limits = (
        (share.active_thread_percentage, "%", share.threads_by_variable),
        (share.memory_limit_mib, "MiB", share.memory_by_variable),
    )
    held = [
        f"{n}{unit} ({offers_view.held_by(n, by_variable)})" if n else "-"
        for n, unit, by_variable in limits
    ]
    return [*held, share.priority or "-"]


def _workloads(report: Report) -> Iterator[str]:
    rows = [
        [
            each.title,
            each.resource,
            ",".join(str(use.index) for use in each.gpus) or "-",
            f"{each.active_thread_percentage}%" if each.active_thread_percentage else "-",
            _mib(each.memory_mib, "-") + (",over" if each.over_limit else ""),
            _mib(each.memory_limit_mib, "-"),
            len(each.pids),
        ]
        for each in report.workloads
    ]
    if rows:
        yield table(_WORKLOAD_COLUMNS.split(), rows)
    if loads := [f"GPU {gpu.index} {gpu.utilization_percent}%" for gpu in report.gpus]:
        yield f"utilisation: {', '.join(loads)}"


def _clients(report: Report) -> Iterator[str]:
    named = (each for each in report.workloads if each.kind != PROCESS)
    names = {pid: f"{each.kind} {each.name}" for each in named for pid in each.pids}
    rows = [
        [
            client.pid or "hidden",
            daemon.resource,
            "-" if client.uid is None else client.uid,
            ",".join(str(use.index) for use in client.gpus) or "-",
            ",".join(_mib(use.memory_mib, "-") for use in client.gpus) or "-",
            "old" if client.old_limits else "current",
            client.command or "-",
            names.get(client.pid) or _workload(client),
        ]
        for daemon in report.status.daemons
        for client in report.clients[daemon.key]
    ]
    if rows:
        yield table(_CLIENT_COLUMNS.split(), rows)


def _workload(client: ClientDetails) -> str:
    return " ".join(pod_or_container(client.pod_uid, client.container_id)) or "-"


def _remarks(report: Report, now: float) -> Iterator[str]:
    status = report.status
    for daemon in status.daemons:
        if daemon.state is not State.READY and daemon.reason:
            # Without a supervisor nobody knows since when.
            lasted = "" if status.pid is None else f" for {format_duration(now - daemon.since)}"
            yield printable(f"{daemon.title}: {daemon.state}{lasted}: {daemon.reason}")
        if daemon.degraded:
            yield printable(f"{daemon.title}: degraded: {daemon.degraded_reason}")
        for text in daemon.hazards.values():
            yield printable(f"{daemon.title}: {text}")
        if loss := daemon.last_loss:
            yield printable(f"{daemon.title}: {format_duration(now - loss.at)} ago, {loss}")
    failing = {daemon.key for daemon in status.daemons if daemon.state is not State.READY}
    every = (share for offer in status.offers for share in offer.devices if status.pid is not None)
    for reason in dict.fromkeys(s.reason for s in every if s.reason and s.daemon not in failing):
        yield printable(f"not offered: {reason}")
    uses = {client.pid: client.gpus for clients in report.clients.values() for client in clients}
    for each in report.workloads:
        if each.over_limit:
            pid = newest_where_over(each, uses) or each.pids[-1]
            fix = f"`mpsd evict {pid}` ends its newest client"
            yield printable(f"{each.title} is over its memory, which nothing prevents; {fix}")
    for title in dict.fromkeys(each.title for each in report.workloads if each.several_shares):
        yield printable(f"{title} holds several shares, and can use only one; request just one")
    if report.clients_note:
        yield printable(f"clients: {report.clients_note}")
    for topic, note in status.notes.items():
        yield printable(f"{topic}: {note}")
    for warning in status.warnings:
        yield f"{paint('warning', YELLOW)}: {printable(warning)}"


def _uptime_s(daemon: DaemonStatus, now: float) -> float | None:
    if daemon.pid is None or daemon.started_at is None:
        return None
    return round(max(now - daemon.started_at, 0.0), 3)


def _mib(amount: int | None, otherwise: str) -> str:
    return otherwise if amount is None else f"{amount}MiB"
