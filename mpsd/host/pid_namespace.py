"""Whether this process sees the whole node's processes."""

import os

INITIAL = 0xEFFFFFFC  # the kernel's PROC_PID_INIT_INO
# For a node that is itself a container with GPUs of its own, as under kind or LXC: the inode
# number of its PID namespace.
VARIABLE = "MPSD_HOST_PID_NAMESPACE"
HOW_TO_JOIN = "run it on the host, or with `hostPID: true` (with Docker, `--pid=host`)"


def in_host_pid_namespace() -> bool:
    try:
        own = os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return False
    return str(own) == (os.environ.get(VARIABLE) or str(INITIAL))
