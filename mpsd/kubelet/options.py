"""What `mpsd device-plugin` is told."""

from pathlib import Path
from typing import NamedTuple

from mpsd.kubelet.grant import Injection
from mpsd.kubelet.units import AllocationPolicy
from mpsd.root.layout import Layout


class PluginOptions(NamedTuple):
    layout: Layout  # at the host's path, which is what the kubelet is given to mount
    kubelet_dir: Path
    pod_resources: Path
    resources: tuple[str, ...]  # none means all
    injection: Injection
    policy: AllocationPolicy
    log_format: str
    leave_to_dra: bool = False
