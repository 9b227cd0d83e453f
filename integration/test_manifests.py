"""Everything under deploy/ renders, says what mpsd understands, and fits NVIDIA's charts."""

import pytest
import yaml

from integration.manifests import (
    CHART_MPS,
    DEPLOY,
    IMAGE,
    MANIFESTS,
    containers,
    helm,
    kustomize,
    named,
    parse,
    patched_chart,
    pod_templates,
    sees_pod_names,
    with_config,
)
from mpsd.config.reader import read_config

# Where there is no chart: a DaemonSet of its name, with everything that the patch must undo.
LIKE_THE_CHART = f"""
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: {CHART_MPS}}}
spec:
  updateStrategy: {{type: RollingUpdate, rollingUpdate: {{maxUnavailable: 2}}}}
  template:
    metadata: {{annotations: {{checksum/config: abc}}}}
    spec:
      shareProcessNamespace: true
      nodeSelector: {{nvidia.com/mps.capable: "true"}}
      containers:
        - name: mps-control-daemon-ctr
          image: {IMAGE}
          command: [mps-control-daemon]
          livenessProbe: {{exec: {{command: ["true"]}}}}
          resources: {{limits: {{memory: 64Mi}}}}
"""

VARIANTS = {
    **{name: (name, None) for name in ("base", "openshift", "bottlerocket")},
    **{f"{name}+metrics": (name, "metrics") for name in ("base", "openshift", "bottlerocket")},
}


@pytest.fixture(params=[*VARIANTS, "patch", pytest.param("chart", marks=pytest.mark.stock)])
def objects(request, tmp_path):
    if request.param == "chart":
        own = {"mps": {"enableHostPID": False}, "resources": {"limits": {"memory": "64Mi"}}}
        return patched_chart(tmp_path, own | with_config(4))
    if request.param == "patch":
        (tmp_path / "chart.yaml").write_text(LIKE_THE_CHART)
        return kustomize(tmp_path, [tmp_path / "chart.yaml"], [DEPLOY / "chart"])
    overlay, component = VARIANTS[request.param]
    return kustomize(tmp_path, [MANIFESTS / overlay], [MANIFESTS / component] if component else [])


def supervisor_of(objects):
    """The DaemonSet, and its container, that run the supervisor."""
    (found,) = (
        (each, container)
        for each in objects
        for container in containers([each])
        if container["command"] == ["mps-control-daemon"]
    )
    return found


def test_every_kustomization_is_rendered_here():
    covered = {"chart", *(name for variant in VARIANTS.values() for name in variant if name)}
    assert {path.parent.name for path in DEPLOY.rglob("kustomization.yaml")} == covered


def test_every_flag_and_variable_exists(objects):
    for container in containers(objects):
        known = set()
        probe = container.get("readinessProbe", {}).get("exec", {}).get("command")
        for command in filter(None, [container["command"], probe]):
            if command[0] in ("mpsd", "mps-control-daemon"):
                known |= parse(command, container)[1]
        given = {each["name"] for each in container.get("env", [])}
        assert {name for name in given if name.startswith("MPSD_")} <= known


def test_no_routine_change_replaces_or_kills_the_pod(objects):
    daemon_set, container = supervisor_of(objects)
    template = daemon_set["spec"]["template"]
    assert daemon_set["spec"]["updateStrategy"] == {"type": "OnDelete"}
    assert "checksum/config" not in template["metadata"].get("annotations", {})
    assert "nvidia.com/mps.capable" not in (template["spec"].get("nodeSelector") or {})
    assert "livenessProbe" not in container
    assert "memory" not in (container["resources"].get("limits") or {})


def test_the_pod_can_do_its_job(objects):
    daemon_set, container = supervisor_of(objects)
    pod = daemon_set["spec"]["template"]["spec"]
    args, _ = parse(container["command"], container)
    assert pod["hostPID"] and "shareProcessNamespace" not in pod
    assert pod["terminationGracePeriodSeconds"] >= args.stop_timeout + 10
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert sees_pod_names(pod, container)
    assert (args.plugin_process, args.no_watch) == ("nvidia-device-plugin", False)
    probe = container["readinessProbe"]
    assert parse(probe["exec"]["command"], container)[0].timeout < probe["timeoutSeconds"]


