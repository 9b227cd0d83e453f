"""Serve what `mpsd run --standalone` offers to the kubelet, in place of NVIDIA's device plugin.

It reads the published status, and never calls a control daemon or the driver. Resources come and
go with the config, and a device is healthy while a pod that started now would get its share.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpsd.cli import kubelet_flags
from mpsd.kubelet.options import PluginOptions
from mpsd.kubelet.plugin import serve
from mpsd.kubelet.units import AllocationPolicy
from mpsd.root.holds import DEVICE_PLUGIN
from mpsd.root.layout import Layout
from mpsd.root.served import require_serving

EXAMPLES = """
mpsd device-plugin
mpsd device-plugin --resources gpu-small,gpu-large --device-list-strategy cdi-cri
mpsd device-plugin --check
"""


def configure(parser: ArgumentParser) -> None:
    kubelet_flags.add(parser)
    parser.add_argument(
        "--allocation-policy",
        choices=[each.value for each in AllocationPolicy],
        default=AllocationPolicy.SPREAD.value,
        help="put a pod on the least used GPU, or on the most used (default: %(default)s)",
    )
    parser.add_argument(
        "--kubelet-dir",
        type=Path,
        default=kubelet_flags.KUBELET_ROOT / "device-plugins",
        metavar="DIR",
        help="the directory that holds the kubelet's kubelet.sock (default: %(default)s)",
    )
    parser.add_argument(
        "--leave-to-dra",
        action="store_true",
        help="leave out the MPS devices that have a daemon of their own, for `mpsd dra`",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="serve nothing: exit 0 if the running plugin has registered every resource, "
        "or 1 with the reason",
    )


def execute(args: Namespace) -> int:
    layout = Layout(args.root.absolute())
    if args.check:
        require_serving(layout, DEVICE_PLUGIN, "device plugin")
        return 0
    serve(
        PluginOptions(
            layout,
            args.kubelet_dir.absolute(),
            args.pod_resources.absolute(),
            args.resources,
            kubelet_flags.injection(args),
            AllocationPolicy(args.allocation_policy),
            args.log_format,
            args.leave_to_dra,
        )
    )
    return 0
