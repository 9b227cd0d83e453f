"""Serve MPS shares of any size to Kubernetes, as the DRA driver mpsd.local.

It publishes each device of `mpsd run --standalone` that has a control daemon of its own. A claim
asks for `memory` and `threads`, and the stock scheduler keeps their sums within the device.
"""

import json
import re
import socket
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd.cli import kubelet_flags
from mpsd.dra.dry_run import current_slices
from mpsd.dra.options import DraOptions
from mpsd.errors import HostError
from mpsd.root.holds import DRA
from mpsd.root.layout import Layout
from mpsd.root.served import require_serving
from mpsd.spec import DNS_NAME, MAX_DNS_NAME
from mpsd.startup import dra_driver

EXAMPLES = """
mpsd dra --node-name gpu-17 --kubeconfig /etc/mpsd/kubeconfig
mpsd dra --print-slices
mpsd dra --check
"""


def configure(parser: ArgumentParser) -> None:
    kubelet_flags.add(parser)
    parser.add_argument(
        "--node-name",
        type=_node_name,
        metavar="NAME",
        help="this node's name in the cluster (default: the host's name)",
    )
    parser.add_argument(
        "--kubeconfig",
        type=Path,
        metavar="FILE",
        help="(default: the pod's service account, else $KUBECONFIG, else ~/.kube/config)",
    )
    parser.add_argument(
        "--kubelet-root",
        type=Path,
        default=kubelet_flags.KUBELET_ROOT,
        metavar="DIR",
        help="the kubelet's --root-dir, at the host's path (default: %(default)s)",
    )
    parser.add_argument(
        "--cdi-dir",
        type=Path,
        default=Path("/var/run/cdi"),
        metavar="DIR",
        help="where the container runtime reads CDI files (default: %(default)s)",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument(
        "--print-slices",
        action="store_true",
        help="serve nothing: print the ResourceSlices, as a JSON list",
    )
    instead.add_argument(
        "--check",
        action="store_true",
        help="serve nothing: exit 0 if the running driver is registered and its slices are "
        "published, or 1 with the reason",
    )


def execute(args: Namespace) -> int:
    options = DraOptions(
        Layout(args.root.absolute()),
        args.node_name or socket.gethostname().lower(),
        args.kubeconfig,
        args.kubelet_root.absolute(),
        args.pod_resources.absolute(),
        args.cdi_dir.absolute(),
        args.resources,
        kubelet_flags.injection(args),
        args.log_format,
    )
    if args.check:
        require_serving(options.layout, DRA, "DRA driver")
        return 0
    if args.print_slices:
        print(json.dumps(current_slices(options), indent=2))
        return 0
    try:
        serve = dra_driver.serve
    except ModuleNotFoundError as error:
        raise HostError(
            f"the DRA driver needs a Kubernetes client, and {error.name} is missing; "
            "run it from mpsd's image, or install the extra: pip install 'mpsd[dra]'"
        ) from None
    serve(options)
    return 0


def _node_name(text: str) -> str:
    if len(text) > MAX_DNS_NAME or not re.fullmatch(DNS_NAME, text):
        raise ArgumentTypeError(f"{text!r} is not a node's name; `kubectl get nodes` lists them")
    return text
