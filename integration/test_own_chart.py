"""mpsd's own Helm chart renders, says what mpsd understands, and keeps its promises."""

import json
import re
from functools import partial

import pytest
import yaml

from integration.manifests import (
    DEPLOY,
    OWN_CHART,
    OWN_IMAGE,
    containers,
    named,
    own_chart,
    parse,
    pod_templates,
    sees_pod_names,
)
from integration.rig import sharing
from mpsd.agent import stop
from mpsd.cli.main import command_parser, main
from mpsd.config.reader import read_config
from mpsd.errors import ConfigError
from mpsd.kubelet.grant import Strategy
from mpsd.kubelet.units import AllocationPolicy

SAMPLE = f"--values={DEPLOY / 'samples/values.yaml'}"
EVERY_OPTION = {
    "root": "/run/my mps",
    "configs": {"a100": sharing(7), "42": {}},
    "podLabels": {"team": "on", "app.kubernetes.io/component": "theirs"},
    "supervisor": {"extraArgs": ["--drain-timeout=1h"]},
    "plugin": {"deviceListStrategy": "cdi-cri", "allocationPolicy": "pack", "only": ["a", "b"]},
    "metrics": {"enabled": True, "address": "[::]", "podMonitor": True, "labels": {"release": "p"}},
    "nodeLabels": {"enabled": True},
}


@pytest.fixture(scope="module")
def plain():
    return own_chart()


@pytest.fixture(scope="module")
def full():
    rules = f"--set-file=metrics.rules={DEPLOY / 'alerts.yaml'}"
    return own_chart(SAMPLE, f"--values={OWN_CHART / 'gpu-operator.yaml'}", rules, **EVERY_OPTION)


@pytest.fixture(params=["plain", "full"])
def objects(request):
    return request.getfixturevalue(request.param)


def of_kind(objects, kind):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def arguments(container):
    return parse(container["command"] + (container.get("args") or []), container)[0]


def main_container(objects, name):
    (container,) = pod_templates(objects)[f"mpsd-{name}"]["spec"]["containers"]
    return container


def test_every_command_parses_and_every_variable_exists(objects):
    for container in containers(objects):
        arguments(container)
        probe = container.get("readinessProbe", {}).get("exec", {}).get("command")
        commands = filter(None, [container["command"], probe])
        known = set().union(*(parse(command, container)[1] for command in commands))
        given = {each["name"] for each in container.get("env", [])}
        assert {name for name in given if name.startswith("MPSD_")} <= known
        assert container["image"] == OWN_IMAGE


def test_each_pod_has_the_root_at_the_host_s_path_and_writes_nowhere_else(objects):
    for template in pod_templates(objects).values():
        pod = template["spec"]
        root = named(pod["volumes"], "root")["hostPath"]["path"]
        for container in pod.get("initContainers", []) + pod["containers"]:
            assert named(container["volumeMounts"], "root")["mountPath"] == root
            assert str(arguments(container).root) == root
            assert container["securityContext"]["readOnlyRootFilesystem"]


def test_the_plugin_has_no_privilege_and_no_pod_has_a_token(objects):
    security = main_container(objects, "plugin")["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"]} and "privileged" not in security
    host_pid = {name for name, t in pod_templates(objects).items() if t["spec"].get("hostPID")}
    assert pod_templates(objects).keys() - host_pid == {"mpsd-plugin"}
    assert of_kind(objects, "ServiceAccount")["automountServiceAccountToken"] is False


def bounds(part, key):
    schema = json.loads((OWN_CHART / "values.schema.json").read_text())
    return schema["properties"][part]["properties"][key]


def test_the_longest_timeout_is_rendered_as_a_duration():
    most = bounds("holder", "stopTimeoutSeconds")["maximum"]
    objects = own_chart(holder={"stopTimeoutSeconds": most})
    assert arguments(main_container(objects, "holder")).stop_timeout == most


def test_the_probe_says_its_reason_before_the_kubelet_can_end_it(plain):
    container = main_container(plain, "supervisor")
    wait = parse(container["readinessProbe"]["exec"]["command"], container)[0]
    assert wait.timeout < bounds("probes", "timeoutSeconds")["minimum"]


def left_blank(values):
    """Each key whose default is an empty mapping or list, with nothing after its colon."""
    return {
        key: left_blank(value) if value else None
        for key, value in values.items()
        if isinstance(value, dict) or value == []
    }


