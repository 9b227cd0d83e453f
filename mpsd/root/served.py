"""What each of the kubelet's servers serves, so that no device is offered by two."""

import fcntl
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mpsd import codec
from mpsd.errors import HostError
from mpsd.host import files
from mpsd.root.holds import read_holds
from mpsd.root.layout import Layout, reading, writing

STARTING = "it is starting"  # among a server's problems


class Served(NamedTuple):
    """What one of the kubelet's servers says of itself, for as long as it runs."""

    uuids: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # why the kubelet lacks something that it should have


def served_dir(layout: Layout) -> Path:
    return layout.own_dir / "served"


def read_served(layout: Layout, *, but: str = "", only: str = "") -> dict[str, Served]:
    """By owner, for the servers that run. A server leaves itself out, or it would lose its lock."""
    found: dict[str, Served] = {}
    with reading():
        for path in files.entries(served_dir(layout), ".json"):
            owner = path.name.partition(".")[0]
            if owner != but and only in ("", owner) and (served := _of_live_server(path)):
                both = zip(found.get(owner, Served()), served, strict=True)  # as in an upgrade
                found[owner] = Served(*(tuple(dict.fromkeys(old + new)) for old, new in both))
    return found


def _of_live_server(path: Path) -> Served | None:
    with suppress(*files.NO_RECORD):
        data, holder = files.read_held(path)
        if holder is not None:
            return codec.unpack(Served, data)
    return None


def require_serving(layout: Layout, owner: str, title: str) -> None:
    """Raises HostError unless that server runs, and has no problem."""
    served = read_served(layout, only=owner).get(owner)
    if served is None:
        raise HostError(f"no {title} runs on {layout.root}; start it, or pass its --root")
    if served.problems:
        raise HostError("; ".join(served.problems))


def taken_by_others(layout: Layout, owner: str) -> dict[str, str]:
    """The devices that another server serves or holds, with who has each."""
    taken = {hold.uuid: hold.owner for hold in read_holds(layout, but=owner)}
    for other, served in read_served(layout, but=owner).items():
        taken |= dict.fromkeys(served.uuids, other)
    return taken


class ServedRecord:
    """One server's record. It is locked, like the status, so that it ends with its process."""

    def __init__(self, layout: Layout, owner: str, suffix: str = "") -> None:
        """A `suffix`, such as .1, tells apart two of a server that run at once."""
        self._layout, self._owner = layout, owner
        self._file = files.HeldFile(served_dir(layout) / f"{owner}{suffix}.json", is_a_claim=True)
        self._served = Served()

    def begin(self) -> bool:
        """False if another process is this server already."""
        with alone(self._layout), reading():
            if _of_live_server(self._file.path):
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
        if served != self._served or not self._file.is_as_written:
            self._file.write(codec.pack(served))
            self._served = served


@contextmanager
def alone(layout: Layout) -> Iterator[None]:
    """Keeps every other server out. It does not nest."""
    lock = served_dir(layout) / ".lock"
    with writing(lock), open(files.open_lock(lock), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
