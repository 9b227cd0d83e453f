"""Which workloads have a share, whether or not they have a CUDA process now.

Each hold is a file, which only its owner writes. A server writes a hold and then reads the status;
the supervisor publishes a withdrawal and then reads the holds. So one always sees the other.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mpsd import codec
from mpsd.errors import HostError
from mpsd.host import files
from mpsd.root.layout import Layout, root_error
from mpsd.spec import OfferKind, Share

DEVICE_PLUGIN, DRA = "device-plugin", "dra"
STARTING = "it is starting"  # among a server's problems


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

    @property
    def holder(self) -> str:
        return f"pod {self.namespace}/{self.pod}" if self.pod else "a pod that is starting"


class Served(NamedTuple):
    """What one of the kubelet's servers says of itself, for as long as it runs."""

    uuids: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # why the kubelet lacks something that it should have


def holds_dir(layout: Layout) -> Path:
    """It changes whenever a hold does. It may not exist yet."""
    return layout.own_dir / "holds"


def read_holds(
    layout: Layout, last: tuple[Hold, ...] = (), *, id_start: str = ""
) -> tuple[Hold, ...]:
    """Every owner's, or the `last` if they cannot be read: a failed look releases nothing.

    A file that is no hold is skipped: its owner writes it again if it is due. With `id_start`,
    only those whose `device_id` starts so are read.
    """
    holds, directory = [], holds_dir(layout)
    try:
        for name in sorted(os.listdir(directory)):
            if name.endswith(".json") and name.rpartition(",")[2].startswith(id_start):
                with suppress(FileNotFoundError, IsADirectoryError, ValueError):
                    holds.append(codec.unpack(Hold, (directory / name).read_bytes()))
    except FileNotFoundError:
        return ()
    except OSError:
        return last
    return tuple(holds)


def write_hold(layout: Layout, hold: Hold) -> None:
    path = _path(layout, hold)
    with _writing(path):
        files.write_atomically(path, codec.pack(hold))


def remove_hold(layout: Layout, hold: Hold) -> None:
    path = _path(layout, hold)
    with _writing(path):
        path.unlink(missing_ok=True)


def _path(layout: Layout, hold: Hold) -> Path:
    name = quote(hold.key, safe=",:")
    return holds_dir(layout) / f"{name}.json"


def served_dir(layout: Layout) -> Path:
    return layout.own_dir / "served"


def read_served(layout: Layout, *, but: str = "") -> dict[str, Served]:
    """By owner, for the servers that run. A server leaves itself out, or it would lose its lock."""
    found: dict[str, Served] = {}
    for path in sorted(served_dir(layout).glob("*.json")):
        owner = path.name.partition(".")[0]
        if owner != but and files.lock_holder_at(path) is not None:
            with suppress(OSError, ValueError):
                served = codec.unpack(Served, path.read_bytes())
                both = zip(found.get(owner, Served()), served, strict=True)  # as in an upgrade
                found[owner] = Served(*(tuple(dict.fromkeys(old + new)) for old, new in both))
    return found


def require_serving(layout: Layout, owner: str, title: str) -> None:
    """Raises HostError unless that server runs, and has no problem."""
    served = read_served(layout).get(owner)
    if served is None:
        raise HostError(f"no {title} runs on {layout.root}; start it, or pass its --root")
    if served.problems:
        raise HostError("; ".join(served.problems))


def taken_by_others(layout: Layout, owner: str) -> dict[str, str]:
    """The devices that another server serves or holds, with who has each."""
    taken = {hold.uuid: hold.owner for hold in read_holds(layout) if hold.owner != owner}
    for other, served in read_served(layout, but=owner).items():
        taken |= dict.fromkeys(served.uuids, other)
    return taken


class ServedRecord:
    """One server's record. It is locked, like the status, so that it ends with its process."""

    def __init__(self, layout: Layout, owner: str, suffix: str = "") -> None:
        """A `suffix`, such as .1, tells apart two of a server that run at once."""
        self._layout, self._owner = layout, owner
        self._path = served_dir(layout) / f"{owner}{suffix}.json"
        self._served = Served()
        self._fd: int | None = None

    def begin(self) -> bool:
        """False if another process is this server already."""
        with alone(self._layout):
            if files.lock_holder_at(self._path) is not None:
                return False
            self._write(Served(problems=(STARTING,)))
        return True

    def claim(self, uuids: Iterable[str]) -> dict[str, str]:
        """Take the devices that no other server serves or holds. The rest, with who has each."""
        wanted = set(uuids)
        if wanted == set(self._served.uuids):
            return {}
        with alone(self._layout):
            taken = taken_by_others(self._layout, self._owner)
            self._write(self._served._replace(uuids=tuple(sorted(wanted - taken.keys()))))
        return {uuid: owner for uuid, owner in taken.items() if uuid in wanted}

    def report(self, problems: Iterable[str]) -> None:
        with alone(self._layout):
            self._write(self._served._replace(problems=tuple(problems)))

    def _write(self, served: Served) -> None:
        if served != self._served or self._fd is None or not os.fstat(self._fd).st_nlink:
            fd = files.write_and_hold(self._path, codec.pack(served))
            if self._fd is not None:
                os.close(self._fd)
            self._fd, self._served = fd, served


@contextmanager
def alone(layout: Layout) -> Iterator[None]:
    """Keeps every other server out. It does not nest."""
    lock = served_dir(layout) / ".lock"
    with _writing(lock), open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        files.make_dirs(path.parent)
        yield
    except OSError as error:
        raise root_error(f"write to {path.parent}", error) from None
