"""The plugin under the real supervisor: each hears what the other writes."""

import os
import signal

import pytest

from integration.rig import sharing
from tests.offers import GPU


def test_a_gpu_is_offered_whole_only_once_its_last_share_is_let_go(site, node, kubelet):
    node.configure(sharing(4).replace("  mps:\n", "  mps:\n    daemonPerGpu: true\n"))
    gate = node.gate()
    node.start("--standalone", "--when-idle=wait")
    site.start()
    kubelet.wait_for({GPU: 8})
    pod = kubelet.admit("a", GPU)
    site.wait_holders("a")
    (hold,) = site.holds()
    (other,) = (each for each in node.status().daemons if each.name != hold.daemon)
    pid = node.daemon_pid(hold.daemon)

    gate.crash(other.name)
    os.kill(other.pid, signal.SIGKILL)
    kubelet.wait_for({GPU: 4})
    gate.crash(other.name, on=False)
    kubelet.wait_for({GPU: 8})

    node.configure("version: v1\n")
    kubelet.wait_for({GPU: 1})
    kubelet.start_container(pod)
    assert node.daemon_pid(hold.daemon) == pid
    assert hold.uuid not in kubelet.offers[-1].devices
    del kubelet.pods["a"]
    kubelet.wait_for({GPU: 2})
    assert node.daemon_pid(hold.daemon) is None


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
def test_whole_gpus_too_are_withdrawn_while_nobody_watches_them(site, node, kubelet, signum):
    node.configure("version: v1\n")
    flags = "--standalone", "--when-idle=wait", "--on-term=detach"
    mpsd = node.start(*flags)
    site.start(times=["health.SUPERVISOR_GRACE_S=0.1"])
    kubelet.wait_for({GPU: 2})
    mpsd.stop(signum)
    assert not node.status().ready
    kubelet.wait_for({})
    assert "mpsd" in site.problems()
    node.start(*flags)
    kubelet.wait_for({GPU: 2})
