"""Other plugins that offer one of our resource names.

The kubelet lets them: it takes every list for a name as the whole truth, and sends Allocate to
whichever registered last. It tells neither of the other.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import anyio

from mpsd.errors import HostError
from mpsd.host import procfs
from mpsd.host.peer import listener
from mpsd.kubelet import api, units
from mpsd.kubelet.offers import LiveOffers
from mpsd.kubelet.pods import CALL_TIMEOUT_S
from mpsd.nvidia import plugin_socket
from mpsd.spec import short_name

_FIRST_LIST_S = 1.0  # from a plugin's socket appearing until the kubelet has its devices


class Rivals:
    def __init__(self, directory: Path, pod_resources: Path, offers: LiveOffers) -> None:
        self._directory, self._pod_resources, self._offers = directory, pod_resources, offers
        self._others: dict[str, int] = {}  # by socket name, the pid
        self._suspects: dict[str, dict[str, int]] = {}  # by resource, those of them it may be
        self._new: dict[str, int] = {}
        self._known: set[str] = set()  # every device that we have offered
        self._resources: set[str] = set()
        self._settled_at = 0.0

    @property
    def unsettled(self) -> bool:
        return bool(self._new)

    async def look(self, own_sockets: Collection[str]) -> None:
        paths = (p for p in self._directory.glob("*") if p.name != api.KUBELET_SOCKET)
        found = {p.name: listener(p) for p in paths if p.name not in own_sockets and p.is_socket()}
        others = {name: pid for name, pid in found.items() if pid not in (None, os.getpid())}
        before, self._others = self._others, {name: pid or 0 for name, pid in others.items()}
        offers = self._offers.health.offers
        self._known.update(share.uuid for offer in offers.values() for share in offer.devices)
        gone = [r for r, some in self._suspects.items() if not some.items() <= others.items()]
        for resource in gone:
            del self._suspects[resource]
        if arrived := self._others.items() - before.items():
            self._new.update(arrived)
            self._settled_at = anyio.current_time() + _FIRST_LIST_S
        if gone or offers.keys() - self._resources:  # before we register, and hide the evidence
            await self._ask_kubelet(self._others)
        elif self._new and anyio.current_time() >= self._settled_at:
            new, self._new = self._new, {}
            await self._ask_kubelet(dict(new.items() & self._others.items()))
        self._resources = set(offers)

    async def _ask_kubelet(self, suspects: dict[str, int]) -> None:
        """A healthy device that we never offered, under a name that we do, is another's."""
        if not suspects:
            return
        with suppress(HostError):
            for each in (
                await api.LIST_ALLOCATABLE.call(self._pod_resources, CALL_TIMEOUT_S)
            ).units:
                if any(units.uuid_of(unit_id) not in self._known for unit_id in each.ids):
                    self._suspects.setdefault(each.resource, suspects)

    def of(self, resource: str, own_socket: str) -> str:
        """Empty if the resource has no rival."""
        # The stock plugin and another mpsd have our IDs, but their sockets' names tell.
        names = {plugin_socket(short_name(resource)), own_socket}
        rivals = {name: pid for name, pid in self._others.items() if name in names}
        described = [
            f"{self._directory / name}" + (f" ({procfs.describe(pid)})" if pid else "")
            for name, pid in (rivals or self._suspects.get(resource, {})).items()
        ]
        if not described:
            return ""
        return (
            f"another device plugin offers {resource}, on {' or '.join(described)}; "
            "turn it off, or leave that name to it with --resources"
        )
