"""What an earlier supervisor may have left on a node."""

import os

from mpsd.control.identity import unreachable_daemons
from mpsd.host import files
from mpsd.root.layout import Layout
from mpsd.root.status_file import left_serving


def has_leftovers(layout: Layout) -> bool:
    """Whether there may be daemons to adopt, or compute modes to restore."""
    locks = (layout.of(resource).control_lock for resource in layout.resources_on_disk())
    return (
        any(files.lock_holder_at(lock) is not None for lock in locks)
        or os.path.exists(layout.state_file)
        or left_serving(layout) is not None
        or bool(unreachable_daemons(layout))
    )
