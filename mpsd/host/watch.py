"""Waking up when a file may have changed: by an edit, a rename, or a swap of a link on its path."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from mpsd.host import linux
from mpsd.host.timing import until_beat

# IN_MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF, MOVE_SELF
_EVENTS = 0xFCE
_SETTLE_S = 0.05  # a burst of events is one change
_POLL_S = 30.0  # some file systems send no events
_POLL_WITHOUT_INOTIFY_S = 1.0
_MAX_LINKS = 40


class FileWatch:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._fd: int | None = None
        self._watches: set[int] = set()
        self._poll_s = 0.0  # the first call returns soon: the file may have changed before it

    async def touched(self) -> None:
        if self._fd is None:
            await anyio.sleep(self._poll_s + _SETTLE_S)
        else:
            with anyio.move_on_after(until_beat(self._poll_s)) as quiet:
                await anyio.wait_readable(self._fd)
            if not quiet.cancelled_caught:
                await anyio.sleep(_SETTLE_S)
        try:
            self._arm()
            self._poll_s = _POLL_S
        except OSError:  # the user's inotify instances or watches are used up
            self._poll_s = _POLL_WITHOUT_INOTIFY_S

    def _arm(self) -> None:
        if self._fd is None:
            self._fd = linux.libc("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(BlockingIOError):
            while os.read(self._fd, 1 << 16):
                pass
        watches = set()
        for place in _places(self._path):
            with suppress(FileNotFoundError, NotADirectoryError):
                watches.add(linux.libc("inotify_add_watch", self._fd, os.fsencode(place), _EVENTS))
        for stale in self._watches - watches:
            with suppress(OSError):
                linux.libc("inotify_rm_watch", self._fd, stale)
        self._watches = watches


def _places(path: Path) -> set[Path]:
    """The file, and each directory in which a change alters where its name leads."""
    places = set()
    here, pending, links = Path("/"), list(path.parts[1:]), 0
    while pending and links < _MAX_LINKS:
        entry = here / pending.pop(0)
        if os.path.islink(entry):
            places.add(here)
            pending[:0] = Path(os.readlink(entry)).parts  # a leading "/" starts again from the top
            links += 1
        elif pending and os.path.isdir(entry):
            here = entry
        else:
            return places | {here, entry}  # the entry too, for a file that is a bind mount
    return places
