"""Starting a job on the host as a client of a share, or not at all."""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from mpsd.control.connect import why_unreachable
from mpsd.errors import HostError, cannot_run
from mpsd.exec import request as asking
from mpsd.exec import seats
from mpsd.exec.request import ShareRequest
from mpsd.gpu import visible
from mpsd.host import procfs
from mpsd.host.linux import PYTHON_IGNORES
from mpsd.nvidia import DEV_SHM, PRIORITY_VARIABLE
from mpsd.root.layout import Layout
from mpsd.root.status_file import counts_our_pids
from mpsd.root.waiting import await_status, why_not_ready
from mpsd.shares import CLIENT_VARIABLES, client_setup, needs_shared_shm
from mpsd.spec import Share
from mpsd.status import DaemonStatus, Phase, Status


class _NotYetError(HostError):
    """What is in the way may pass."""


class Launch(NamedTuple):
    layout: Layout
    request: ShareRequest
    environment: Mapping[str, str]  # the caller's
    callers_numbers: Callable[[], Mapping[str, int] | None]
    say: Callable[[str], None]

    def await_environment(self, timeout_s: float) -> dict[str, str]:
        """The job's, once it would get its share. This process then holds the job's seat."""
        granted: dict[str, str] = {}
        obstacles: list[str] = []

        def attempt(status: Status) -> bool:
            try:
                granted.update(self._environment(status))
            except _NotYetError as obstacle:
                if timeout_s and not obstacles:
                    self.say(f"waiting up to {timeout_s:g} s: {obstacle}")
                obstacles[:] = [str(obstacle)]
            return bool(granted)

        try:
            await_status(self.layout, attempt, timeout_s)
            if not granted:
                raise HostError(obstacles[0])
        except HostError as error:
            raise HostError(f"not running the command: {error}") from None
        return granted

    def _environment(self, status: Status) -> dict[str, str]:
        resource, shares = self._candidates(status)
        daemons = {daemon.key: daemon for daemon in status.daemons}
        usable = self._usable(shares)
        if not counts_our_pids(status):
            daemons = {key: _without_pids(daemon) for key, daemon in daemons.items()}
        named = visible.VARIABLE in self.environment
        if all(share.host_gpus for share in shares):
            if named and len(usable) < len(shares):
                self._usable([s for s in shares if s not in usable])
        else:
            usable = [seats.take_least_used(resource, usable, daemons)]
            if named and len({share.index for share in shares}) > 1:
                self.say(f"the command can have one GPU of those named, and gets {usable[0].index}")
        if daemon := daemons.get(usable[0].daemon or ""):
            self._warn(resource, daemon, status.driver_version)
        return self._variables(usable, status.driver_version)

    def _candidates(self, status: Status) -> tuple[str, Sequence[Share]]:
        if status.is_off:
            raise HostError(
                "MPS is off on this node; give a resource 2 or more replicas under sharing.mps"
            )
        if status.phase is not Phase.RUNNING or not any(d.planned for d in status.daemons):
            raise _NotYetError(status.reason or "MPS is not ready")
        offer = asking.offer_for(status, self.request.resource)
        if not offer.devices:
            raise _NotYetError(why_not_ready(status, offer.resource))
        if not (shares := asking.within_reach(offer, self.callers_numbers())):
            raise HostError(
                f"this process may open no GPU of {offer.resource}; compare `nvidia-smi -L` here "
                "with `mpsd status`, and ask the scheduler for one of those"
            )
        shares = visible.chosen(self.environment, shares, f"GPU of {offer.resource}")
        return offer.resource, asking.as_requested(shares, self.request)

    def _usable(self, shares: Sequence[Share]) -> list[Share]:
        """Raises if none is."""
        reached = {"": ""}  # by daemon

        def obstacle(share: Share) -> str:
            name = share.daemon or ""
            if not share.healthy:
                return share.reason
            if name not in reached:
                reached[name] = why_unreachable(self.layout.of(name).control_socket)
            return reached[name]

        if usable := [share for share in shares if not obstacle(share)]:
            return usable
        raise _NotYetError(obstacle(shares[0]))

    def _variables(self, shares: Sequence[Share], driver_version: str) -> dict[str, str]:
        """For a job that sees the GPUs of these shares."""
        seen = tuple(share.uuid for share in shares if share.daemon_gpus)
        first = shares[0]._replace(daemon_gpus=seen)
        setup = client_setup(first, root=str(self.layout.root), driver_version=driver_version)
        stale = set(CLIENT_VARIABLES) - (set() if self.request.priority else {PRIORITY_VARIABLE})
        return {
            **{name: value for name, value in self.environment.items() if name not in stale},
            **setup.env,
            **asking.callers_own_limits(self.environment, shares, self.request),
        }

    def _warn(self, resource: str, daemon: DaemonStatus, driver_version: str) -> None:
        if (uid := seats.other_user(daemon)) is not None:
            self.say(f"the command will queue until the clients of uid {uid} have left {resource}")
        # Not a refusal: no driver before 580 has been tried with the two apart.
        theirs = needs_shared_shm(driver_version) and procfs.mounted_at(daemon.pid or 0, DEV_SHM)
        if theirs and theirs != procfs.mounted_at(os.getpid(), DEV_SHM):
            self.say(
                "the MPS servers have another /dev/shm than this command, which may then fail to "
                "connect; run it with theirs, or on a node without the device plugin's pods, give "
                "them the host's with `mpsd install --host-shm`"
            )


def _without_pids(daemon: DaemonStatus) -> DaemonStatus:
    """Those of another PID namespace would name other processes here."""
    hidden = (client._replace(pid=0, server=0) for client in daemon.clients)
    return daemon._replace(pid=0, clients=tuple(hidden))


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    for signum in PYTHON_IGNORES:
        signal.signal(signum, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environment)
    except OSError as cause:
        raise cannot_run(command[0], cause) from None
