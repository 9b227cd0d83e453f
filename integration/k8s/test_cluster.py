"""mpsd on a real kubelet, deployed from the plain manifests and from NVIDIA's patched chart."""

import json

import pytest

from integration.k8s.cluster import containers, is_ready, until
from integration.k8s.release import PYTHON
from integration.manifests import IMAGE, MANIFESTS, kustomize, patched_chart, with_config
from integration.rig import sharing
from mpsd.gpu.model import ComputeMode
from mpsd.host.selinux import DEFAULT_LABEL

pytestmark = pytest.mark.k8s

ROOT = "/run/nvidia/mps"
FOUR, TWO = ["25.0", "4G", "4G"], ["50.0", "8G", "8G"]
WORKLOAD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "workload", "namespace": "default"},
    "spec": {
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {
                "name": "workload",
                "image": IMAGE,
                "command": [PYTHON, "-c", "import signal; signal.pause()"],
                "resources": {"limits": {"nvidia.com/gpu": 1}},
                "securityContext": {"runAsUser": 1000},
            }
        ],
    },
}

# With nothing but what Allocate gave it, as a CUDA program would find the daemon.
ASK_LIMITS = """
import subprocess
commands = '''get_default_active_thread_percentage
get_default_device_pinned_mem_limit 0
get_default_device_pinned_mem_limit 1
'''
subprocess.run("nvidia-cuda-mps-control", input=commands, text=True)
"""


@pytest.fixture(scope="module", autouse=True)
def image(cluster, images):
    cluster.import_image(images / "mpsd.tar")


def daemon_pid(cluster):
    """None unless the daemon is ready."""
    (daemon,) = json.loads(cluster.guest.read(f"{ROOT}/.mpsd/status.json"))["daemons"]
    return daemon["pid"] if daemon["state"] == "ready" else None


class Deployment:
    """The tests that hold however mpsd is deployed. A subclass has `container` and `objects`."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def deployed(cls, cluster, tmp_path_factory):
        objects = cls.objects(tmp_path_factory.mktemp("rendered"), replicas=4)
        cluster.apply(*objects)
        yield
        cluster.delete(*(each for each in objects if each["kind"] == "DaemonSet"))
        cluster.delete(*cluster.pods())
        until(lambda: not cluster.pods())
        assert cluster.compute_modes() == [ComputeMode.DEFAULT] * 2
        cluster.guest.run(f"test ! -e {ROOT}/.ready")

    @pytest.fixture(scope="class")
    @classmethod
    def pod(cls, cluster):
        until(lambda: is_ready(cluster.pod(cls.container)) and cluster.advertised() == 8)
        return cluster.pod(cls.container)

    @pytest.fixture(scope="class")
    @classmethod
    def limits(cls, cluster, pod):
        """A function that gives the limits as a pod with one replica finds them."""
        cluster.apply(WORKLOAD)
        until(lambda: is_ready(cluster.pod("workload")))
        workload = cluster.pod("workload")
        return lambda: cluster.execute(workload, "workload", PYTHON, "-c", ASK_LIMITS).split()

    def test_the_pod_turns_ready_and_the_node_offers_replicas(self, cluster, pod):
        assert cluster.compute_modes() == [ComputeMode.EXCLUSIVE_PROCESS] * 2
        assert cluster.guest.run(f"findmnt --noheadings --output FSTYPE {ROOT}/shm") == "tmpfs"
        assert "nvidia.com/gpu" in cluster.execute(pod, self.container, "mpsd", "status")

    def test_the_pipe_directory_is_labelled_for_confined_pods(self, cluster, pod):
        assert cluster.guest.run(f"stat --format=%C {ROOT}/nvidia.com/gpu/pipe") == DEFAULT_LABEL

    def test_a_workload_reaches_the_control_daemon_with_its_limits(self, limits):
        until(lambda: limits() == FOUR)

    def test_a_killed_daemon_heals(self, cluster, pod, limits):
        killed = daemon_pid(cluster)
        cluster.guest.run(f"kill -KILL {killed}")
        until(lambda: daemon_pid(cluster) not in (killed, None))
        until(lambda: limits() == FOUR and cluster.advertised() == 8)
        assert containers(cluster.pod(self.container)) == containers(pod)

    def test_after_an_edit_limits_and_count_agree(self, cluster, pod, limits, tmp_path):
        daemon = daemon_pid(cluster)
        cluster.apply(*self.objects(tmp_path, replicas=2))
        until(lambda: limits() == TWO and cluster.advertised() == 4)
        until(lambda: is_ready(cluster.pod(self.container)))
        assert daemon_pid(cluster) == daemon
        assert containers(cluster.pod(self.container)) == containers(pod)


class TestPlainManifests(Deployment):
    container = "mpsd"

    @staticmethod
    def objects(scratch, replicas):
        objects = kustomize(scratch, [MANIFESTS / "base"], [MANIFESTS / "metrics"])
        (config,) = (each for each in objects if each["kind"] == "ConfigMap")
        config["data"]["config.yaml"] = sharing(replicas)
        return objects

    def test_the_plugin_has_never_restarted(self, cluster, pod):
        (plugin,) = cluster.pod("nvidia-device-plugin")["status"]["containerStatuses"]
        assert plugin["restartCount"] == 0

    def test_metrics_are_served(self, cluster, pod):
        metrics = cluster.guest.run(f"curl -sS {pod['status']['podIP']}:9410/metrics")
        assert "mpsd_ready 1" in metrics


@pytest.mark.stock
class TestPatchedChart(Deployment):
    container = "mps-control-daemon-ctr"

    @staticmethod
    def objects(scratch, replicas):
        values = with_config(replicas)
        values["config"]["map"]["eight"] = sharing(8)
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "nvidia"}}
        return [namespace, *patched_chart(scratch, values)]

    @pytest.fixture
    def label(self, cluster):
        def label(value):
            change = {"metadata": {"labels": {"nvidia.com/device-plugin.config": value}}}
            cluster.call("PATCH", "/api/v1/nodes/guest", change, "application/merge-patch+json")

        yield label
        label(None)  # mpsd's own chart goes by it too

    def test_config_manager_finds_mpsd_when_the_node_is_labelled(self, cluster, pod, limits, label):
        label("eight")
        until(lambda: limits() == ["12.0", "2G", "2G"] and cluster.advertised() == 16)
        assert "Successfully sent signal" in cluster.log(pod, "mps-control-daemon-sidecar")
        assert containers(cluster.pod(self.container)) == containers(pod)


@pytest.mark.parametrize("overlay", ["openshift", "bottlerocket"])
def test_the_api_server_accepts_an_overlay(cluster, overlay, tmp_path):
    namespace, *rest = kustomize(tmp_path, [MANIFESTS / overlay], [MANIFESTS / "metrics"])
    cluster.apply(namespace)
    cluster.apply(*rest, dry_run=True)
