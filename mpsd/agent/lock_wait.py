"""Taking a root that the last supervisor is still leaving."""

import logging
import signal
import time
from contextlib import suppress

from mpsd.root.instance import AlreadyRunningError, InstanceLock
from mpsd.root.layout import Layout

log = logging.getLogger(__name__)


def take_root(layout: Layout, patience_s: float) -> InstanceLock:
    """An exit would cost a pod the kubelet's back-off. A blocked SIGINT or SIGTERM ends this."""
    deadline, said = time.monotonic() + patience_s, False
    while time.monotonic() < deadline and signal.sigpending().isdisjoint(
        (signal.SIGINT, signal.SIGTERM)
    ):
        with suppress(AlreadyRunningError):
            return InstanceLock(layout)
        if not said:
            log.info("another mpsd has %s; waiting up to %g s for it", layout.root, patience_s)
        said = True
        time.sleep(0.05)
    return InstanceLock(layout)
