"""Which client has to go when a workload is over its memory."""

from mpsd.workloads.clients import Uses
from mpsd.workloads.usage import Workload


def newest_where_over(workload: Workload, uses: Uses) -> int | None:
    """The pid to evict: ending a client on another device would not help."""
    full = {gpu.uuid for gpu in workload.gpus if gpu.over_limit}
    there = [pid for pid in workload.pids if any(use.uuid in full for use in uses.get(pid, ()))]
    return there[-1] if there else None
