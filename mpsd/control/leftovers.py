"""What an earlier supervisor may have left on a node."""

import os

from mpsd.control.identity import lock_holders, unreachable_daemons
from mpsd.root.layout import Layout
from mpsd.root.status_file import left_serving


def has_leftovers(layout: Layout) -> bool:
    """Whether there may be daemons to adopt, or compute modes to restore."""
    return (
        bool(lock_holders(layout))
        or os.path.exists(layout.state_file)
        or left_serving(layout) is not None
        or bool(unreachable_daemons(layout))
    )
