"""The devices that have had a fatal Xid since the boot: a file each, so no restart forgets one."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mpsd import codec
from mpsd.errors import ConfigError
from mpsd.gpu.model import names_one_of
from mpsd.host import files, procfs
from mpsd.root.layout import Layout, reading, root_error


class Mark(NamedTuple):
    uuid: str
    code: int
    gpu: str  # the same, or for a slice its GPU's
    gpu_index: int
    boot_id: str
    uptime: float  # at the latest fatal Xid

    @property
    def device(self) -> str:
        gpu = f"GPU {self.gpu_index}"
        return gpu if self.uuid == self.gpu else f"{self.uuid} on {gpu}"


def read_marks(layout: Layout) -> dict[str, Mark]:
    """By UUID. Raises HostError if one is there and cannot be opened."""
    marks = []
    with reading():
        for path in files.entries(_directory(layout), ".json"):
            with suppress(FileNotFoundError, ValueError):
                marks.append(codec.unpack(Mark, path.read_bytes()))
    return {mark.uuid: mark for mark in marks if mark.boot_id == procfs.boot_id()}


def marks_on(layout: Layout, device: str) -> list[Mark]:
    """For a UUID, a GPU's index or "all". Raises ConfigError if only other devices have one."""
    marks = read_marks(layout).values()
    chosen = [
        m
        for m in marks
        if device in ("all", str(m.gpu_index)) or names_one_of(device, m.uuid, m.gpu)
    ]
    if marks and not chosen:
        names = ", ".join(mark.device for mark in marks)
        raise ConfigError(f"{device!r} has had no fatal Xid; those that have are {names}")
    return chosen


def write_mark(layout: Layout, mark: Mark) -> None:
    path = _path(layout, mark)
    try:
        files.make_dirs(path.parent)
        files.write_atomically(path, codec.pack(mark))
    except OSError as error:
        raise root_error(f"write {path}", error) from None


def remove_mark(layout: Layout, mark: Mark) -> None:
    try:
        _path(layout, mark).unlink(missing_ok=True)
    except OSError as error:
        raise root_error(f"remove {error.filename}", error) from None


def _directory(layout: Layout) -> Path:
    return layout.own_dir / "xids"


def _path(layout: Layout, mark: Mark) -> Path:
    return _directory(layout) / f"{quote(mark.uuid, safe='')}.json"
