"""Which of the plan's shares a workload could have now, and whose holds stand in the way."""

import math
from collections.abc import Iterable, Mapping, Sequence

import anyio

from mpsd.nvidia import default_mode_command
from mpsd.root.holds import Hold
from mpsd.spec import DaemonSpec, Offer, Share
from mpsd.status import DaemonStatus
from mpsd.supervisor.gpu_claims import GpuClaims, describe_lost
from mpsd.text import some_of


class Offers:
    """A hold is old once the plan no longer has its share. It counts for `patience_s` from then."""

    def __init__(
        self, hardware: GpuClaims, patience_s: float | None, old_since: Mapping[str, float]
    ) -> None:
        self.old_since = dict(old_since)  # by `Hold.key`, on the monotonic clock
        self.errors: dict[str, str] = {}  # by UUID
        self.partitioning: tuple[str, ...] = ()
        self.holds: tuple[Hold, ...] = ()  # as last read
        self._hardware = hardware
        self._patience_s = math.inf if patience_s is None else patience_s
        self._planned: tuple[Offer, ...] = ()
        self._old_holds: list[Hold] = []
        self._rivals: dict[str, str] = {}  # by UUID

    def follow(self, planned: tuple[Offer, ...]) -> None:
        self._planned = planned
        self.look_for_rivals()
        self.read_holds()

    def read_holds(self) -> tuple[Hold, ...]:
        holds, now = self._hardware.neighbours.holds(), anyio.current_time()
        self._old_holds = [hold for hold in holds if hold.share_in(self._planned) is None]
        self.old_since = {hold.key: self.old_since.get(hold.key, now) for hold in self._old_holds}
        self.holds = holds
        return holds

    def look_for_rivals(self) -> None:
        """A daemon waits for another supervisor's GPU. One that has none must not be offered."""
        free = {s.uuid for offer in self._planned for s in offer.devices if s.daemon is None}
        self._rivals = {uuid: self._hardware.neighbours.other_supervisor(uuid) for uuid in free}

    def holders_of(self, daemon: DaemonStatus) -> str:
        """Those that a drain waits for, though they have no CUDA process now."""
        return name_holders(hold for hold in self.read_holds() if hold.delays_drain_of(daemon))

    def holders_before(self, daemon: DaemonSpec) -> str:
        """Those that have its devices in another way, and so keep it from starting."""
        self.read_holds()
        return name_holders(hold for hold in self._old() if hold.is_in_the_way_of(daemon))

    def with_health(self, daemons: Sequence[DaemonStatus], ending: str = "") -> tuple[Offer, ...]:
        by_name = {daemon.name: daemon for daemon in daemons}

        def judged(share: Share) -> Share:
            reason = ending or self._hardware.driver_fault or self._obstacle(share, by_name)
            return share._replace(healthy=not reason, reason=reason)

        return tuple(o._replace(devices=tuple(map(judged, o.devices))) for o in self._planned)

    def _obstacle(self, share: Share, daemons: Mapping[str, DaemonStatus]) -> str:
        hardware, gpu = self._hardware, share.gpu_uuid
        if hardware.is_lost(share):
            return describe_lost([share.index])
        if gpu in self.partitioning:
            return f"`mpsd mig apply` is changing GPU {share.index}"
        errors = (error for uuid, error in self.errors.items() if error and share.is_on(uuid))
        if error := next(errors, "") or hardware.why_gone(share):
            return error
        if holders := name_holders(h for h in self._old() if h.is_on(share.uuid, share.parent)):
            return f"GPU {share.index} is still held under an earlier config, by {holders}"
        if share.daemon is not None:
            return _why_not_serving(daemons.get(share.daemon), share) or self._wrong_mode(share)
        if share.uuid in hardware.owners or share.uuid in hardware.original_modes:
            return f"GPU {share.index} is yet to be freed of MPS"
        if rival := self._rivals.get(share.uuid):
            return f"GPU {share.index} belongs to {rival}"
        return self._wrong_mode(share)

    @property
    def awaits_a_mode(self) -> bool:
        return any(self._wrong_mode(share) for offer in self._planned for share in offer.devices)

    def _wrong_mode(self, share: Share) -> str:
        mode = self._hardware.mode_of(share.gpu_uuid)
        if mode and mode.shuts_out(taking_turns=share.takes_turns):
            return (
                f"GPU {share.index} is in compute mode {mode.name}, which shuts workloads out; "
                f"run `{default_mode_command(share.gpu_uuid)}`"
            )
        return ""

    @property
    def expired_holds(self) -> tuple[str, ...]:
        counted = {hold.key for hold in self._old()}
        return tuple(hold.key for hold in self._old_holds if hold.key not in counted)

    def _old(self) -> list[Hold]:
        since = anyio.current_time() - self._patience_s
        return [hold for hold in self._old_holds if self.old_since[hold.key] > since]


def name_holders(holds: Iterable[Hold]) -> str:
    return some_of(dict.fromkeys(hold.holder for hold in holds))


def _why_not_serving(daemon: DaemonStatus | None, share: Share) -> str:
    if daemon is None:
        return "its daemon is yet to start"
    if reason := daemon.why_not_serving:
        return reason
    if daemon.limits is None or daemon.lacks(share.uuid):
        return f"{daemon.title} was started without GPU {share.index}"
    return ""
