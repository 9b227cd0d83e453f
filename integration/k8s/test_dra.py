"""Claims on a real kubelet and containerd. The tests run in order, each on the last."""

import json

import pytest
import yaml

from integration.dra.rig import ANY_SIZE, request
from integration.k8s.cluster import containers, until
from integration.k8s.release import CLIENT
from integration.manifests import DEPLOY, OWN_IMAGE
from mpsd.root.layout import DEFAULT_ROOT

pytestmark = pytest.mark.k8s

TEMPLATE, _, POD = yaml.safe_load_all((DEPLOY / "samples/claims.yaml").read_text())
SIZES = {"alpha": (8192, 50), "beta": (4096, 25), "gamma": (2048, 10)}
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
CONFIG = ANY_SIZE.replace("name: gpu,", "name: gpu, devices: [0, 1], rename: gpu-any,")
VALUES = {"config": CONFIG, "dra": {"enabled": True}}


@pytest.fixture(scope="module")
def three(cluster, release):
    """The first has a connected client."""
    until(lambda: len(published(cluster)) == 2)
    for name, (memory_mib, threads) in SIZES.items():
        container = CLIENT if name == "alpha" else {}
        submit(cluster, name, request(f"{memory_mib}Mi", threads, gpu=0), **container)
    pods = {name: release.ready(name) for name in SIZES}
    until(lambda: cluster.log(pods["alpha"], "alpha"))
    return pods


def submit(cluster, name, devices, **container):
    """The sample pod and its template, in a namespace of their own."""
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    cluster.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount"}
        | {"metadata": {"name": "default", "namespace": name}}
    )
    own = POD["spec"]["containers"][0] | {"name": name, "image": OWN_IMAGE} | container
    spec = POD["spec"] | {"containers": [own], "terminationGracePeriodSeconds": 1}
    template = {"metadata": TEMPLATE["metadata"] | {"namespace": name}}
    cluster.apply(
        TEMPLATE | template | {"spec": {"spec": {"devices": devices}}},
        POD | {"metadata": {"name": name, "namespace": name}, "spec": spec},
    )


def published(cluster):
    slices = cluster.call("GET", SLICES)["items"]
    return [device for each in slices for device in each["spec"]["devices"]]


def share(release, pod):
    env = release.env(pod)
    uuid, memory = env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"].split("=")
    assert env["NVIDIA_VISIBLE_DEVICES"] == uuid
    threads = int(env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"])
    return release.uuids.index(uuid), int(memory.removesuffix("M")), threads


def cdi_files(cluster):
    return cluster.guest.run("ls /var/run/cdi").split()


def test_three_pods_on_one_gpu_each_find_their_own_share(cluster, release, three):
    found = {name: share(release, pod) for name, pod in three.items()}
    assert found == {name: (0, *size) for name, size in SIZES.items()}
    assert cluster.log(three["alpha"], "alpha").startswith("0 ")
    release.offers({"nvidia.com/gpu": 2})  # the device plugin has the rest

    def holds():
        lines = cluster.guest.run(f"grep -h . {DEFAULT_ROOT}/.mpsd/holds/*.json").splitlines()
        return {(h["namespace"], h["pod"], h["container"]) for h in map(json.loads, lines)}

    until(lambda: holds() == {(name, name, name) for name in SIZES})


def test_one_that_does_not_fit_goes_to_another_gpu_or_waits_for_room(cluster, release, three):
    submit(cluster, "fourth", request("12Gi", 10))
    assert share(release, release.ready("fourth")) == (1, 12288, 10)
    submit(cluster, "fifth", request("6Gi", 10))

    def lacks_room():
        conditions = cluster.pod("fifth")["status"].get("conditions", [])
        return any("cannot allocate all claims" in each.get("message", "") for each in conditions)

    until(lacks_room)
    release.end(three["beta"])
    assert share(release, release.ready("fifth")) == (0, 6144, 10)


def test_restarts_lose_no_claim_and_no_client(cluster, release, three):
    def registrations():
        return cluster.log(driver, "dra").count("with the kubelet")

    pids, files = release.daemon_pids(), cdi_files(cluster)
    old = {component: release.ready(component) for component in ("dra", "supervisor")}
    cluster.guest.run(f"kill -KILL {release.status()['pid']} $(pgrep --full 'bin/mps[d] dra --k')")
    driver, _ = (release.ready(component, other_than=pod) for component, pod in old.items())
    before = registrations()
    cluster.guest.run("systemctl restart kubelet")  # which deletes the node's slices
    until(lambda: registrations() > before)
    until(lambda: len(published(cluster)) == 2)
    submit(cluster, "later", request("1Gi", 5))
    assert share(release, release.ready("later")) == (1, 1024, 5)

    assert release.daemon_pids() == pids
    assert set(files) < set(cdi_files(cluster))
    assert release.holders() == {"alpha", "gamma", "fourth", "fifth", "later"}
    for name in ("alpha", "gamma"):
        assert containers(cluster.pod(name)) == containers(three[name])
    assert len(cluster.log(three["alpha"], "alpha").splitlines()) == 1


def test_bad_parameters_are_in_the_pod_s_events(cluster, release):
    config = [{"opaque": {"driver": "mpsd.local", "parameters": {"priority": "urgent"}}}]
    submit(cluster, "bad", request("1Gi", 1) | {"config": config})
    events = "/api/v1/namespaces/bad/events"
    until(lambda: "use normal or low" in json.dumps(cluster.call("GET", events)))


def test_no_hold_or_cdi_file_outlives_its_pod(cluster, release, three):
    assert release.holders() and cdi_files(cluster)
    release.end(*(pod for pod in cluster.pods() if "resourceClaims" in pod["spec"]))
    assert (release.holders(), cdi_files(cluster)) == (set(), [])
