"""How `mpsd mig apply` tells the supervisor which GPUs it is about to change.

The file is locked, so a command that is killed holds nothing up. It lies among the holds, which
the supervisor watches.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpsd.host import files
from mpsd.root.holds import holds_dir
from mpsd.root.layout import Layout


def partitioning_file(layout: Layout) -> Path:
    return holds_dir(layout) / "partitioning"


def being_partitioned(layout: Layout) -> tuple[str, ...]:
    with suppress(OSError, ValueError):
        data, holder = files.read_held(partitioning_file(layout))
        if holder is not None:
            return tuple(data.decode().split())
    return ()


@contextmanager
def partitioning(layout: Layout, uuids: Collection[str]) -> Iterator[bool]:
    """Whether it could be said. It need not be on a node where mpsd has never run."""
    path, said = partitioning_file(layout), False
    with ExitStack() as cleanup:
        with suppress(OSError):
            if uuids and layout.own_dir.is_dir():
                files.make_dirs(path.parent)
                cleanup.callback(os.close, files.write_and_hold(path, " ".join(uuids).encode()))
                said = True
        yield said
