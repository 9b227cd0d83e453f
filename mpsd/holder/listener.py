"""The holder's socket, and one holder per root."""

import fcntl
import os
import socket
from contextlib import ExitStack, suppress

from mpsd.errors import HostError
from mpsd.holder.messages import new_socket, socket_path
from mpsd.host import files
from mpsd.root.layout import Layout, root_error


class Listener:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._path = socket_path(layout)
        self._held = ExitStack()
        self._stamp: tuple[int, ...] | None = None
        self.socket: socket.socket | None = None

    def keep_open(self) -> None:
        """Listen, or listen again if the socket's file has been touched. Raises HostError."""
        if self._in_place:
            return
        self.close()
        try:
            self._open()
        except BlockingIOError:
            self.close()
            raise HostError(
                f"another `mpsd hold` is running on {self._layout.root}; leave the daemons to it, "
                "or pass another --root"
            ) from None
        except OSError as error:
            self.close()
            error.strerror = error.strerror or str(error)  # a path that is too long has none
            raise root_error(f"listen on {self._path}", error) from None

    def close(self) -> None:
        if self._in_place:
            with suppress(OSError):
                self._path.unlink()
        self._held.close()
        self.socket = self._stamp = None

    @property
    def _in_place(self) -> bool:
        return files.stamp(self._path) == self._stamp

    def _open(self) -> None:
        files.make_dirs(self._layout.own_dir)
        self._path.parent.mkdir(0o700, exist_ok=True)
        directory = os.open(self._path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._held.callback(os.close, directory)
        os.fchmod(directory, 0o700)
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._path.unlink(missing_ok=True)
        self.socket = self._held.enter_context(new_socket())
        self.socket.setblocking(False)
        self.socket.bind(str(self._path))
        self._path.chmod(0o600)
        self.socket.listen(socket.SOMAXCONN)
        self._stamp = files.stamp(self._path)