def test_one_setting_names_every_image(objects):
    assert {container["image"] for container in containers(objects)} == {IMAGE}


def test_the_plugin_reads_what_mpsd_writes_from_the_config(tmp_path):
    objects = kustomize(tmp_path, [MANIFESTS / "base"])
    (text,) = (each["data"]["config.yaml"] for each in objects if each["kind"] == "ConfigMap")
    config = read_config(text.encode(), "the ConfigMap")
    assert config.wants_mps and not config.warnings
    reads = named(named(containers(objects), "nvidia-device-plugin")["env"], "CONFIG_FILE")
    writes = named(named(containers(objects), "mpsd")["env"], "MPSD_PLUGIN_CONFIG")
    assert reads["value"] == writes["value"]


@pytest.mark.parametrize("on", ["base", "patch", pytest.param("chart", marks=pytest.mark.stock)])
def test_metrics_listen_where_a_scraper_can_reach_them(tmp_path, on):
    resource, components = tmp_path / "chart.yaml", [DEPLOY / "chart", MANIFESTS / "metrics"]
    if on == "base":
        resource, components = MANIFESTS / "base", components[1:]
    elif on == "patch":
        resource.write_text(LIKE_THE_CHART)
    else:
        helm(tmp_path, "NVIDIA_PLUGIN_CHART", with_config(4))
    _, container = supervisor_of(kustomize(tmp_path, [resource], components))
    args, _ = parse(container["command"], container)
    assert args.metrics_listen == ("0.0.0.0", named(container["ports"], "metrics")["containerPort"])


def test_both_values_files_name_the_same_image():
    chart = yaml.safe_load((DEPLOY / "chart/values.yaml").read_text())["image"]
    operator = yaml.safe_load((DEPLOY / "operator/values.yaml").read_text())["devicePlugin"]
    assert "{repository}:{tag}".format_map(chart) == IMAGE
    assert "{repository}/{image}:{version}".format_map(operator) == IMAGE


@pytest.mark.stock
def test_a_config_edit_leaves_the_patched_pod_template_unchanged(tmp_path):
    def unpatched(values):
        return kustomize(tmp_path, [helm(tmp_path, "NVIDIA_PLUGIN_CHART", values)])

    def mps_template(objects):
        return pod_templates(objects)[CHART_MPS]

    edits = [with_config(4), with_config(2), {"config": {"map": {"default": "version: v1\n"}}}]
    assert mps_template(unpatched(edits[0])) != mps_template(unpatched(edits[1]))
    first, *others = (patched_chart(tmp_path, values) for values in edits)
    for other in others:
        assert other != first
        assert mps_template(other) == mps_template(first)


@pytest.mark.stock
def test_the_patch_touches_the_mps_daemon_set_alone(tmp_path):
    values = with_config(4) | {"gfd": {"enabled": True}}
    patched = patched_chart(tmp_path, values)
    before = kustomize(tmp_path, [tmp_path / "chart.yaml"])
    assert [each["metadata"]["name"] for each in patched if each not in before] == [CHART_MPS]
    names = [each["name"] for each in pod_templates(patched)[CHART_MPS]["spec"]["containers"]]
    assert sorted(names) == ["mps-control-daemon-ctr", "mps-control-daemon-sidecar"]


@pytest.mark.stock
def test_the_operator_takes_the_image_into_its_policy(tmp_path):
    chart = helm(tmp_path, "NVIDIA_OPERATOR_CHART", DEPLOY / "operator/values.yaml")
    objects = filter(None, yaml.safe_load_all(chart.read_text()))
    (policy,) = (each["spec"] for each in objects if each["kind"] == "ClusterPolicy")
    assert "{repository}/{image}:{version}".format_map(policy["devicePlugin"]) == IMAGE
