"""A plan as a table, and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from mpsd.cli.offers_view import held_by, offers_json, say_more_than_daemons
from mpsd.config.model import Config
from mpsd.gpu.model import Gpu
from mpsd.plan import Plan
from mpsd.plan.devices import Device, devices_of
from mpsd.plan.limits import memory_overcommit, thread_overcommit
from mpsd.root.layout import Layout
from mpsd.spec import DaemonSpec, Offer, OfferKind, Share, device_number
from mpsd.status import LostClient
from mpsd.text import count, printable, table

if TYPE_CHECKING:
    from mpsd.agent.preview import Change
    from mpsd.workloads.clients import ClientDetails

_DAEMONS = ("RESOURCE", "GPUS", "MODEL", "REPLICAS", "THREADS", "MEMORY", "OVERCOMMIT")
_OFFERS = ("RESOURCE", "KIND", "DEVICES", *_DAEMONS[2:-1], "PRIORITY", "OVERCOMMIT")
_LEGEND = (
    "(daemon) holds for each process, but a client can shed the memory limit with one variable.\n"
    "(variable) holds only for a client that leaves it alone. Priority is a hint."
)


def changes_text(changes: Sequence["Change"]) -> str:
    if all(change.action == "keep" for change in changes):
        return "No daemon of the running node would change."
    rows = [
        (c.action, c.name, ",".join(map(str, c.gpus)) or "-", "; ".join(_remarks(c)) or "-")
        for c in changes
    ]
    waits = [
        printable(f"The drain of {change.name} would wait for {job}")
        for change in changes
        if change.drains
        for job in (*map(_job, change.clients), *change.holders)
    ]
    text = table(("ACTION", "DAEMON", "GPUS", "DETAILS"), rows)
    return "\n".join([text, "", *waits]) if waits else text


def _remarks(change: "Change") -> Iterator[str]:
    yield from change.details
    if change.drains:
        yield "after its jobs" if change.clients or change.holders else "no job to wait for"
    elif change.action == "change" and change.clients:
        yield f"no effect on {count(len(change.clients), 'running client')}"
    if change.after:
        yield f"after {', '.join(change.after)}"


def _job(client: "ClientDetails") -> str:
    who = LostClient(client.pid, client.command, client.pod_uid, client.container_id)
    return str(who) + ("" if client.uid is None else f" of uid {client.uid}")


class PlanView:
    def __init__(self, plan: Plan, gpus: Sequence[Gpu]) -> None:
        self._plan = plan
        every = (*devices_of(gpus, "none", ()), *devices_of(gpus, "mixed", ()))
        self._devices: Mapping[str, Device] = {device.uuid: device for device in every}
        self._daemons = {daemon.name: daemon for daemon in plan.daemons}
        self._tiers: dict[str, list[Share]] = {}
        for offer in plan.offers:
            for share in offer.devices:
                self._tiers.setdefault(share.uuid, []).append(share)

    def as_text(self, config: Config, *, standalone: bool, mig_strategy: str | None) -> str:
        plan = self._plan
        if say_more_than_daemons(plan.offers) or (
            plan.offers and standalone and _picks_devices(config)
        ):
            return self.offers_table()
        return (
            self.daemons_table()
            if plan.daemons
            else f"No MPS daemon: {self._why_none(config, standalone, mig_strategy)}."
        )

    def _why_none(self, config: Config, standalone: bool, mig_strategy: str | None) -> str:
        if config.mps:
            return self._plan.lack
        if sharing := config.time_slicing:
            if self._devices:
                sliced = (o for o in self._plan.offers if o.kind is OfferKind.TIME_SLICING)
                given = {offer.resource: offer.devices[0].replicas for offer in sliced}
            elif standalone:
                return "the config uses time-slicing (--simulate shows of which devices)"
            else:  # without the driver there are no offers
                stock = config.for_stock_plugin(config.effective_mig_strategy(mig_strategy))
                given = {sharing.resource_of(entry): entry.replicas for entry in stock.values()}
            shares = ", ".join(f"{name} at {replicas} replicas" for name, replicas in given.items())
            return f"the config uses time-slicing ({shares or 'of no device of this node'})"
        if config.mig:
            return "the config uses MIG (see `mpsd mig plan`)"
        return "the config shares no GPU"

    def daemons_table(self) -> str:
        """For a plan in which each resource has one daemon, and that holds all its limits."""
        rows = [
            (self._resource(offer), numbers, *cells)
            for offer in self._plan.offers
            if offer.kind is OfferKind.MPS
            for numbers, cells in self._alike(offer, in_full=False)
        ]
        return table(_DAEMONS, rows)

    def offers_table(self) -> str:
        rows = [
            (self._resource(offer), offer.kind, numbers, *cells)
            for offer in self._plan.offers
            for numbers, cells in self._alike(offer, in_full=True)
        ]
        return table(_OFFERS, rows) + (f"\n\n{_LEGEND}" if self._daemons else "")

    def as_json(self, layout: Layout) -> dict[str, object]:
        return {
            "daemons": [self._daemon_json(daemon, layout) for daemon in self._plan.daemons],
            "offers": offers_json(self._plan.offers, str(layout.root)),
        }

    def _daemon_json(self, daemon: DaemonSpec, layout: Layout) -> dict[str, object]:
        return {
            "name": daemon.name,
            "resource": daemon.resource,
            "replicas": daemon.replicas,
            "active_thread_percentage": daemon.active_thread_percentage,
            "thread_overcommit": thread_overcommit(self._tiers[daemon.uuids[0]]),
            "priority": daemon.priority.value,
            "multi_user": daemon.multi_user,
            "limits_enforced": daemon.limits_enforced,
            "pipe_dir": str(layout.of(daemon.name).pipe_dir),
            "gpus": [
                {
                    "index": gpu.index,
                    "uuid": gpu.uuid,
                    "memory_limit_mib": gpu.memory_limit_mib,
                    "memory_overcommit": self._memory_overcommit(gpu.uuid),
                    **({"parent": gpu.parent} if gpu.parent else {}),
                }
                for gpu in daemon.gpus
            ],
        }

    def _resource(self, offer: Offer) -> str:
        daemon = self._daemons.get(offer.devices[0].daemon or "")
        return offer.resource + (" (multi-user)" if daemon and daemon.multi_user else "")

    def _alike(self, offer: Offer, in_full: bool) -> Iterator[tuple[str, tuple[object, ...]]]:
        """The numbers and the cells of each set of devices that are alike."""
        alike: dict[tuple[object, ...], list[str]] = {}
        for share in offer.devices:
            cells = (self._devices[share.uuid].model, share.replicas, *self._limits(share, in_full))
            alike.setdefault(cells, []).append(device_number(share.index, share.position))
        return ((",".join(numbers), cells) for cells, numbers in alike.items())

    def _limits(self, share: Share, in_full: bool) -> tuple[object, ...]:
        if share.daemon is None:
            return ("-",) * 4

        def cell(limit: int | None, unit: str, by_variable: bool) -> str:
            holder = f" ({held_by(limit, by_variable)})" if in_full else ""
            return "no limit" if limit is None else f"{limit}{unit}{holder}"

        factors = {
            "threads": thread_overcommit(self._tiers[share.uuid]),
            "memory": self._memory_overcommit(share.uuid) or 0,
        }
        return (
            cell(share.active_thread_percentage, "%", share.threads_by_variable),
            cell(share.memory_limit_mib, " MiB", share.memory_by_variable),
            *([share.priority] if in_full else []),
            ", ".join(f"{what} {by:g}x" for what, by in factors.items() if by > 1) or "none",
        )

    def _memory_overcommit(self, uuid: str) -> float | None:
        return memory_overcommit(self._tiers[uuid], self._devices[uuid].memory_mib)


def _picks_devices(config: Config) -> bool:
    """Its author will want to see which it got, even if no daemon has them."""
    slicing = config.time_slicing_in_effect
    picky = slicing and any(entry.devices or entry.rename for entry in slicing.entries)
    return bool(picky or (config.mps and config.names_slices))
