"""Short ways to write a config, and to see what comes of it."""

import textwrap

import pytest

from mpsd.config.reader import read_config
from mpsd.errors import ConfigError
from mpsd.plan import make_plan
from mpsd.sim.gpus import parse_node

GPU = "nvidia.com/gpu"
SHARED = "nvidia.com/gpu.shared"


def mps(*entries, section="", kind="mps"):
    """A config whose first entry is on line 5, or on line 6 after a `section` line."""
    lines = ["version: v1", "sharing:", f"  {kind}:", *([f"    {section}"] if section else [])]
    lines += ["    resources:", *(f"    - {{{entry}}}" for entry in entries or [entry()])]
    return "\n".join(lines) + "\n"


def sliced(*entries, section=""):
    return mps(*entries, section=section, kind="timeSlicing")


def entry(replicas=4, name=GPU, **more):
    return ", ".join(f"{k}: {v}" for k, v in {"name": name, "replicas": replicas, **more}.items())


def tiered(*tiers, name=GPU, **more):
    """An entry, by default with one large share and four small ones of low priority."""
    tiers = tiers or (
        "rename: large, replicas: 1, activeThreadPercentage: 100, pinnedDeviceMemoryLimit: 50%",
        "rename: small, replicas: 4, priority: low",
    )
    keys = {"name": name, **more, "tiers": f"[{', '.join(f'{{{tier}}}' for tier in tiers)}]"}
    return ", ".join(f"{key}: {value}" for key, value in keys.items())


def beside(text, *entries):
    """An MPS config with these time-slicing entries too."""
    return text + sliced(*entries).partition("sharing:\n")[2]


def settings(*lines):
    return "\n".join(["[settings.kubelet-device-plugins.nvidia]", *lines, ""])


def block(key, body, margin=0):
    return textwrap.indent(f"{key}: |-\n{textwrap.indent(body, '  ')}", " " * margin)


def read(text, name=None):
    return read_config(text.encode() if isinstance(text, str) else text, "f", name=name)


def gpus_of(node):
    return parse_node(node).gpus if isinstance(node, str) else node


def _with_more_multiprocessors(gpu):
    return gpu._replace(mig_devices=tuple(s._replace(multiprocessors=16) for s in gpu.mig_devices))


# Slices of one name, which the simulator would make alike in all else too.
TWO_MODELS = (
    gpus_of("a100.80gb:1g.10gb")[0],
    _with_more_multiprocessors(gpus_of("t4,h100:1g.10gb")[1]),
)


def plan(text, node="a100.40gb", **options):
    return make_plan(read(text), gpus_of(node), **options)


def limits(plan):
    """{resource: (thread percentage, {GPU index: MiB})}"""
    return {
        daemon.resource: (
            daemon.active_thread_percentage,
            {gpu.index: gpu.memory_limit_mib for gpu in daemon.gpus},
        )
        for daemon in plan.daemons
    }


def refusal(function, *arguments, **options):
    with pytest.raises(ConfigError) as caught:
        function(*arguments, **options)
    return str(caught.value)
