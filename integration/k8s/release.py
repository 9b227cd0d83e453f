"""mpsd's own chart, installed by Helm in the guest, on four simulated GPUs.

GPU 1's control daemon is NVIDIA's. GPU 0's is the stand-in, which alone can have a client.
"""

import json
import shlex
import subprocess

import yaml

from integration.k8s.cluster import NVML, containers, is_ready, until
from integration.manifests import DEPLOY, OWN_CHART, OWN_IMAGE, tool
from integration.rig import DOUBLES
from mpsd.nvidia import CONTROL_BINARY
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.sim.control import launchers

PYTHON = "/opt/mpsd/bin/python3"
SAMPLE = yaml.safe_load((DEPLOY / "samples/values.yaml").read_text())
SAMPLE_PODS = list(yaml.safe_load_all((DEPLOY / "samples/pods.yaml").read_text()))
CLIENT = {  # the keys of a container that connects to the daemon that it was given
    "command": [
        *("sh", "-c", 'exec "$0" -c "$1" "$CUDA_MPS_PIPE_DIRECTORY"'),
        *(PYTHON, (DOUBLES / "client.py").read_text()),
    ],
    "stdin": True,
}
PATIENT = {  # emulation is slow
    "probes": {"periodSeconds": 45, "timeoutSeconds": 120},
    "supervisor": {
        "extraArgs": ["--probe-interval=30", "--probe-timeout=90", "--driver-timeout=120"]
    },
    "holder": {"stopTimeoutSeconds": 180},
}

_CONTROL = f"""\
#!/bin/sh
case "$CUDA_MPS_PIPE_DIRECTORY $NVIDIA_VISIBLE_DEVICES" in
*{{gpu_0}}*) PATH={NVML}/stand-in:$PATH exec {NVML}/stand-in/{CONTROL_BINARY} "$@" ;;
esac
if [ "$1" = -f ] && [ -e {NVML}/held-down ]; then echo "simulated crash"; exit 3; fi
exec {NVML}/real/{CONTROL_BINARY} "$@"
"""
_STAND_IN = {f"{NVML}/stand-in/{name}": text for name, text in launchers(f"{PYTHON} -I").items()}


class Release:
    def __init__(self, cluster, images, scratch):
        self.cluster, self.guest = cluster, cluster.guest
        self.uuids = cluster.reset_driver(scratch, "4xv100.16gb").uuids
        self.guest.run(f"mkdir {NVML}/real; mv /driver/usr/bin/{CONTROL_BINARY} {NVML}/real")
        self.guest.put(
            {
                f"/driver/usr/bin/{CONTROL_BINARY}": _CONTROL.format(gpu_0=self.uuids[0][:12]),
                **_STAND_IN,
            }
        )
        cluster.import_image(images / "standalone.tar")

    def helm(self, *words, values=None):
        argv = [tool("helm"), f"--kubeconfig={self.cluster.control.kubeconfig}", "--namespace=own"]
        argv += [*words, "--values=-"] if values else words
        subprocess.run(argv, input=yaml.safe_dump(values), text=True, check=True)

    def install(self, values):
        self._values = values | PATIENT
        self.helm("install", "mpsd", OWN_CHART, "--create-namespace", values=self._values)

    def uninstall(self):
        self.helm("uninstall", "mpsd", "--ignore-not-found")

    def upgrade(self, **values):
        self._values |= values
        self.helm("upgrade", "mpsd", OWN_CHART, values=self._values)

    def retag(self, tag):
        """The same image under a new name, which is all that a DaemonSet sees of a new one."""
        new = f"{OWN_IMAGE.rpartition(':')[0]}:{tag}"
        self.guest.run(shlex.join(["ctr", "-n", "k8s.io", "images", "tag", OWN_IMAGE, new]))
        return new

    def hold_down(self, on=True):
        """GPU 1's daemon cannot start."""
        self.guest.run(f"{'touch' if on else 'rm'} {NVML}/held-down")

    # Pods

    def run(self, name, resource=None, **container):
        """Start the sample pod of a resource, and return it once it runs."""
        (sample,) = (pod for pod in SAMPLE_PODS if pod["metadata"]["name"] == (resource or name))
        own = sample["spec"]["containers"][0] | {"name": name, "image": OWN_IMAGE} | container
        spec = sample["spec"] | {"containers": [own], "terminationGracePeriodSeconds": 1}
        metadata = sample["metadata"] | {"name": name}
        self.cluster.apply(sample | {"metadata": metadata, "spec": spec})
        return self.ready(name)

    def run_client(self, name, resource):
        """It logs a line on connecting, and another if its server ever hangs up."""
        pod = self.run(name, resource, **CLIENT)
        until(lambda: self.cluster.log(pod, name))
        return pod

    def ready(self, container, other_than=None):
        """Its pod, once that is Ready, and no longer has the containers of `other_than`."""

        def check():
            pod = self.cluster.pod(container)
            if pod["status"]["phase"] == "Failed":
                raise RuntimeError(pod["status"])
            assert is_ready(pod) and "deletionTimestamp" not in pod["metadata"]
            assert not other_than or containers(pod) != containers(other_than)
            return pod

        return until(check)

    def env(self, pod):
        lines = self.cluster.execute(pod, pod["metadata"]["name"], "env").splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def end(self, *pods):
        self.cluster.delete(*pods)
        ids = {pod["metadata"]["uid"] for pod in pods}
        until(lambda: ids.isdisjoint(pod["metadata"]["uid"] for pod in self.cluster.pods()))

    # The node

    def status(self):
        return json.loads(self.guest.read(f"{DEFAULT_ROOT}/.mpsd/status.json"))

    def daemon_pids(self):
        """By GPU, of the daemons that are ready."""
        ready = (each for each in self.status()["daemons"] if each["state"] == "ready")
        return {each["limits"]["gpus"][0]["index"]: each["pid"] for each in ready}

    def holders(self):
        text = self.guest.attempt(f"grep -hs . {DEFAULT_ROOT}/.mpsd/holds/*.json").output
        return {json.loads(line)["pod"] for line in text.splitlines()}

    def offers(self, allocatable):
        def check():
            assert self.cluster.allocatable() == allocatable
            return True

        until(check)
