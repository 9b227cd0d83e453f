"""Serve what `mpsd run --standalone` offers to the kubelet, in place of NVIDIA's device plugin.

It reads the published status, and never calls a control daemon or the driver. Resources come and
go with the config, and a device is healthy while a pod that started now would get its share.
"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd.errors import HostError
from mpsd.kubelet.grant import Injection, Strategy
from mpsd.kubelet.options import PluginOptions
from mpsd.kubelet.plugin import serve
from mpsd.kubelet.units import Policy
from mpsd.root.holds import DEVICE_PLUGIN, read_served
from mpsd.root.layout import DEFAULT_ROOT, Layout
from mpsd.root.waiting import full_name

EXAMPLES = """
mpsd device-plugin
mpsd device-plugin --resources gpu-small,gpu-large --device-list-strategy cdi-cri
mpsd device-plugin --check
"""

_NAME = r"([a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9][A-Za-z0-9_.-]*"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--root",
        type=Path,
        default=DEFAULT_ROOT,
        metavar="DIR",
        help="the MPS root; a container has to mount it at the host's path (default: %(default)s)",
    )
    parser.add_argument(
        "--resources",
        type=_resources,
        default=(),
        metavar="NAME,...",
        help="serve only these (default: all)",
    )
    parser.add_argument(
        "--device-list-strategy",
        choices=[each.value for each in Strategy],
        default=Injection().strategy.value,
        help="how the container runtime is told which GPUs to inject (default: %(default)s)",
    )
    parser.add_argument(
        "--cdi-kind",
        type=_cdi_kind,
        default=Injection().cdi_kind,
        metavar="KIND",
        help="for cdi-cri: the kind whose CDI file names the GPUs by UUID (default: %(default)s)",
    )
    parser.add_argument(
        "--allocation-policy",
        choices=[each.value for each in Policy],
        default=Policy.SPREAD.value,
        help="put a pod on the least used GPU, or on the most used (default: %(default)s)",
    )
    parser.add_argument(
        "--kubelet-dir",
        type=Path,
        default=Path("/var/lib/kubelet/device-plugins"),
        metavar="DIR",
        help="the directory that holds the kubelet's kubelet.sock (default: %(default)s)",
    )
    parser.add_argument(
        "--pod-resources",
        type=Path,
        default=Path("/var/lib/kubelet/pod-resources/kubelet.sock"),
        metavar="SOCKET",
        help="the kubelet's PodResources socket (default: %(default)s)",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="serve nothing: exit 0 if the running plugin has registered every resource, "
        "or 1 with the reason",
    )
    parser.add_argument(
        "--log-format", choices=("text", "json"), default="text", help="(default: text)"
    )


def execute(args: Namespace) -> int:
    layout = Layout(args.root.absolute())
    if args.check:
        return _check(layout)
    serve(
        PluginOptions(
            layout,
            args.kubelet_dir.absolute(),
            args.pod_resources.absolute(),
            args.resources,
            Injection(Strategy(args.device_list_strategy), args.cdi_kind),
            Policy(args.allocation_policy),
            args.log_format,
        )
    )
    return 0


def _check(layout: Layout) -> int:
    served = read_served(layout).get(DEVICE_PLUGIN)
    if served is None:
        raise HostError(f"no device plugin runs on {layout.root}; start it, or pass its --root")
    if served.problems:
        raise HostError("; ".join(served.problems))
    return 0


def _resources(text: str) -> tuple[str, ...]:
    names = text.replace(",", " ").split()
    if not names or not all(re.fullmatch(_NAME, name) for name in names):
        raise ArgumentTypeError(
            f"{text!r} is not a list of names, such as gpu,nvidia.com/gpu-small"
        )
    return tuple(map(full_name, names))


def _cdi_kind(text: str) -> str:
    if "/" not in text or not re.fullmatch(_NAME, text):
        raise ArgumentTypeError(f"{text!r} is not a CDI kind, such as nvidia.com/gpu")
    return text
