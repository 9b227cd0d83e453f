"""What `mpsd device-plugin` and `mpsd dra` are both told."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from mpsd.cli.parser import add_log_format
from mpsd.kubelet.grant import Injection, Strategy
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.spec import DNS_NAME, SHORT_NAME, full_name

_NAME = f"({DNS_NAME}/)?{SHORT_NAME}"

KUBELET_ROOT = Path("/var/lib/kubelet")


def add(parser: ArgumentParser) -> None:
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
        "--pod-resources",
        type=Path,
        default=KUBELET_ROOT / "pod-resources/kubelet.sock",
        metavar="SOCKET",
        help="the kubelet's PodResources socket (default: %(default)s)",
    )
    add_log_format(parser)


def injection(args: Namespace) -> Injection:
    return Injection(Strategy(args.device_list_strategy), args.cdi_kind)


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