@pytest.mark.parametrize("more", [(), ("--set=dra.enabled=true,metrics.enabled=true",)])
def test_a_key_whose_last_entry_is_commented_out_is_empty(more):
    blank = left_blank(yaml.safe_load((OWN_CHART / "values.yaml").read_text()))
    left, default = (yaml.safe_dump(own_chart(*more, **values)) for values in (blank, {}))
    assert left.replace(": null", ": []") == default.replace(": null", ": []")


def each_blank(values, depth=2):
    for key, value in values.items():
        yield key, {key: None}
        if isinstance(value, dict) and depth > 1:
            yield from ((last, {key: rest}) for last, rest in each_blank(value, depth - 1))


def test_any_other_blank_key_is_harmless_or_named(tmp_path):
    on = {part: {"enabled": True} for part in ("dra", "metrics", "nodeLabels")}
    (every_part := tmp_path / "on.json").write_text(json.dumps(on))
    for key, blank in each_blank(yaml.safe_load((OWN_CHART / "values.yaml").read_text())):
        try:
            objects = own_chart(f"--values={every_part}", **blank)
        except ValueError as error:
            said = str(error)
        else:
            said = json.dumps(objects)
            assert "<nil>" not in said, blank
            assert all(map(arguments, containers(objects)))
            continue
        assert re.search(f"missing property '{key}'|{key} is required", said), blank


def test_nothing_routine_ends_the_daemons(objects):
    (holder,) = (each for each in objects if each["metadata"]["name"] == "mpsd-holder")
    assert holder["spec"]["updateStrategy"] == {"type": "OnDelete"}
    container = main_container(objects, "holder")
    grace_s = holder["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
    assert grace_s > arguments(container).stop_timeout + stop._EXIT_MARGIN_S
    assert "livenessProbe" not in container and "limits" not in container["resources"]
    run = arguments(main_container(objects, "supervisor"))
    assert (run.standalone, run.holder, run.on_term, run.when_idle) == (
        True,
        True,
        "detach",
        "wait",
    )


def test_the_supervisor_can_name_pods(plain):
    pod = pod_templates(plain)["mpsd-supervisor"]["spec"]
    assert sees_pod_names(pod, main_container(plain, "supervisor"))


def test_xids_are_watched_on_request_alone(plain):
    asked = own_chart(supervisor={"watchXids": True})
    watched = [arguments(main_container(each, "supervisor")).watch_xids for each in (plain, asked)]
    assert watched == [False, True]


def test_a_config_edit_replaces_no_pod(plain):
    edited = own_chart(SAMPLE)
    assert edited != plain
    assert pod_templates(edited) == pod_templates(plain)


def test_each_value_of_the_label_selects_one_supervisor_with_its_config(full):
    def configs_on(value):
        found = []
        for name, template in pod_templates(full).items():
            affinity = template["spec"].get("affinity", {}).get("nodeAffinity", {})
            for term in (term for each in affinity.values() for term in each["nodeSelectorTerms"]):
                (match,) = term["matchExpressions"]
                if value in match.get("values", [None]):
                    file = arguments(main_container(full, name.removeprefix("mpsd-"))).config_file
                    found.append(of_kind(full, "ConfigMap")["data"][file.name])
        return found

    assert configs_on("a100") == [sharing(7)]
    assert [read_config(text.encode(), "42").wants_mps for text in configs_on("42")] == [False]
    assert ["tiers" in text for text in configs_on(None) + configs_on("default")] == [True, True]
    assert configs_on("typo") == []


def test_no_selector_matches_another_daemon_set_s_pods(full):
    templates = pod_templates(full)
    for each in (each for each in full if each["kind"] == "DaemonSet"):
        wanted = each["spec"]["selector"]["matchLabels"].items()
        matched = [
            name for name, t in templates.items() if wanted <= t["metadata"]["labels"].items()
        ]
        assert matched == [each["metadata"]["name"]]


def test_monitoring_finds_the_metrics_and_has_the_alerts(full):
    monitor, container = of_kind(full, "PodMonitor"), main_container(full, "supervisor")
    labels = pod_templates(full)["mpsd-supervisor"]["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
    port = named(container["ports"], monitor["spec"]["podMetricsEndpoints"][0]["port"])
    assert arguments(container).metrics_listen == ("::", port["containerPort"])
    rules = of_kind(full, "PrometheusRule")
    assert rules["spec"] == yaml.safe_load((DEPLOY / "alerts.yaml").read_text())
    assert rules["metadata"]["labels"]["release"] == "p"


def test_the_dashboard_reaches_grafanas_sidecar_unchanged():
    file = DEPLOY / "dashboard.json"
    objects = own_chart(f"--set-file=metrics.dashboard={file}")
    (found,) = (each for each in objects if "grafana_dashboard" in each["metadata"]["labels"])
    assert found["data"] == {"mpsd.json": file.read_text()}


def test_the_sample_pods_ask_for_what_the_sample_offers_as_one_user(full, tmp_path, capsys):
    (tmp_path / "config").write_text(of_kind(full, "ConfigMap")["data"]["default.yaml"])
    flags = ["--standalone", "--json", "--simulate=4xa100.40gb", f"--config-file={tmp_path}/config"]
    assert main(["plan", *flags]) == 0
    offered = {offer["resource"] for offer in json.loads(capsys.readouterr().out)["offers"]}
    pods = [pod["spec"] for pod in yaml.safe_load_all((DEPLOY / "samples/pods.yaml").read_text())]
    assert {name for pod in pods for name in pod["containers"][0]["resources"]["limits"]} == offered
    assert len({pod["securityContext"]["runAsUser"] for pod in pods}) == 1


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"confg": {}}, "confg"),
        ({"root": "run/mps"}, "root"),
        ({"shmSize": "150%"}, "shmSize"),
        ({"configs": {"A_100": {}}}, "A_100"),
        ({"configs": {"default": {}}}, "default"),
        ({"plugin": {"deviceListStrategy": "cdi"}}, "cdi-cri"),
        ({"holder": {"resources": {"limits": {"memory": "1Gi"}}}}, "limits"),
        ({"metrics": {"podMonitor": True}}, "set metrics.enabled=true"),
        ({"metrics": {"enabled": True, "rules": "yes"}}, "--set-file"),
    ],
)
def test_a_bad_value_is_named(values, words):
    with pytest.raises(ValueError, match=words):
        own_chart(**values)


