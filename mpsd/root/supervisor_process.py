"""Finding the live supervisor of a root, to signal it."""

import errno
import os
from contextlib import suppress

from mpsd.errors import HostError
from mpsd.host import files, linux, procfs
from mpsd.host.process import MAY_NOT_SIGNAL, Process
from mpsd.root.layout import KINDS, Layout, root_error

# Or a pod's link or socket.
_NO_LOCK_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)


def find_supervisor(layout: Layout) -> Process | None:
    """The holder of the instance lock."""
    lock = layout.instance_lock
    if os.path.exists(lock) and not os.access(lock, os.R_OK):
        raise HostError(f"the supervisor of {layout.root} is another user's; run this as root")
    pid = files.lock_holder_at(lock)
    if pid is None:
        _require_readable(layout)
    else:
        linux.require_pidfds()
    if pid == 0:
        raise HostError(
            f"the supervisor of {layout.root} is in another PID namespace; "
            "run this in its container"
        )
    found = procfs.stat(pid) if pid else None
    process = Process.attach(pid, found.start_ticks) if pid and found else None
    if process and files.lock_holder_at(lock) != pid:  # the pid changed owner meanwhile
        process.close()
        return None
    if process and not process.send_signal(0):
        process.close()
        raise HostError(f"not permitted to signal the supervisor (pid {pid}); {MAY_NOT_SIGNAL}")
    return process


def _require_readable(layout: Layout) -> None:
    """Raises HostError if "nothing is here" would only mean that we cannot look."""
    resources = [layout.of(resource) for resource in layout.resources_on_disk()]
    try:
        for directory in (layout.own_dir, *(layout.root / kind for kind in KINDS)):
            with suppress(FileNotFoundError):
                os.listdir(directory)
        for lock in (layout.instance_lock, *(each.control_lock for each in resources)):
            try:
                os.close(os.open(lock, files.UNTRUSTED))
            except OSError as error:
                if error.errno not in _NO_LOCK_THERE:
                    raise
    except OSError as error:
        raise root_error(f"read {error.filename}", error) from None
