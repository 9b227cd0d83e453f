"""The driver on a node of the rig, and what it leaves for the container runtime."""

import json
import sys

from integration.doubles.api_server import NODE
from integration.doubles.dra_kubelet import Plugin
from integration.waiting import eventually
from mpsd.root.holds import DRA, read_holds
from mpsd.root.served import read_served

ANY_SIZE = """\
version: v1
sharing:
  mps:
    daemonPerGpu: true
    resources:
    - {name: gpu, replicas: 4, activeThreadPercentage: 100, pinnedDeviceMemoryLimit: 100%}
"""
_QUICK = """
import sys
from mpsd.cli.main import main
from mpsd.dra import publisher, service, users
users.POLL_S, users.UNUSED_S, service.API_WAIT_S, publisher._RECHECK_S = 0.05, 0.2, 4, 0.5
sys.exit(main())
"""


def request(memory=None, threads=None, gpu=None):
    """The `devices` of a claim. Without `gpu`, the scheduler takes any that has room."""
    sizes = {key: size for key, size in {"memory": memory, "threads": threads}.items() if size}
    exactly = {"deviceClassName": "mpsd.local", "capacity": {"requests": sizes}}
    if gpu is not None:
        expression = f'device.attributes["mpsd.local"].index == {gpu}'
        exactly["selectors"] = [{"cel": {"expression": expression}}]
    return {"requests": [{"name": "gpu", "exactly": exactly}]}


class DraSite:
    def __init__(self, node, kubeconfig):
        self.node, self.kubeconfig = node, kubeconfig
        self.registry, self.cdi_dir = node.base / "plugins_registry", node.base / "cdi"
        self.registry.mkdir()
        self.drivers = []

    def spawn(self, *flags, program=(sys.executable, "-c", _QUICK)):
        places = f"--kubelet-root={self.node.base}", f"--cdi-dir={self.cdi_dir}"
        flags = f"--pod-resources={self.node.base}/none", f"--node-name={NODE}", *places, *flags
        self.driver = self.node.spawn(
            *program, "dra", f"--kubeconfig={self.kubeconfig}", *flags, name="dra"
        )
        self.drivers.append(self.driver)

    def start(self, *flags, socket="mpsd.local-reg.sock", **options):
        self.spawn(*flags, **options)
        return Plugin(self.registry / socket)

    def problems(self):
        served = read_served(self.node.layout).get(DRA)
        return "; ".join(served.problems) if served else "no driver"

    def wait_problem(self, words):
        eventually(lambda: words in self.problems() if words else not self.problems(), words)

    def holds(self):
        return read_holds(self.node.layout)

    def edits(self, prepared):
        """Of the last CDI device of a claim, looked up as a runtime would."""
        assert not prepared.error
        (device,) = prepared.devices
        specs = (json.loads(path.read_text()) for path in self.cdi_dir.glob("*.json"))
        known = {
            f"{spec['kind']}={each['name']}": each for spec in specs for each in spec["devices"]
        }
        return known[device.cdi_device_ids[-1]]["containerEdits"]

    def env(self, prepared):
        return dict(each.split("=", 1) for each in self.edits(prepared)["env"])
