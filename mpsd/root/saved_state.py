"""Whether the saved state counts. `mpsd.supervisor.state` knows what is in it."""

import json
import os
from typing import Any

from mpsd.host import procfs
from mpsd.root.layout import Layout

UNREADABLE = (OSError, ValueError, KeyError, TypeError, RecursionError)


def read_document(layout: Layout) -> dict[str, Any] | None:
    """None for another boot's: its pids are others' now, and a boot resets the modes."""
    document: dict[str, Any] = json.loads(layout.state_file.read_bytes())
    return document if document["boot_id"] == procfs.boot_id() else None


def has_saved_state(layout: Layout) -> bool:
    """A file that cannot be read may be this boot's."""
    try:
        return read_document(layout) is not None
    except UNREADABLE:
        return os.path.exists(layout.state_file)
