"""The DRA driver's process. Its slices, holds and CDI files stay when it ends."""

import logging
from contextlib import suppress
from math import inf

import anyio

from mpsd.dra.cluster import Cluster
from mpsd.dra.options import DraOptions
from mpsd.dra.prepared import PreparedClaims, check_cdi_dir
from mpsd.dra.publisher import SlicePublisher
from mpsd.dra.service import ClaimService
from mpsd.dra.slices import DRIVER
from mpsd.dra.sockets import Sockets, socket_paths
from mpsd.dra.users import ClaimUsers
from mpsd.errors import HostError
from mpsd.host.peer import listener
from mpsd.host.timing import Broadcast
from mpsd.host.watch import FileWatch
from mpsd.kubelet import process
from mpsd.kubelet.offers import RETRY_S, LiveOffers, chosen
from mpsd.root.holds import DRA
from mpsd.root.served import ServedRecord
from mpsd.spec import has_own_daemon

# In an upgrade the old driver and the new may overlap, each with sockets and a record of its own.
_SUFFIXES = ("", ".1", ".2")
_KUBELET_S = 10.0  # it calls within a second or two

log = logging.getLogger(__name__)


def serve(options: DraOptions) -> None:
    cluster = Cluster(options.kubeconfig, options.node_name)
    check_cdi_dir(options.cdi_dir)
    for suffix in _SUFFIXES:
        record = ServedRecord(options.layout, DRA, suffix)
        if record.begin():
            break
    else:
        raise HostError(f"`mpsd dra` runs {len(_SUFFIXES)} times on {options.layout.root}; end one")
    for other in _SUFFIXES:  # the kubelet would go on dialling those of a driver that crashed
        for path in socket_paths(options.kubelet_root, other):
            with suppress(OSError):
                if listener(path) is None:
                    path.unlink()
    process.run(lambda: DraDriver(options, cluster, record, suffix).run(), options.log_format)


class DraDriver:
    def __init__(
        self, options: DraOptions, cluster: Cluster, record: ServedRecord, suffix: str
    ) -> None:
        self._options = options
        self._stirred, self._problems = Broadcast(), process.Problems(record)
        self._paths = socket_paths(options.kubelet_root, suffix)
        self._offers = LiveOffers(options.layout, record, options.resources, has_own_daemon)
        prepared = PreparedClaims(options)
        claims = ClaimService(cluster, self._offers, prepared)
        self._sockets = Sockets(self._paths, claims, self._stirred.ring)
        self._publisher = SlicePublisher(
            cluster, options.node_name, self._offers, self._stirred.ring
        )
        self._users = ClaimUsers(prepared, cluster, options.pod_resources)
        self._noted: list[str] = []

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                self._offers.refresh()
                tasks.start_soon(self._offers.follow)
                tasks.start_soon(self._publisher.keep)
                tasks.start_soon(self._users.follow)
                tasks.start_soon(self._stirred.ring_on, self._offers.changed.wait)
                for path in self._paths:
                    tasks.start_soon(self._stirred.ring_on, FileWatch(path).touched)
                await self._keep_sockets()
        finally:
            self._sockets.close()

    async def _keep_sockets(self) -> None:
        overdue_at = anyio.current_time() + _KUBELET_S
        while True:
            stirred = self._stirred.next
            await self._sockets.keep()
            problems = [*self._offers.problems, *(self._publisher.problems or ())]
            problems += self._passed_over()
            now, unheard = anyio.current_time(), self._sockets.registered is None
            if not unheard:
                overdue_at = now + _KUBELET_S
            if self._sockets.problem:
                problems.append(self._sockets.problem)
            elif unheard and now >= overdue_at:
                problems.append(
                    f"the kubelet has not registered {DRIVER} at {self._paths[1]}; "
                    "check that it runs, and --kubelet-root"
                )
            starting = unheard or self._publisher.problems is None
            self._problems.report(problems, starting=starting)
            with anyio.move_on_after(RETRY_S if unheard else inf):
                # A failure to listen touches the watched files, and must not stir the next.
                failed = unheard and self._sockets.problem
                await (anyio.sleep_forever() if failed else stirred.wait())

    def _passed_over(self) -> list[str]:
        """A problem if --resources names it. If not, the device plugin has it, so it is logged."""
        offers, names = self._offers.status.offers, self._options.resources
        notes = [
            f"claims cannot have {offer.resource}, whose daemon has several GPUs; "
            "set `daemonPerGpu: true` in sharing.mps"
            for offer in chosen(
                offers, names, lambda share: bool(share.daemon) and not has_own_daemon(share)
            )
        ]
        if names:
            return notes
        for note in notes:
            if note not in self._noted:
                log.warning("%s", note)
        self._noted = notes
        return []
