"""`mpsd run --labels-file`."""

import signal
import time
from datetime import datetime

import pytest

from integration.rig import sharing
from integration.waiting import wait_text


@pytest.fixture
def labels(node):
    return node.base / "features.d" / "mpsd"


def test_labels_follow_readiness_and_the_config(node, labels):
    supervisor = node.start("--labels-file", labels)
    assert wait_text(labels, "mps.ready=true").startswith(node.mpsd("labels").stdout)
    node.configure(sharing(replicas=2))
    wait_text(labels, "nvidia.com/gpu.replica-memory=8192\n")
    assert supervisor.stop() == 0
    assert labels.read_text() == node.mpsd("labels").stdout + "nvidia.com/mps.ready=false\n"


def test_ready_alone_expires_when_mpsd_dies(node, labels):
    supervisor = node.start("--labels-file", labels, "--added-labels-only")
    wait_text(labels, "mps.ready=true")
    supervisor.stop(signal.SIGKILL)
    *lasting, directive, ready = labels.read_text().splitlines()
    assert lasting == [
        "nvidia.com/gpu.replica-memory=4096",
        "nvidia.com/time-slicing.capable=false",
    ]
    assert ready == "nvidia.com/mps.ready=true"
    expiry = datetime.fromisoformat(directive.removeprefix("# +expiry-time="))
    assert expiry.timestamp() <= time.time() + 60
    assert node.mpsd("stop", "--labels-file", labels).returncode == 0
    assert labels.read_text().splitlines() == [*lasting, "nvidia.com/mps.ready=false"]


def test_without_mps_the_labels_are_written_and_no_process_stays(node, labels):
    node.nvml.set_gpus("a100:mig,t4")
    node.configure("flags: {migStrategy: mixed}")
    result = node.mpsd("run", "--labels-file", labels)
    assert result.returncode == 0
    assert "no slices yet" in result.stderr
    assert labels.read_text() == node.mpsd("labels").stdout + "nvidia.com/mps.ready=false\n"
