"""What changes on the node while the config stays the same: GPUs, slices, holds and neighbours."""

from contextlib import suppress
from typing import Protocol

from mpsd.errors import HostError
from mpsd.host.timing import Backoff, Bell, until_beat
from mpsd.status import State
from mpsd.supervisor.daemon_task import Owner
from mpsd.supervisor.daemon_tasks import DaemonTasks
from mpsd.supervisor.hazards import Hazards
from mpsd.supervisor.node_plan import NodePlan

# A survey costs a process and a driver start. In probe intervals:
_SURVEY_WHEN_WELL, _SURVEY_WHEN_FAULTY = 60, 4
_SCAN = 11.5  # for other programs' daemons: at every third look at the hardware


class Listener(Owner, Protocol):
    def note(self, topic: str, text: str | None) -> None:
        """Set or clear a line of `Status.notes`."""


class NodeWatch:
    def __init__(self, owner: Listener, node: NodePlan, daemons: DaemonTasks) -> None:
        self._owner, self._node, self._daemons = owner, node, daemons
        self._settings, self._hardware, self._offers = owner.settings, owner.hardware, owner.offers
        self._bell = Bell()
        self.hazards = Hazards(owner.hardware.neighbours, _SCAN * owner.settings.probe_interval_s)

    def look_again(self) -> None:
        self._bell.ring()

    async def tend_hardware(self) -> None:
        """Notice GPUs and slices that go, come or lose their mode, and finish restoring modes."""
        hardware, backoff = self._hardware, Backoff()
        interval_s = self._settings.probe_interval_s
        fault, followed = "", None
        while True:
            rung = await self._bell.wait(
                backoff.next() if fault else until_beat(_SURVEY_WHEN_FAULTY * interval_s)
            )
            if self._node.plan is None or not hardware.may_poll:
                continue
            faulty = hardware.lost or (hardware.node and hardware.node.faults)
            often = faulty or self._node.follows_slices or self._offers.awaits_a_mode
            try:
                if not self._node.is_off or self._settings.always_survey:
                    max_age_s = interval_s * (1 if often else _SURVEY_WHEN_WELL)
                    if (node := await hardware.survey(max_age_s=max_age_s)) is not followed or rung:
                        self._node.follow_devices()
                    followed = node
                if not any(task.state is State.STARTING for task in self._daemons):
                    await hardware.settle()
                fault = ""
                backoff.reset()
            except HostError as error:
                fault = str(error)
            self._owner.note("driver", fault)
            self._offers.look_for_rivals()
            running = (run.record for run in self._daemons.runs() if run.live)
            await self.hazards.look({r.identity.pid: r.spec for r in running}, hardware.gpus)
            self._owner.changed()

    async def follow_holds(self) -> None:
        """Also leaves the slices that `mpsd mig apply` is changing, and comes back to the new."""
        neighbours = self._hardware.neighbours
        while True:
            await neighbours.holds_touched()
            self._offers.read_holds()
            if (changing := neighbours.partitioning()) != self._offers.partitioning:
                if not changing:
                    with suppress(HostError):
                        await self._hardware.survey()
                        self._node.follow_devices()
                self._offers.partitioning = changing
                self._node.announce()
            self._daemons.look_again(State.WAITING, State.DRAINING)
            self._owner.changed()
