"""What the driver does not tell."""

import os
import signal

import pytest

from integration.doubles.control import STAND_IN
from integration.faults.scene import TRAIN
from integration.waiting import alive
from mpsd.host import pid_namespace
from mpsd.status import State


@pytest.fixture
def control_kind():
    return STAND_IN


def test_outside_the_hosts_pid_namespace_a_server_is_spared(scene, node):
    node.env |= dict.fromkeys(("FAKE_NVML_PID_NAMESPACE", pid_namespace.VARIABLE), "1")
    pid = scene.start()
    job = node.connect(TRAIN)
    os.kill(job.server, signal.SIGSTOP)  # stuck, so that it outlives its daemon
    os.kill(pid, signal.SIGKILL)
    scene.down(State.WAITING, f"server {job.server}, whose clients the driver cannot list")
    scene.probes()
    assert alive(job.server)
    os.kill(job.server, signal.SIGKILL)
    scene.converge(other_than=pid)
