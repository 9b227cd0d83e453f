"""Look at the node and plan for it, changing nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from mpsd.control import identity
from mpsd.control.reservations import Reservations
from mpsd.errors import HostError
from mpsd.gpu import visible
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import Gpu
from mpsd.gpu.partitions import MigGpu, MigNode
from mpsd.host import procfs
from mpsd.host.pid_namespace import HOW_TO_JOIN, in_host_pid_namespace
from mpsd.mig import nvml
from mpsd.mig.plan import Planner
from mpsd.mig.record import StateDir
from mpsd.mig.supervisor import will_step_aside
from mpsd.root.holds import read_holds
from mpsd.root.layout import Layout
from mpsd.root.status_file import read_status


class Host(NamedTuple):
    layout: Layout
    state: StateDir
    driver_timeout_s: float

    def survey(self) -> MigNode:
        return call_driver(nvml.survey, self.driver_timeout_s).result()

    def inform(self, planner: Planner, gpus: Sequence[MigGpu], *, aside: bool = False) -> Planner:
        """Add what the driver cannot say.

        The supervisor's daemons on slices are in nobody's way, unless they should be `aside`.
        """
        yielding = [] if aside else will_step_aside(self.layout)
        holders: dict[str, list[str]] = {}
        try:
            for hold in read_holds(self.layout):  # --drain-timeout is no leave to destroy a slice
                holders.setdefault(hold.share.gpu_uuid, []).append(hold.holder)
        except HostError as error:
            planner = planner._replace(why_holders_are_unknown=str(error))
        others = Reservations(self.layout, read_status(self.layout).pid)
        for gpu in (seen.gpu for seen in gpus):
            devices = (gpu.uuid, *(piece.uuid for piece in gpu.mig_devices))
            holders.setdefault(gpu.uuid, []).extend(
                filter(None, map(others.other_supervisor, devices))
            )
        if not in_host_pid_namespace():
            why = f", since mpsd is outside the host's PID namespace; {HOW_TO_JOIN}"
            planner = planner._replace(why_users_are_hidden=why)
        return planner._replace(
            resets_required=self.state.load().resets_required(gpus, procfs.boot_id()),
            daemons=self._mps_daemons([seen.gpu for seen in gpus], {d.name for d in yielding}),
            yielding=[server for daemon in yielding for server in daemon.servers],
            holders=holders,
            names={pid: procfs.describe(pid) for seen in gpus for pid in seen.pids},
        )

    def _mps_daemons(self, gpus: Sequence[Gpu], but: set[str]) -> dict[str, str]:
        """A daemon without clients has no server, so the driver does not list it."""
        daemons: dict[str, str] = {}
        for resource, pid in identity.lock_holders(self.layout).items():
            if resource not in but:
                name = f"the MPS daemon of {resource}" + (f" (pid {pid})" if pid else "")
                seen = identity.own_lock_holder(self.layout.of(resource))
                daemons |= {gpu.uuid: name for gpu in _served(seen.uuids if seen else (), gpus)}
        return daemons


def _served(words: tuple[str, ...], gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    """In doubt, all: a wrong guess here would end jobs."""
    guess = visible.guess_devices(words, gpus)
    return [gpu for gpu, _ in guess.devices] if guess.is_sure else gpus
