"""Take a node through enough for every key, label and metric to show, and collect them."""

import json
import os
import signal

from prometheus_client.parser import text_string_to_metric_families

from integration import mig_rig
from integration.rig import sharing
from integration.waiting import eventually


def collect(node):
    """A set of (subject, word), and the text of each file that mpsd saved, by name."""
    facts, files = set(), {}
    _supervise(node, facts, files)
    _partition(node, facts, files)
    return facts, files


def _supervise(node, facts, files):
    metrics, labels = node.base / "mpsd.prom", node.base / "labels"
    node.nvml.set_gpus("v100.16gb")
    node.start(
        f"--metrics-file={metrics}",
        f"--labels-file={labels}",
        f"--plugin-process={node.base.name}",  # no process has that name
    )
    first = node.wait_daemon().pid
    os.kill(first, signal.SIGKILL)
    node.wait_daemon(lambda daemon: daemon.recovery_s is not None)
    client = node.connect()
    node.nvml.add_mps_client(0, client.pid, 100)
    node.wait_daemon(lambda daemon: daemon.clients)
    facts |= _metrics(metrics, "mpsd_client_memory_bytes")
    facts |= _labels(eventually(lambda: labels.exists() and labels.read_text()))
    for command in ("status", "plan", "doctor"):
        document = json.loads(node.mpsd(command, "--json").stdout)
        facts |= set(_keys(f"{command} ", document))
    facts |= {("doctor checks", each["check"]) for each in document["checks"]}
    for name in ("state.json", "status.json", "plugin.json"):
        path = node.layout.own_dir / name
        eventually(path.exists, name)
        files[name] = path.read_text()
        facts |= set(_keys(f"{name} ", json.loads(files[name])))
    node.configure(sharing(replicas=1))  # a drain has a reason
    facts |= _metrics(metrics, "mpsd_resource_reason_info")
    client.leave()
    assert node.mpsd("stop").returncode == 0


def _partition(node, facts, files):
    mig_rig.configure(node, "a100.40gb,h100.80gb", {"a100.40gb": "2g.10gb", "h100.80gb": "2"})
    assert node.mpsd("mig", "apply").returncode == 0  # which leaves the A100 waiting for a reset
    with open(f"{node.mig_state.name}/mig.json") as file:
        files["mig.json"] = file.read()
    facts |= set(_keys("mig.json ", json.loads(files["mig.json"])))
    for action in ("plan", "status"):
        facts |= set(_keys(f"mig {action} ", json.loads(node.mpsd("mig", action, "--json").stdout)))
    facts |= _labels(node.mpsd("labels", "--mig-strategy=mixed").stdout)


def _keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith(("GPU-", "nvidia.com/")):  # those are data
                yield path.strip(), key
                yield from _keys(f"{path}.{key}", item)


def _labels(text):
    keys = (line.partition("=")[0] for line in text.splitlines() if not line.startswith("#"))
    return {(f"labels {key.rpartition('.')[0]}", key.rpartition(".")[2]) for key in keys}


def _metrics(file, awaited):
    text = eventually(
        lambda: file.exists() and awaited in (text := file.read_text()) and text, awaited
    )
    return {
        (f"metric {sample.name}", word)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        for word in (f"type={family.type}", *sample.labels)
    }
