from pathlib import Path

import pytest

from mpsd.control.launch import command
from mpsd.holder.messages import START, Request
from mpsd.root.layout import Layout
from mpsd.spec import DaemonSpec, GpuShare, Priority
from tests.configs import gpus_of


@pytest.mark.parametrize("name", ["nvidia.com/a b", "nvidia.com/.x"])
def test_the_holder_starts_only_a_daemon_that_a_plan_could_name(name):
    request = Request(START, "nvidia.com/gpu", (gpus_of("t4")[0].uuid,))
    assert request.spec().name == "nvidia.com/gpu"
    with pytest.raises(ValueError, match="not the name of a daemon"):
        request._replace(name=name).spec()


def test_a_held_daemon_is_started_as_one_on_a_host_is():
    gpus = tuple(GpuShare(gpu.index, gpu.uuid, 1024) for gpu in reversed(gpus_of("2xt4")))
    spec = DaemonSpec("nvidia.com/a", 3, 40, gpus, True, Priority.LOW, "GPU-1a2b3c4d", False)
    assert not [key for key, usual in spec._field_defaults.items() if getattr(spec, key) == usual]

    def started(spec):
        return command(Path("/bin/control"), Layout(Path("/mps")).of(spec.name), spec)

    assert started(Request.start(spec).spec()) == started(spec)
