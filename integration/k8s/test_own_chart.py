"""One release of mpsd's own chart on a real kubelet. The tests run in order, each on the last."""

import pytest

from integration.k8s.cluster import containers, until
from integration.k8s.release import PYTHON, SAMPLE
from mpsd.gpu.model import ComputeMode
from tests.offers import DEV, GPU, LARGE, SMALL

pytestmark = pytest.mark.k8s

VALUES = SAMPLE
EVERYTHING = {GPU: 1, LARGE: 2, SMALL: 10, DEV: 10}
EXCLUSIVE, DEFAULT = ComputeMode.EXCLUSIVE_PROCESS, ComputeMode.DEFAULT
ASK = "echo get_default_active_thread_percentage | nvidia-cuda-mps-control"


@pytest.fixture(scope="module")
def client(release):
    """A pod with a connected client. As the first, it gets GPU 0."""
    release.offers(EVERYTHING)
    return release.run_client("client", "gpu-small")


@pytest.fixture
def unnoticed(cluster, release, client):
    """Fails the test if the client, the daemons or the holder are disturbed by it."""
    until(lambda: len(release.daemon_pids()) == 2)
    pids, holder = release.daemon_pids(), release.ready("holder")
    yield
    for component in ("supervisor", "plugin"):
        release.ready(component)
    release.offers(EVERYTHING)
    assert release.daemon_pids() == pids
    assert containers(cluster.pod("holder")) == containers(holder)
    assert containers(cluster.pod("client")) == containers(client)
    (welcome,) = cluster.log(client, "client").splitlines()
    assert welcome.startswith("0 ")
    until(lambda: any(each["clients"] for each in release.status()["daemons"]))
    assert "client" in release.holders()


def test_a_pod_of_each_kind_finds_its_share(cluster, release, client):
    assert cluster.compute_modes() == [EXCLUSIVE, EXCLUSIVE, DEFAULT, DEFAULT]
    large, dev, plain = (release.run(name) for name in ("gpu-large", "gpu-dev", "gpu"))
    envs = [release.env(pod) for pod in (client, large, dev, plain)]
    assert [env["NVIDIA_VISIBLE_DEVICES"] for env in envs] == list(release.uuids)
    assert ["CUDA_MPS_PIPE_DIRECTORY" in env for env in envs] == [True, True, False, False]
    assert envs[0]["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "10"
    until(lambda: cluster.execute(large, "gpu-large", "sh", "-c", ASK) == "50.0")
    until(lambda: release.holders() == {"client", "gpu-large", "gpu-dev", "gpu"})
    release.end(large, dev, plain)
    until(lambda: release.holders() == {"client"})


def test_a_daemon_held_down_takes_only_its_own_shares_away(cluster, release, client):
    before = release.daemon_pids()
    release.hold_down()
    cluster.guest.run(f"kill -KILL {before[1]}")
    release.offers(EVERYTHING | {LARGE: 1, SMALL: 5})
    release.hold_down(False)
    release.offers(EVERYTHING)
    assert release.daemon_pids()[0] == before[0]


def test_an_upgrade_goes_unnoticed(release, unnoticed):
    old = {component: release.ready(component) for component in ("supervisor", "plugin")}
    image = release.retag("next")
    release.upgrade(image={"tag": "next"})
    for component, pod in old.items():
        assert release.ready(component, other_than=pod)["spec"]["containers"][0]["image"] == image


def test_a_crash_of_mpsd_goes_unnoticed(cluster, release, unnoticed):
    old = release.ready("supervisor")
    cluster.guest.run(f"kill -KILL {release.status()['pid']}")
    release.ready("supervisor", other_than=old)


def test_a_restart_of_the_kubelet_goes_unnoticed(cluster, release, unnoticed):
    def registrations():
        return cluster.log(plugin, "plugin").count(" with the kubelet")

    plugin = release.ready("plugin")
    before = registrations()
    cluster.guest.run("systemctl restart kubelet")
    until(lambda: registrations() >= before + len(EVERYTHING))
    release.end(release.run("later", "gpu-small"))


def test_with_mps_off_a_gpu_is_offered_whole_only_after_its_pod(cluster, release, client):
    idle = release.run("idle", "gpu-small", command=[PYTHON, "-c", "input()"], stdin=True)
    assert release.env(idle)["NVIDIA_VISIBLE_DEVICES"] == release.uuids[1]
    release.end(client)
    release.upgrade(config={})
    # GPU 0's daemon has had time to go. GPU 1's has no client either, only a pod.
    release.offers({GPU: 3})
    assert cluster.compute_modes() == [DEFAULT, EXCLUSIVE, DEFAULT, DEFAULT]
    until(lambda: cluster.execute(idle, "idle", "sh", "-c", ASK) == "50.0")
    assert cluster.allocatable() == {GPU: 3}
    release.end(idle)
    release.offers({GPU: 4})
    assert cluster.compute_modes() == [DEFAULT] * 4


def test_uninstalling_leaves_no_daemon_and_restores_the_modes(cluster, release):
    release.upgrade(**SAMPLE)
    release.offers(EVERYTHING)
    assert cluster.compute_modes() == [EXCLUSIVE, EXCLUSIVE, DEFAULT, DEFAULT]
    release.uninstall()
    until(lambda: not cluster.pods())
    assert cluster.guest.attempt("pgrep --full --list-full 'nvidia-cuda-mp[s]'").output == ""
    assert cluster.compute_modes() == [DEFAULT] * 4
    release.offers({})
