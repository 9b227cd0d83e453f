"""Each way to ask for a share gives a real job that share."""

import json

import pytest

from integration.gpu.rig import config, limits
from integration.waiting import eventually
from mpsd.host import procfs

pytestmark = pytest.mark.gpu

SHARES = {"gpu-large": (50, 4096), "gpu-small": (20, 1024)}
TIERS = [{"rename": name, "replicas": 2} | limits(*share) for name, share in SHARES.items()]


def priority_lines(node):
    return "\n".join(line for line in node.mps_log().splitlines() if "Priority" in line)


def test_each_tier_gets_its_own_share_of_one_gpu(node, check_share):
    node.configure(config({"tiers": TIERS}))
    node.serve()
    for name, (threads, limit_mib) in SHARES.items():
        check_share(job := node.exec_job(f"--resource=nvidia.com/{name}"), threads, limit_mib)
        assert job(f"allocate {limit_mib + 512}") <= limit_mib


def test_exec_can_ask_for_less(node, check_share, tell):
    node.configure(config({"replicas": 2} | limits(50, 4096)))
    node.serve()
    check_share(node.exec_job("--threads=20"), 20, 4096)
    check_share(node.exec_job("--memory=2048Mi"), 50, 2048)
    check_share(low := node.exec_job("--priority=low"), 50, 4096)
    assert procfs.environment(low.pid)["CUDA_MPS_CLIENT_PRIORITY"] == "1"
    tell(f"of three jobs, pid {low.pid} asked for low priority; the log:\n{priority_lines(node)}")


def test_a_resource_at_low_priority_serves(node, check_share, tell):
    node.configure(config({"replicas": 4, "priority": "low"} | limits()))
    node.serve()
    check_share(job := node.job())
    assert node.ask("get_default_client_priority") == ["1"]
    tell(f"pid {job.pid} runs on a resource of low priority; the log:\n{priority_lines(node)}")


def test_the_variables_of_a_cdi_device_give_its_share(node, check_share):
    """With no runtime: a variable that names a mount is pointed at the mount's source."""
    node.configure(config({"tiers": TIERS}))
    node.serve(f"--cdi-dir={node.base / 'cdi'}")
    file = node.base / "cdi/mpsd.json"
    spec = json.loads(eventually(lambda: file.exists() and file.read_text(), "the CDI file"))
    devices = {device["name"]: device["containerEdits"] for device in spec["devices"]}
    for name, share in SHARES.items():
        edits = [spec.get("containerEdits", {}), devices[f"{name}-0"]]
        sources = {m["containerPath"]: m["hostPath"] for e in edits for m in e.get("mounts", ())}
        pairs = (variable.split("=", 1) for each in edits for variable in each.get("env", ()))
        check_share(node.job_with({key: sources.get(value, value) for key, value in pairs}), *share)
