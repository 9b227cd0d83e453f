"""The manual's steps for NVIDIA's chart, as written, on a release that Helm has installed.

They need an API server and no node, so this one runs outside the guest, on loopback.
"""

import json
import os
import re
import subprocess

import pytest
import yaml

from integration.k8s.loopback import Loopback
from integration.manifests import CHART_MPS, DEPLOY, IMAGE, chart, with_config
from integration.rig import CHECKOUT

pytestmark = [pytest.mark.k8s, pytest.mark.stock]

FROM_NVIDIA = "nvdp/nvidia-device-plugin --version 0.20.0"
OWN_VALUES = {"resources": {"limits": {"memory": "64Mi"}}}


def documented(start):
    """The one shell block of the page that starts so."""
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```$", (CHECKOUT / "docs/kubernetes.md").read_text())
    (found,) = (block for block in blocks if re.match(start, block))
    return found


@pytest.fixture
def shell(node):
    """Runs a script as the administrator of an empty cluster, in the node's directory."""
    base = node.base
    Loopback(node).start_api_server()
    (base / "deploy").symlink_to(DEPLOY)
    env = {"PATH": os.environ["PATH"], "HOME": base, "KUBECONFIG": base / "kubeconfig"}
    local_chart = str(chart("NVIDIA_PLUGIN_CHART"))

    def run(script):
        argv = ["bash", "-eo", "pipefail", "-c", script.replace(FROM_NVIDIA, local_chart)]
        done = subprocess.run(argv, cwd=base, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("kubectl create namespace nvidia")
    return run


def test_a_release_is_switched_patched_edited_and_put_back(shell, node):
    def set_replicas(replicas):
        values = yaml.safe_dump(OWN_VALUES | with_config(replicas))
        (node.base / "my-values.yaml").write_text(values)

    def live():
        spec = json.loads(shell(f"kubectl get -n nvidia -o json daemonset/{CHART_MPS}"))["spec"]
        pod = spec["template"]["spec"]
        (container,) = (c for c in pod["containers"] if c["name"] == "mps-control-daemon-ctr")
        return spec, pod, container

    def without_mpsd(script):
        return script.replace("--values deploy/chart/values.yaml", "")

    switch, patch = documented("helm upgrade --install nvdp"), documented("mkdir -p site\nhelm")
    set_replicas(4)
    shell(without_mpsd(switch))
    stock, pod, container = live()
    assert container["image"] != IMAGE
    assert "nvidia.com/mps.capable" in pod["nodeSelector"]

    shell(switch)
    assert live()[2]["image"] == IMAGE

    shell(documented("helm get manifest"))
    shell(patch)
    patched, pod, container = live()
    assert patched["updateStrategy"]["type"] == "OnDelete"
    assert "nvidia.com/mps.capable" not in pod.get("nodeSelector", {})
    assert "memory" not in container["resources"].get("limits", {})

    set_replicas(2)
    shell(patch)
    assert "replicas: 2" in shell("kubectl get -n nvidia -o yaml configmaps")
    assert live()[0] == patched

    set_replicas(4)
    shell(without_mpsd(patch).replace("--kustomize site", "--filename site/chart.yaml"))
    assert live()[0] == stock
