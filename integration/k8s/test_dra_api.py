"""The DRA driver with the real API server and scheduler, under the chart's own account.

The kubelet is a stand-in, so these run outside the guest.
"""

import json
import signal
import subprocess

import pytest
import yaml

from integration.doubles.api_server import NODE
from integration.dra.rig import ANY_SIZE, DraSite, request
from integration.k8s.loopback import GATE, Loopback
from integration.manifests import DEPLOY, own_chart, tool
from integration.waiting import eventually

pytestmark = pytest.mark.k8s

RELEASE = '{"status": {"allocation": null, "reservedFor": null}}'  # as the controller would


def device(one_slice):
    (found,) = one_slice["spec"]["devices"]
    return found


def specs(slices):
    return [each["spec"] for each in slices]


class Control(Loopback):
    def kubectl(self, *words, given=None, kubeconfig=None):
        argv = [tool("kubectl"), f"--kubeconfig={kubeconfig or self.kubeconfig}", *words]
        text = given and yaml.safe_dump_all(given)
        done = subprocess.run(argv, input=text, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *flags):
        off = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
        self.api = self.start_api_server(off, *flags)

    def install(self):
        """The kubeconfig of the driver's pod."""
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}
        node["status"] = {"allocatable": {"pods": "110"}, "capacity": {"pods": "110"}}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "mpsd"}}
        self.create(node, namespace, *own_chart(dra={"enabled": True}))
        bound = "--bound-object-kind=Node", f"--bound-object-name={NODE}"
        token = self.kubectl("create", "token", "mpsd-dra", "--namespace=mpsd", *bound).strip()
        path = self.kubeconfig.with_name("driver-kubeconfig")
        path.write_text(self.kubeconfig.read_text().replace("token: test", f"token: {token}"))
        return path

    def create(self, *objects, **options):
        self.kubectl("create", "--validate=strict", "--filename=-", given=objects, **options)

    def get(self, *names):
        return json.loads(self.kubectl("get", "--output=json", *names))

    def slices(self):
        """In the order of their GPUs."""
        found = self.get("resourceslices")["items"]
        assert len(found) == 2
        return sorted(found, key=lambda each: device(each)["attributes"]["index"]["int"])

    def ask(self, name, devices):
        claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
        pod = {
            "containers": [{"name": "main", "image": "none"}],
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        }
        self.create(
            claim | {"metadata": {"name": name}, "spec": {"devices": devices}},
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod},
        )

    def scheduled(self, name, devices):
        self.ask(name, devices)

        def reserved():
            claim = self.get("resourceclaim", name)
            return claim.get("status", {}).get("reservedFor") and claim

        return eventually(reserved)

    def refused(self, name, devices):
        self.ask(name, devices)
        (condition,) = eventually(lambda: self.get("pod", name)["status"].get("conditions"))
        return condition.get("reason") == "Unschedulable"


@pytest.fixture
def control(node):
    node.configure(ANY_SIZE)
    node.start("--standalone")
    return Control(node)


def test_the_scheduler_keeps_the_sum_within_each_gpu(node, control):
    control.start(GATE)
    site = DraSite(node, control.install())
    control.start_scheduler(GATE)
    node.wait_ready()
    plugin = site.start()
    site.wait_problem("")
    first, second = node.nvml.uuids

    def share(name, devices):
        env = site.env(*plugin.prepare(control.scheduled(name, devices)))
        low = " low" * ("CUDA_MPS_CLIENT_PRIORITY" in env)
        return (
            "{CUDA_MPS_PINNED_DEVICE_MEM_LIMIT} {CUDA_MPS_ACTIVE_THREAD_PERCENTAGE}".format_map(env)
            + low
        )

    *samples, _ = yaml.safe_load_all((DEPLOY / "samples/claims.yaml").read_text())
    control.create(*samples)
    sized, background = (each["spec"]["spec"]["devices"] for each in samples)
    for name, devices, size in (("a", sized, "6144M 25"), ("b", background, "4096M 25 low")):
        assert share(name, devices).partition("=")[2] == size
        control.kubectl("delete", "pod", name, "--force")
        control.kubectl("patch", "resourceclaim", name, "--subresource=status", "-p", RELEASE)
    assert share("one", request("10Gi", 50, gpu=0)) == f"{first}=10240M 50"
    assert share("odd", request("1.5G", "12500m", gpu=0)) == f"{first}=1431M 13"
    assert share("large", request("10Gi", 25)) == f"{second}=10240M 25"
    assert control.refused("no-memory", request("7Gi", 1))
    assert control.refused("no-threads", request("1Gi", 76))
    for name in ("third", "fourth"):
        assert share(name, request("1Gi", 1, gpu=0)) == f"{first}=1024M 1"
    assert control.refused("no-client", request("1Gi", 1, gpu=0))

    before = control.slices()
    printed = node.mpsd("dra", "--print-slices", f"--node-name={NODE}").stdout
    assert specs(json.loads(printed)) == specs(before)
    assert site.driver.stop() == 0
    site.start()
    site.wait_problem("")
    assert control.slices() == before

    control.kubectl("delete", "resourceslices", "--all", "--wait=false")
    assert specs(eventually(control.slices)) == specs(before)
    assert control.slices()[0]["metadata"]["ownerReferences"][0]["name"] == NODE

    elsewhere = {"metadata": {"name": "x"}, "spec": before[0]["spec"] | {"nodeName": "other"}}
    with pytest.raises(AssertionError, match="only its own slices"):
        control.create(before[0] | elsewhere, kubeconfig=site.kubeconfig)

    node.configure(ANY_SIZE.replace("replicas: 4", "replicas: 2"))
    eventually(lambda: device(control.slices()[0])["capacity"]["clients"]["value"] == "2")


def test_a_missing_gate_is_named_until_it_is_turned_on(node, control):
    control.start()
    site = DraSite(node, control.install())
    node.wait_ready()
    site.start()
    site.wait_problem("DRAConsumableCapacity")
    before = control.slices()
    site.driver.stop()
    site.start()
    site.wait_problem("DRAConsumableCapacity")
    assert control.slices() == before

    control.api.stop(signal.SIGKILL)
    site.wait_problem("check that the API server runs")
    control.start(GATE)
    site.wait_problem("")
    assert all(device(each)["allowMultipleAllocations"] for each in control.slices())
