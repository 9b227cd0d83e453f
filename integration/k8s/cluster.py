"""A cluster of one node, which has the real control binary and two simulated GPUs.

The node is the guest. The control plane is outside it, where it is not emulated: inside, it would
take most of the guest's processor.
"""

import json
import shlex
import time
from pathlib import Path

from integration.doubles.control import fetched
from integration.doubles.nvml import LIBRARY, FakeNvml
from integration.k8s.loopback import GATE, NODE, SERVICE, Loopback
from integration.manifests import tool
from integration.vm.guest import Guest
from integration.vm.image import build_image
from integration.waiting import eventually
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY

PACKAGES = ("containerd", "containernetworking-plugins", "curl", "iproute2", "runc")
SLOW_S = 600
NVML = "/driver/nvml"


def node_guest(control: Loopback) -> Guest:
    programs = [tool("kubelet"), *(fetched("containerd") / "usr/bin").iterdir()]
    image = build_image(packages=PACKAGES, files={f"/usr/bin/{p.name}": p for p in programs})
    return Guest(image, memory_mib=2048, forward=(f"{SERVICE}:443", control.port))


def until(check):
    def slowly():
        time.sleep(2)  # the guest's one processor has the awaited work to do
        return check()

    return eventually(slowly, within_s=SLOW_S)


def is_ready(pod):
    return any(
        (each["type"], each["status"]) == ("Ready", "True")
        for each in pod["status"].get("conditions", [])
    )


def containers(pod):
    """These ids change if the pod is replaced, or a container restarts."""
    return [each["containerID"] for each in pod["status"]["containerStatuses"]]


class Cluster:
    def __init__(self, control: Loopback, guest: Guest):
        self.control, self.guest = control, guest

    def start(self, images: Path, scratch: Path):
        self.control.start_api_server(GATE)
        self.control.start_scheduler(GATE)
        self.control.start_controllers(GATE)
        self._install_driver(scratch)
        files = [*NODE.iterdir(), self.control.certificate]
        self.guest.put({f"/etc/kubernetes/{path.name}": path for path in files})
        self.guest.run("cp /etc/kubernetes/containerd.toml /etc/containerd/config.toml")
        self.guest.run("systemctl restart containerd")
        self.import_image(images / "pause.tar")
        self.guest.run(f"/etc/kubernetes/start {GATE}")
        until(lambda: self.call("GET", "/api/v1/nodes")["items"])

    def import_image(self, archive: Path):
        script = "ctr --namespace k8s.io images import -"
        self.guest.run(script, stdin=archive.read_bytes(), timeout_s=SLOW_S)

    def reset_driver(self, scratch: Path, gpus: str = "2xv100.16gb") -> FakeNvml:
        """For the containers that start after it."""
        nvml = FakeNvml.create(scratch / "nvml", gpus)
        self.guest.run("rm -rf /driver")
        self.guest.put({NVML: nvml.directory, "/driver/usr": fetched("550") / "usr"})
        return nvml

    def _install_driver(self, scratch):
        self.reset_driver(scratch)
        injected = {
            NVML: NVML,
            f"/usr/lib/x86_64-linux-gnu/{LIBRARY}": f"{NVML}/lib/{LIBRARY}",
            f"/usr/bin/{CONTROL_BINARY}": f"/driver/usr/bin/{CONTROL_BINARY}",
            f"/usr/bin/{SERVER_BINARY}": f"/driver/usr/sbin/{SERVER_BINARY}",
        }
        spec = json.loads(self.guest.run("ctr oci spec"))
        spec["process"]["env"] = [f"FAKE_NVML_DIR={NVML}"]
        del spec["process"]["rlimits"]
        spec["mounts"] += [
            {"destination": inside, "source": outside, "type": "bind", "options": ["bind"]}
            for inside, outside in injected.items()
        ]
        self.guest.put({"/etc/containerd/with-driver.json": json.dumps(spec)})

    # The API

    def call(self, method, path, body=None, content_type="application/json"):
        return json.loads(self.control.request(method, path, body, content_type))

    def apply(self, *objects, dry_run=False):
        """As `kubectl apply --server-side`; a field that the server does not know is an error."""
        query = "?fieldManager=test&fieldValidation=Strict" + "&dryRun=All" * dry_run
        for each in objects:
            self.call("PATCH", _path(each) + query, each, "application/apply-patch+yaml")

    def delete(self, *objects):
        for each in objects:
            self.call("DELETE", _path(each))

    def pods(self):
        items = self.call("GET", "/api/v1/pods")["items"]
        return [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in items]

    def pod(self, container):
        """The pod that has a container of this name."""
        found = [
            p for p in self.pods() if container in (c["name"] for c in p["spec"]["containers"])
        ]
        assert len(found) == 1, f"{len(found)} pods have the container {container}"
        return found[0]

    def allocatable(self):
        """The count of each of NVIDIA's resources that has any."""
        (node,) = self.call("GET", "/api/v1/nodes")["items"]
        counts = node["status"]["allocatable"].items()
        return {name: int(n) for name, n in counts if name.startswith("nvidia.com/") and n != "0"}

    def advertised(self):
        return self.allocatable().get("nvidia.com/gpu", 0)

    # The node

    def log(self, pod, container):
        name = "{namespace}_{name}_{uid}".format_map(pod["metadata"])
        return self.guest.run(f"cut -d' ' -f4- /var/log/pods/{name}/{container}/*.log")

    def execute(self, pod, container, *command):
        """As `kubectl exec`."""
        (status,) = (s for s in pod["status"]["containerStatuses"] if s["name"] == container)
        task = ["--exec-id", str(time.time_ns()), status["containerID"].partition("//")[2]]
        return self.guest.run(shlex.join(["ctr", "-n", "k8s.io", "task", "exec", *task, *command]))

    def compute_modes(self):
        return [int(mode) for mode in self.guest.run(f"grep -h . {NVML}/*/compute_mode").split()]

    def logs(self):
        script = "tail -n 25 /var/log/pods/*/*/*.log; journalctl -n 25 -o cat -u kubelet"
        return self.guest.attempt(script).output


def _path(each):
    version, metadata = each["apiVersion"], each["metadata"]
    group = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{group}{scope}/{each['kind'].lower()}s/{metadata['name']}"
