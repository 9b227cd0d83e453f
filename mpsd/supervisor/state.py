"""What the next mpsd must know, should this one die.

The format only gains keys, each with a default, and unknown keys are ignored. So every release
opens every other's file, and `version` only tells a person which one wrote it.
"""

import json
import logging
import os
from contextlib import suppress
from typing import Any, NamedTuple

from mpsd import codec
from mpsd.control.identity import Identity
from mpsd.gpu.model import ComputeMode, Gpu
from mpsd.host import files, procfs
from mpsd.root.layout import Layout, is_daemon_name, root_error
from mpsd.root.saved_state import UNREADABLE, read_document
from mpsd.root.status_file import left_serving
from mpsd.spec import DaemonSpec, Offer
from mpsd.status import Loss, LostClient

VERSION = 1

_MAX_PID = 1 << 22

log = logging.getLogger(__name__)


class DaemonRecord(NamedTuple):
    identity: Identity
    spec: DaemonSpec  # its GPUs are in the daemon's own order
    verified: bool = False  # the limits in `spec` have read back
    driver_version: str = ""
    short_of_gpus: bool = False  # it was started while a GPU was unreachable
    restarts: int = 0
    old_clients: tuple[int, ...] = ()
    client_fault: str = ""  # why cuInit last failed, until it passes
    passed_over: tuple[str, ...] = ()  # if short: the reachable GPUs that it was not given
    fell_silent: bool = False  # and has not answered since
    clients: tuple[LostClient, ...] = ()  # to be named, should the daemon die while mpsd is away
    last_loss: Loss | None = None
    lost_clients: int = 0
    unset_servers: tuple[int, ...] = ()  # they were starting when the limits changed
    draining_since: float | None = None  # on the monotonic clock, which spans processes

    def within_reach(self, wanted: DaemonSpec) -> DaemonSpec:
        """Without the GPUs that it had to start without: their return is no change of config."""
        if not (self.short_of_gpus and set(wanted.uuids).isdisjoint(self.passed_over)):
            return wanted
        return wanted._replace(gpus=tuple(g for g in wanted.gpus if g.uuid in self.spec.uuids))


class SavedState(NamedTuple):
    plan: tuple[DaemonSpec, ...] = ()  # the last good one
    config_digest: str = ""
    daemons: tuple[DaemonRecord, ...] = ()
    original_modes: dict[str, ComputeMode] = {}  # by UUID  # noqa: RUF012 (never mutated)
    driver_version: str = ""
    gpus: tuple[Gpu, ...] = ()  # every one seen, so that a lost one is not planned away
    modes_unknown: bool = False  # an earlier file was lost, and the original modes with it
    lost_gpus: tuple[str, ...] = ()
    last_served: tuple[str, ...] = ()  # if modes are unknown: the GPUs in the last status
    offers: tuple[Offer, ...] = ()  # of `plan`
    old_holds: dict[str, float] = {}  # see `Offers.old_since`  # noqa: RUF012

    @property
    def is_empty(self) -> bool:
        return not (self.plan or self.daemons or self.original_modes or self.modes_unknown)


class StateFile:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._path = layout, layout.state_file
        self._written: SavedState | None = None
        self._stamp: tuple[int, ...] = ()

    def load(self) -> SavedState:
        try:
            return _read(self._layout)
        except FileNotFoundError:
            served = left_serving(self._layout)
            return SavedState(modes_unknown=served is not None, last_served=served or ())
        except UNREADABLE as error:
            aside = self._path.with_suffix(".json.unreadable")
            log.warning(
                "cannot read the saved state (%s), so it is set aside as %s; running daemons are "
                "still adopted, and their GPUs will go back to compute mode DEFAULT",
                error,
                aside,
            )
            with suppress(OSError):
                os.replace(self._path, aside)
            return SavedState(modes_unknown=True, last_served=left_serving(self._layout) or ())

    def save(self, state: SavedState) -> None:
        if state == self._written and files.stamp(self._path) == self._stamp:
            return
        try:
            if state.is_empty:
                self._path.unlink(missing_ok=True)
            else:
                header = {"version": VERSION, "boot_id": procfs.boot_id()}
                files.make_dirs(self._path.parent)
                files.write_atomically(self._path, json.dumps(header | _split(state)).encode())
        except OSError as error:
            raise root_error(f"save {self._path}", error) from None
        self._written, self._stamp = state, files.stamp(self._path)


def peek_state(layout: Layout) -> SavedState:
    """For another process than the supervisor: it sets nothing aside. Empty if unreadable."""
    try:
        return _read(layout)
    except UNREADABLE:
        return SavedState()


def _read(layout: Layout) -> SavedState:
    if (document := read_document(layout)) is None:
        return SavedState()
    return _checked(codec.decode(SavedState, _joined(document)))


def _split(state: SavedState) -> dict[str, Any]:
    """The first release knows a daemon by its resource, so a device's own has keys apart."""
    plan = tuple(spec for spec in state.plan if spec.device_name)
    daemons = tuple(record for record in state.daemons if record.spec.device_name)
    rest = state._replace(
        plan=tuple(spec for spec in state.plan if not spec.device_name),
        daemons=tuple(record for record in state.daemons if not record.spec.device_name),
    )
    return dict(codec.encode(rest._asdict() | {"device_plan": plan, "device_daemons": daemons}))


def _joined(document: dict[str, Any]) -> dict[str, Any]:
    keys = ("plan", "daemons")
    return document | {k: document.get(k, []) + document.get(f"device_{k}", []) for k in keys}


def _checked(state: SavedState) -> SavedState:
    """Its numbers go to the kernel, and its names into paths."""
    for record in state.daemons:
        if not 0 < record.identity.pid <= _MAX_PID:
            raise ValueError(f"{record.identity.pid} is not a pid")
    for spec in (*state.plan, *(record.spec for record in state.daemons)):
        if not is_daemon_name(spec.name):
            raise ValueError(f"{spec.name!r} is not the name of a resource")
    return state
