"""Render what is under deploy/, as a user would, and read what comes of it."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import yaml

from integration.rig import CHECKOUT, sharing
from mpsd import __version__
from mpsd.cli import control_daemon
from mpsd.cli.main import command_parser
from mpsd.workloads import pods

DEPLOY = CHECKOUT / "deploy"
MANIFESTS = DEPLOY / "manifests"
IMAGE = "registry.example.com/k8s-device-plugin:v0.20.0-mpsd"
OWN_CHART = DEPLOY / "helm"
OWN_IMAGE = f"registry.example.com/mpsd:{__version__}"
CHART_MPS = "nvdp-nvidia-device-plugin-mps-control-daemon"


def tool(name):
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"{name} is not on PATH; conda-forge has it")
    return Path(path)


def kustomize(scratch, resources, components=()):
    """The objects that a kustomization of these files and directories gives."""
    listed = {"resources": resources, "components": components}
    relative = {key: [os.path.relpath(p, scratch) for p in paths] for key, paths in listed.items()}
    (scratch / "kustomization.yaml").write_text(yaml.safe_dump(relative))
    output = subprocess.run(
        [tool("kubectl"), "kustomize", scratch], capture_output=True, text=True, check=False
    )
    assert (output.returncode, output.stderr) == (0, "")  # a warning counts
    return list(yaml.safe_load_all(output.stdout))


def chart(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name the chart's directory")
    return Path(os.environ[variable]).absolute()


def helm(scratch, chart_variable, *values):
    """Render the chart in the directory that this variable names. Values are files or dicts."""
    command = [tool("helm"), "template", "nvdp", chart(chart_variable), "--namespace=nvidia"]
    for each in values:
        command += ["--values", each if isinstance(each, Path) else "-"]
    given = yaml.safe_dump(next((each for each in values if isinstance(each, dict)), {}))
    output = scratch / "chart.yaml"
    output.write_text(subprocess.check_output(command, input=given, text=True))
    return output


def own_chart(*flags, **values):
    """The objects of mpsd's own chart. Raises ValueError with what Helm says against them."""
    command = [tool("helm"), "template", "mpsd", OWN_CHART, "--namespace=mpsd", *flags, "-f", "-"]
    output = subprocess.run(
        command, input=yaml.safe_dump(values), capture_output=True, text=True, check=False
    )
    if output.returncode or output.stderr:
        raise ValueError(output.stderr)
    return list(filter(None, yaml.safe_load_all(output.stdout)))


def with_config(replicas):
    return {"config": {"map": {"default": sharing(replicas)}}}


def patched_chart(scratch, own_values):
    rendered = helm(scratch, "NVIDIA_PLUGIN_CHART", own_values, DEPLOY / "chart/values.yaml")
    return kustomize(scratch, [rendered], [DEPLOY / "chart"])


def named(objects, name):
    (found,) = (each for each in objects if each["name"] == name)
    return found


def pod_templates(objects):
    """By the name of the DaemonSet."""
    return {
        each["metadata"]["name"]: each["spec"]["template"]
        for each in objects
        if each["kind"] == "DaemonSet"
    }


def containers(objects):
    for template in pod_templates(objects).values():
        yield from template["spec"].get("initContainers", []) + template["spec"]["containers"]


def parse(command, container):
    """What mpsd makes of this command in this container, and the variables that it knows."""
    words = command[1:] if command[0] == "mpsd" else control_daemon.translate(command[1:])
    parser = command_parser(words[0])
    env = {each["name"]: each.get("value", "") for each in container.get("env", [])}
    defaults = {} if command[0] == "mpsd" else control_daemon.DEFAULTS
    with mock.patch.dict(os.environ, defaults | env, clear=True):
        args = parser.parse_args(words[1:])
    flags = re.findall(r"--([a-z-]+)", parser.format_usage())
    return args, {"MPSD_" + flag.upper().replace("-", "_") for flag in flags}


def sees_pod_names(pod, container):
    """Whether it has the node's directories that `name_pods` reads, at their own paths."""
    with mock.patch.object(pods, "_entries", return_value=[]) as entries:
        pods.name_pods([])
    on_host = {each["name"]: each.get("hostPath", {}).get("path") for each in pod["volumes"]}
    mounts = {(on_host[each["name"]], each["mountPath"]) for each in container["volumeMounts"]}
    return {(str(call.args[0]),) * 2 for call in entries.call_args_list} <= mounts
