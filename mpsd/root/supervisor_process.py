"""Finding the live supervisor of a root, to signal it."""

import os

from mpsd.errors import HostError
from mpsd.host import files, linux, procfs
from mpsd.host.process import MAY_NOT_SIGNAL, Process
from mpsd.root.instance import require_readable
from mpsd.root.layout import Layout


def find_supervisor(layout: Layout) -> Process | None:
    """The holder of the instance lock."""
    lock = layout.instance_lock
    if os.path.exists(lock) and not os.access(lock, os.R_OK):
        raise HostError(f"the supervisor of {layout.root} is another user's; run this as root")
    pid = files.lock_holder_at(lock)
    if pid is None:
        require_readable(layout)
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
