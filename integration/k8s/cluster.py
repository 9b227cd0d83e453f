"""A cluster of one node in the guest, with the real control binary and two simulated GPUs."""

import json
import shlex
import subprocess
import time
from pathlib import Path

from integration.doubles.control import fetched
from integration.doubles.nvml import LIBRARY, FakeNvml
from integration.manifests import tool
from integration.vm.guest import Guest
from integration.vm.image import Image, build_image
from integration.waiting import eventually
from mpsd.root.layout import CONTROL_BINARY, SERVER_BINARY

NODE = Path(__file__).with_name("node")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
PACKAGES = ("containerd", "containernetworking-plugins", "curl", "iproute2", "runc")
SLOW_S = 1200
NVML = "/driver/nvml"


def node_image() -> Image:
    programs = [*map(tool, PROGRAMS), *(fetched("containerd") / "usr/bin").iterdir()]
    return build_image(packages=PACKAGES, files={f"/usr/bin/{p.name}": p for p in programs})


def make_certificate(directory: Path, address: str):
    """cert.pem and key.pem, for an API server."""
    names = f"subjectAltName=IP:{address}"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    output = ["-keyout", directory / "key.pem", "-out", directory / "cert.pem"]
    subprocess.run(["openssl", *request.split(), "-addext", names, *output], check=True)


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
    """The API is called with curl: kubectl takes many seconds to start under emulation."""

    def __init__(self, guest: Guest):
        self.guest = guest

    def start(self, images: Path, scratch: Path):
        self._install_driver(scratch)
        make_certificate(scratch, "10.96.0.1")
        files = [*NODE.iterdir(), *scratch.glob("*.pem")]
        self.guest.put({f"/etc/kubernetes/{path.name}": path for path in files})
        self.guest.run("cp /etc/kubernetes/containerd.toml /etc/containerd/config.toml")
        self.guest.run("systemctl restart containerd")
        self.import_image(images / "pause.tar")
        self.guest.run("/etc/kubernetes/start", timeout_s=SLOW_S)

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
        command = ["curl", "--config", "/etc/kubernetes/curlrc", "--request", method]
        if body is not None:
            command += ["--header", f"Content-Type: {content_type}", "--data-binary", "@-"]
        script = shlex.join([*command, f"https://10.96.0.1{path}"])
        return json.loads(self.guest.run(script, stdin=json.dumps(body).encode()))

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
