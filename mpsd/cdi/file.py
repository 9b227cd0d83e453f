"""Keeps the CDI spec of all that the node offers."""

from pathlib import Path

from mpsd.cdi import spec
from mpsd.host import files
from mpsd.host.output import remove_output, write_output
from mpsd.host.shm import is_dev_shm
from mpsd.nvidia import DEV_SHM
from mpsd.root.layout import Layout
from mpsd.service import Service, Snapshot


class CdiFile(Service):
    """The file follows the plan, not the health, and outlives mpsd: each device's hook has the say.

    So a container that starts during a repair or a restart waits for it, and is not refused.
    """

    def __init__(self, path: Path, layout: Layout, *, holder: bool = False) -> None:
        self._path, self._layout, self._holder = path, layout, holder
        self._written: object = None

    def update(self, snapshot: Snapshot) -> None:
        status = snapshot.status
        if not status.phase.serves:
            return
        pids = {daemon.key: daemon.pid for daemon in status.daemons}
        basis = status.offers, status.driver_version, pids
        if self._written == (basis, files.stamp(self._path)):
            return
        devices = [
            spec.device(
                offer.name_of(share),
                share,
                self._layout,
                status.driver_version,
                offered=True,
                servers_shm=self._servers_shm(pids.get(share.daemon or "")),
            )
            for offer in status.offers
            for share in offer.devices
        ]
        if devices:
            write_output(self._path, spec.document(devices), flag="--cdi-dir")
        else:
            remove_output(self._path, flag="--cdi-dir")
        self._written = (basis, files.stamp(self._path))

    def _servers_shm(self, daemon: int | None) -> str | None:
        """A holder gives them the root's. Else a daemon has ours, unless it was adopted."""
        return None if self._holder or is_dev_shm(self._layout.shm, daemon) else DEV_SHM