def test_the_schema_offers_exactly_the_plugin_s_strategies_and_policies():
    schema = json.loads((OWN_CHART / "values.schema.json").read_text())
    plugin = schema["properties"]["plugin"]["properties"]
    assert set(plugin["deviceListStrategy"]["enum"]) == set(Strategy)
    assert set(plugin["allocationPolicy"]["enum"]) == set(AllocationPolicy)


def test_one_value_turns_dra_on_and_takes_its_devices_from_the_plugin(plain):
    with_dra = own_chart(dra={"enabled": True}, kubeletRoot="/data/kubelet/")
    leaves = [arguments(main_container(each, "plugin")).leave_to_dra for each in (plain, with_dra)]
    assert leaves == [False, True]
    assert of_kind(with_dra, "DeviceClass")["metadata"]["name"] == "mpsd.local"
    driver = main_container(with_dra, "dra")
    assert driver["securityContext"] == main_container(plain, "plugin")["securityContext"]
    mounted = named(driver["volumeMounts"], "socket")["mountPath"]
    assert mounted == "/data/kubelet/plugins/mpsd.local"
    assert "--kubelet-root=/data/kubelet" in driver["args"]
    with pytest.raises(ValueError, match=r"needs plugin\.only"):
        own_chart(dra={"enabled": True, "only": ["gpu"]})


@pytest.mark.parametrize(
    "size",
    [
        "50%",
        "100%",
        "101%",
        "0%",
        "16Gi",
        "16GB",
        "16g",
        "1073741824",
        "1T",
        "10000T",
        "010M",
        "1.5G",
        "16Pi",
    ],
)
def test_the_schema_takes_the_shm_sizes_that_mount_shm_does(size):
    schema = json.loads((OWN_CHART / "values.schema.json").read_text())
    parse_size = partial(command_parser("mount-shm").parse_args, [f"--size={size}"])
    if re.search(schema["properties"]["shmSize"]["pattern"], size):
        parse_size()
    else:
        with pytest.raises(ConfigError, match="not a size"):
            parse_size()


def test_the_schema_has_the_log_formats_of_the_flag():
    schema = json.loads((OWN_CHART / "values.schema.json").read_text())
    (flag,) = (each for each in command_parser("run")._actions if each.dest == "log_format")
    assert schema["properties"]["logFormat"]["enum"] == list(flag.choices)
