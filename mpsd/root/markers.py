"""`.ready` and each resource's `.started`, as NVIDIA's programs know them."""

import os
from functools import cache
from pathlib import Path

from mpsd.root.layout import Layout, root_error
from mpsd.service import Service, Snapshot
from mpsd.status import State


class Markers(Service):
    def __init__(self, layout: Layout) -> None:
        self._ready = layout.ready
        self._started = cache(lambda name: layout.of(name).started)  # pathlib is slow
        # Whoever ran here before may have left markers for resources that we never hear of.
        self._maybe_marked = set(layout.resources_on_disk())

    def update(self, snapshot: Snapshot) -> None:
        """`.ready` goes first and comes last, so it never stands without every `.started`."""
        status = snapshot.status
        verified = {daemon.key for daemon in status.daemons if daemon.state is State.READY}
        self._maybe_marked |= verified
        if not status.ready:
            _remove(self._ready)
        for resource in self._maybe_marked - verified:
            _remove(self._started(resource))
            self._maybe_marked.remove(resource)
        for resource in verified:
            _create(self._started(resource))
        if status.ready:
            _create(self._ready)


def _create(marker: Path) -> None:
    try:
        if not os.path.lexists(marker):
            os.close(os.open(marker, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644))
    except OSError as error:
        raise root_error(f"create {marker}", error) from None


def _remove(marker: Path) -> None:
    try:
        if os.path.lexists(marker):
            marker.unlink(missing_ok=True)
    except OSError as error:
        raise root_error(f"remove {marker}", error) from None
