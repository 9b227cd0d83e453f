"""Which workloads have a share, whether or not they have a CUDA process now.

Each hold is a file, which only its owner writes. A server writes a hold and then reads the status;
the supervisor publishes a withdrawal and then reads the holds. So one always sees the other.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mpsd import codec
from mpsd.host import files
from mpsd.root.layout import Layout, reading, root_error, writing
from mpsd.spec import DaemonSpec, Offer, OfferKind, Share
from mpsd.status import DaemonStatus, pod_name

DEVICE_PLUGIN, DRA = "device-plugin", "dra"


class Claim(NamedTuple):
    """A ResourceClaim in its hold's namespace, and what the scheduler gave it."""

    name: str
    uid: str
    pool: str = ""
    request: str = ""
    share_id: str = ""


class Hold(NamedTuple):
    resource: str
    device_id: str  # the kubelet's name for the unit; a container with several has a hold for each
    kind: OfferKind  # a resource can keep its name and change its kind, as when MPS is turned off
    share: Share  # as it was given, whatever the config says now
    owner: str = DEVICE_PLUGIN
    confirmed: bool = False  # until then it is provisional, and its holder is unknown
    at: float = 0.0  # when it was given, or confirmed
    namespace: str | None = None
    pod: str | None = None
    container: str | None = None
    claim: Claim | None = None
    inferred: bool = False  # nobody saw it given, so `share` is that of the config at the time

    @property
    def key(self) -> str:
        return f"{self.owner},{self.resource},{self.device_id}"

    @property
    def uuid(self) -> str:
        return self.share.uuid

    @property
    def daemon(self) -> str | None:
        return self.share.daemon

    def share_in(self, offers: Iterable[Offer]) -> Share | None:
        """None if the hold is of an earlier config. Its limits may have changed meanwhile."""
        alike = (o for o in offers if (o.resource, o.kind) == (self.resource, self.kind))
        shares = (share for offer in alike for share in offer.devices)
        return next((s for s in shares if (s.uuid, s.daemon) == (self.uuid, self.daemon)), None)

    def is_on(self, uuid: str, parent: str | None = None) -> bool:
        """On this device, on its slices, or on the GPU that it is a slice of."""
        return self.share.is_on(uuid) or self.uuid == parent

    def is_in_the_way_of(self, daemon: DaemonSpec) -> bool:
        on_its_devices = any(self.is_on(gpu.uuid, gpu.parent) for gpu in daemon.gpus)
        return on_its_devices and self.daemon != daemon.name

    def delays_drain_of(self, daemon: DaemonStatus) -> bool:
        """A daemon that is down has nothing to give its holders."""
        return self.daemon == daemon.key and daemon.pid is not None

    @property
    def holder(self) -> str:
        return f"pod {pod_name(self.namespace, self.pod)}" if self.pod else "a pod that is starting"


def holds_dir(layout: Layout) -> Path:
    """It changes whenever a hold does. It may not exist yet."""
    return layout.own_dir / "holds"


def read_holds(
    layout: Layout, last: tuple[Hold, ...] | None = None, *, id_start: str = "", but: str = ""
) -> tuple[Hold, ...]:
    """A failed look releases nothing: what cannot be read is as `last`, or raises HostError.

    A file that is no hold is skipped: its owner writes it again if it is due. It reads those of
    every owner `but` one, and with `id_start` only those whose `device_id` starts so.
    """

    def as_before(path: Path, error: OSError) -> Iterator[Hold]:
        if last is None:
            raise root_error(f"tell who has a share from {path}", error) from None
        return (hold for hold in last if _path(layout, hold).is_relative_to(path))

    holds = []
    try:
        paths = _paths(layout, id_start)
    except OSError as error:
        return tuple(as_before(holds_dir(layout), error))
    for path in paths:
        if not path.name.startswith(f"{but},"):
            try:
                with suppress(*files.NO_RECORD):
                    holds.append(codec.unpack(Hold, path.read_bytes()))
            except OSError as error:
                holds += as_before(path, error)
    return tuple(holds)


def write_hold(layout: Layout, hold: Hold) -> None:
    path = _path(layout, hold)
    with writing(path):
        files.write_atomically(path, codec.pack(hold))


def remove_hold(layout: Layout, hold: Hold) -> None:
    path = _path(layout, hold)
    with writing(path):
        path.unlink(missing_ok=True)


def remove_claim_holds(layout: Layout, uid: str) -> None:
    """By name, so also those that cannot be read."""
    with reading():
        paths = _paths(layout, f"{uid}:")
    for path in paths:
        with writing(path), suppress(FileNotFoundError, IsADirectoryError):
            path.unlink()


def _paths(layout: Layout, id_start: str) -> list[Path]:
    paths = files.entries(holds_dir(layout), ".json")
    return [path for path in paths if path.name.rpartition(",")[2].startswith(id_start)]


def _path(layout: Layout, hold: Hold) -> Path:
    name = quote(hold.key, safe=",:")
    return holds_dir(layout) / f"{name}.json"
