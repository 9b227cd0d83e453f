"""What an earlier supervisor may have left on a node."""

import os

from mpsd.control.identity import lock_holders, unreachable_daemons
from mpsd.root.layout import Layout
from mpsd.root.saved_state import has_saved_state
from mpsd.root.status_file import left_serving


def has_leftovers(layout: Layout) -> bool:
    """Whether there may be daemons to adopt, modes to restore, or any boot's markers to remove."""
    if os.path.exists(layout.state_file) or has_modes_to_restore(layout):
        return True
    return bool(lock_holders(layout) or unreachable_daemons(layout))


def has_modes_to_restore(layout: Layout) -> bool:
    return has_saved_state(layout) or left_serving(layout) is not None
