"""What `mpsd dra` is told."""

from pathlib import Path
from typing import NamedTuple

from mpsd.kubelet.grant import Injection
from mpsd.root.layout import Layout


class DraOptions(NamedTuple):
    layout: Layout  # at the host's path, like `kubelet_root`: both are handed to the kubelet
    node_name: str
    kubeconfig: Path | None
    kubelet_root: Path
    pod_resources: Path
    cdi_dir: Path
    resources: tuple[str, ...]  # none means all
    injection: Injection
    log_format: str
