"""`run --watch-xids`: a fatal Xid takes a device's shares out, until the device is well again."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

import anyio

from mpsd.agent.xid_policy import XidPolicy
from mpsd.errors import HostError
from mpsd.gpu import events
from mpsd.gpu.calls import call_driver
from mpsd.gpu.event_child import EventChild
from mpsd.gpu.events import XidEvent, XidReport
from mpsd.gpu.model import Gpu
from mpsd.host import procfs
from mpsd.host.shortage import outlast
from mpsd.host.timing import Backoff, Bell, first_of
from mpsd.host.watch import FileWatch
from mpsd.root.layout import Layout
from mpsd.root.partitioning import being_partitioned, partitioning_file
from mpsd.root.xid_marks import Mark, read_marks, remove_mark, write_mark
from mpsd.service import Feedback, Service, Snapshot
from mpsd.status import Status, Xid

_KEPT = 32
_REPEAT_S = 1.0  # one fault raises its Xid for each channel, and an ECC error is told twice
_QUIET_INTERVALS = 12  # after a fatal Xid, and between questions to the driver about it

log = logging.getLogger(__name__)


class XidWatch(Service):
    def __init__(
        self,
        layout: Layout,
        feedback: Feedback,
        changed: Callable[[], None],
        *,
        interval_s: float,
        timeout_s: float,
    ) -> None:
        self._layout, self._feedback, self._changed = layout, feedback, changed
        self._interval_s, self._timeout_s = interval_s, timeout_s
        self._policy = XidPolicy(os.environ)
        self._latest: tuple[Xid, ...] = ()
        self._marks: dict[str, Mark] = {}
        self._unsaved: dict[str, Mark] = {}
        self._gpus: tuple[Gpu, ...] = ()
        self._partitioning = being_partitioned(layout)
        self._child: EventChild | None = None
        self._bell, self._backoff = Bell(), Backoff()
        self._sync_marks()  # before any share is published as healthy

    def add_to(self, status: Status) -> Status:
        """`mig apply` waits to see its GPUs in the status, and so for the child's exit."""
        if self._child:
            status = status._replace(partitioning=())
        elif not status.standalone:  # the supervisor has no slices, and does not look
            status = status._replace(partitioning=self._partitioning)
        return status._replace(xids=self._latest)

    def update(self, snapshot: Snapshot) -> None:
        if snapshot.node and snapshot.node.gpus is not self._gpus:
            self._gpus = snapshot.node.gpus
            self._bell.ring()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            for task in (self._keep_a_child, self._follow_mig, self._follow_marks, self._recover):
                tasks.start_soon(outlast, task)

    def _wanted(self) -> dict[int, str]:
        """A marked GPU is let go, for its reset; but not at once, as its neighbours may follow."""
        before = procfs.uptime() - self._interval_s
        marked = {uuid for uuid, mark in self._marks.items() if mark.uptime < before}
        gpus = () if self._partitioning else self._gpus
        return {gpu.index: gpu.uuid for gpu in gpus if gpu.uuid not in marked}

    async def _keep_a_child(self) -> None:
        while True:
            self._look_for_mig()  # the supervisor may have seen it first, and said so
            if not (wanted := self._wanted()):
                self._feedback.note("xid watch", None)
                await self._bell.wait()
                continue
            try:
                self._child = child = EventChild(wanted, self._interval_s)
            except (OSError, HostError) as error:
                self._note_failure(fault := str(error))
            else:
                fault = await self._see_out(child, wanted)
            if fault:
                await anyio.sleep(self._backoff.next())

    async def _see_out(self, child: EventChild, wanted: dict[int, str]) -> str:
        """Why it failed, or nothing if it was no longer wanted."""

        async def silence() -> str:
            while True:
                with anyio.move_on_after(self._interval_s + self._timeout_s) as wait:
                    await child.has_spoken()
                if not self._hear(child) and wait.cancelled_caught:
                    return f"the driver has been silent for {self._timeout_s:g} s; see `dmesg`"

        async def unwanted() -> str:
            while self._wanted() == wanted:
                await self._bell.wait()
            return ""

        started_at = anyio.current_time()
        try:
            if fault := await first_of(silence, unwanted, child.death):
                self._note_failure(fault)
            if anyio.current_time() - started_at > _QUIET_INTERVALS * self._interval_s:
                self._backoff.reset()
            await child.end()
            return fault
        finally:
            self._hear(child, last_words=True)
            child.cancel()
            self._child = None
            self._changed()

    def _note_failure(self, cause: str) -> None:
        self._feedback.note("xid watch", f"Xids go unnoticed: {cause}; mpsd keeps trying")

    def _hear(self, child: EventChild, *, last_words: bool = False) -> list[XidReport]:
        reports = list(child.reports())
        for report in reports:
            for event in report.events:
                self._record(event)
        if reports and not last_words:
            self._feedback.note("xid watch", "; ".join(reports[-1].unwatched))
        return reports

    def _record(self, event: XidEvent) -> None:
        xid = Xid(time.time(), event.uuid, event.code, self._policy.is_fatal(event.code))
        recent = (each for each in self._latest if abs(xid.at - each.at) < _REPEAT_S)
        if any((each.uuid, each.code) == (xid.uuid, xid.code) for each in recent):
            return
        self._latest = (*self._latest, xid)[-_KEPT:]
        first = self._marks.get(xid.uuid, xid)  # later ones tend to follow from it
        mark = Mark(
            xid.uuid, first.code, event.gpu, event.gpu_index, procfs.boot_id(), procfs.uptime()
        )
        log.warning("%s: Xid %d%s", mark.device, xid.code, "" if xid.fatal else ", not fatal")
        if xid.fatal:
            self._unsaved[xid.uuid] = mark
            self._sync_marks()
        self._changed()

    def _sync_marks(self) -> None:
        """The files are the truth, since `mpsd clear-xids` removes them."""
        marks, fault = self._marks | self._unsaved, ""
        try:
            for mark in list(self._unsaved.values()):
                write_mark(self._layout, mark)
                del self._unsaved[mark.uuid]
            marks = read_marks(self._layout)
        except HostError as error:
            fault = f"{error}; mpsd keeps trying"
        self._feedback.note("xid record", fault)
        if marks != self._marks:
            for uuid in self._marks.keys() - marks.keys():
                log.info("%s: its fatal Xid is cleared", self._marks[uuid].device)
                self._feedback.gpu_error(uuid, None)
            for uuid, mark in marks.items():
                self._feedback.gpu_error(uuid, _describe(mark))
            self._marks = marks
            self._feedback.note("xids", "; ".join(map(_describe, marks.values())))

    async def _follow_mig(self) -> None:
        watch = FileWatch(partitioning_file(self._layout))
        while True:
            await watch.touched()
            self._look_for_mig()

    def _look_for_mig(self) -> None:
        if (changing := being_partitioned(self._layout)) != self._partitioning:
            self._partitioning = changing
            self._bell.ring()
            self._changed()

    async def _follow_marks(self) -> None:
        while True:
            await anyio.sleep(self._interval_s)
            self._sync_marks()
            self._bell.ring()

    async def _recover(self) -> None:
        quiet_s = _QUIET_INTERVALS * self._interval_s
        while True:
            await anyio.sleep(quiet_s)
            due = [mark for mark in self._marks.values() if mark.uptime < procfs.uptime() - quiet_s]
            if due and not self._partitioning:
                with suppress(HostError):  # then it is not well
                    well = await call_driver(events.needing_no_recovery, self._timeout_s).wait()
                    for mark in due:
                        if mark.gpu in well and self._marks.get(mark.uuid) == mark:
                            self._unsaved.pop(mark.uuid, None)
                            remove_mark(self._layout, mark)
                    self._sync_marks()


def _describe(mark: Mark) -> str:
    return (
        f"{mark.device} has had a fatal error, Xid {mark.code}; see `dmesg`, then reboot, or "
        f"reset the GPU and run `mpsd clear-xids {mark.gpu_index}`"
    )
