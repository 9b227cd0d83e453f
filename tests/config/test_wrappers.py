"""Settings inside whatever installs them, and files that are none of the forms."""

import json
import re
import textwrap
from pathlib import Path

import pytest
import yaml

from mpsd.config import containers, documents
from mpsd.config.reader import read_config
from mpsd.config.tree import Notes, Text
from mpsd.errors import ConfigError
from tests.config.forms import FOUR, TWO, config_map, helm, operator, replicas
from tests.configs import block, entry, mps, read, refusal, settings

SHARING = FOUR.removeprefix("version: v1\n")
MPS = settings('device-sharing-strategy = "mps"', "mps.replicas = 4")
NO_GPUS = "[settings.kubernetes]\nmax-pods = 20\n# [settings.kubelet-device-plugins.nvidia]\n"


def as_data(key, body, margin=0):
    return textwrap.indent(f"{key}:\n{textwrap.indent(body, '  ')}", " " * margin)


def manifest(kind, spec, name="gpus"):
    return f"kind: {kind}\nmetadata: {{name: {name}}}\n" + as_data("spec", spec)


def argo(helm_part, name="gpus"):
    source = "chart: nvidia-device-plugin\n" + as_data("helm", helm_part)
    return manifest("Application", as_data("source", source), name)


def flux(values, more=""):
    return manifest(
        "HelmRelease", "chart: {spec: {chart: nvdp}}\n" + more + as_data("values", values)
    )


def policy(spec):
    return manifest("ClusterPolicy", spec + "\n", "cluster")


def node_class(name, user_data):
    return manifest("EC2NodeClass", block("userData", user_data), name)


def together(*texts):
    return "---\n".join(texts)


WRAPPERS = {
    "argo text": lambda values: argo(block("values", values)),
    "argo data": lambda values: argo(as_data("valuesObject", values)),
    "application set": lambda values: manifest(
        "ApplicationSet",
        "generators: [{clusters: {}}]\n"
        + as_data("template", argo(block("values", values), "'{{name}}'")),
    ),
    "k3s": lambda values: manifest("HelmChart", block("valuesContent", values)),
    "flux": flux,
    "flux values in a ConfigMap": lambda values: together(
        flux("runtimeClassName: nvidia\n", "valuesFrom: [{kind: ConfigMap, name: gpus}]\n"),
        config_map(**{"values.yaml": values}),
    ),
    "secret": lambda values: "kind: Secret\nstringData:\n" + block("values.yaml", values, 2),
    "helmfile": lambda values: yaml.dump(
        {"releases": [{"name": "gpus", "values": ["common.yaml", yaml.safe_load(values)]}]}
    ),
    "kustomize": lambda values: (
        "resources: [a.yaml]\nhelmCharts:\n- name: gpus\n" + as_data("valuesInline", values, 2)
    ),
    "kustomize patch": lambda values: (
        "patches:\n- target: {kind: HelmRelease}\n" + block("patch", flux(values), 2)
    ),
    "fleet": lambda values: "version: 0.20.0\nhelm:\n" + as_data("values", values, 2),
    "ansible": lambda values: (
        "- name: Install\n  kubernetes.core.helm:\n" + as_data("values", values, 4)
    ),
    "cloud-init": lambda values: node_class(
        "a", "#cloud-config\nwrite_files:\n- path: /a\n" + block("content", flux(values), 2)
    ),
    "list as JSON": lambda values: json.dumps(
        {"kind": "List", "items": [yaml.safe_load(argo(block("values", values)))]}
    ),
    "text in text in text": lambda values: block("a", block("b", block("c", values))),
    "with stale copies": lambda values: (
        argo(block("values", values)) + as_data("status", argo(block("values", helm(a=TWO))))
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    "values",
    [
        helm("b", a=TWO, b=FOUR) + "migStrategy: single\nmps: {root: /m}\n",
        operator("b", a=TWO, b=FOUR) + "  mps: {root: /m}\nmig: {strategy: single}\n",
    ],
    ids=["chart", "operator"],
)
def test_values_mean_the_same_in_any_wrapper(wrapper, values):
    text = WRAPPERS[wrapper](values)
    assert (replicas(text), replicas(text, "a")) == (4, 2)
    assert read(text).flags == {"migStrategy": "single", "mpsRoot": "/m"}


@pytest.mark.parametrize(
    "text",
    [
        "- name: Write it\n  copy:\n    dest: /etc/a.yaml\n" + block("content", FOUR, 4),
        "- k8s:\n" + block("definition", config_map(any=FOUR), 4),
        "- k8s:\n" + as_data("definition", config_map(any=FOUR), 4),
        "count: 3\n" + as_data("plugin_config", FOUR),
        yaml.dump({"configMapGenerator": [{"name": "gpus", "literals": [f"any={FOUR}"]}]}),
        manifest("Machine", block("bootstrap", MPS)),
        together("kind: Namespace\n", FOUR),
        "nfd: {enabled: true}\n" + as_data("plugin", helm(a=FOUR)),
        together(config_map(default="version: 3\n"), flux(helm(a=FOUR))),
        as_data("nvidia_device_plugin_config", FOUR),
        config_map(**{"nvidia-device-plugin": FOUR}),
        config_map(**{"values.yaml": SHARING}),
        together(node_class("default", NO_GPUS), node_class("gpu", MPS)),
        together(
            node_class("default", ""), node_class("b", "#!/bin/sh\ntrue\n"), node_class("gpu", MPS)
        ),
        together(node_class("default", NO_GPUS), config_map(any=FOUR)),
        together(config_map(default="version: 3\nresources: 5\n"), config_map(any=FOUR)),
        together(
            config_map(any=TWO).replace("gpus", "old"),
            config_map(any=FOUR),
            policy("devicePlugin: {config: {name: gpus}}"),
        ),
        together(manifest("Chart", "values: {config: {name: other}}\n"), config_map(any=FOUR)),
        argo(yaml.dump({"parameters": [{"name": "config.map.any", "value": FOUR}]})),
    ],
)
def test_the_only_settings_are_found(text):
    assert replicas(text) == 4


def test_a_message_has_the_line_of_the_file_through_nested_text():
    text = argo(block("values", helm(a=FOUR.replace("4", "0"))))
    line = text[: text.index("replicas")].count("\n") + 1
    assert refusal(read, text).startswith(f"f:{line}: ")


def test_configs_of_one_name_are_told_apart_by_their_object():
    text = together(*(argo(block("values", helm(a=c)), n) for n, c in (("x", TWO), ("z", FOUR))))
    assert "--config-name 'x/a'" in refusal(read, text)
    assert (replicas(text, "x/a"), replicas(text, "z/a")) == (2, 4)


@pytest.mark.parametrize(
    "release",
    [
        policy("mig: {strategy: single}\ndevicePlugin: {config: {name: gpus}, mps: {root: /m}}"),
        policy("mig: {strategy: single}\ndevicePlugin: {mps: {root: /m}}"),
        flux("config: {name: gpus}\nmigStrategy: single\nmps: {root: /m}\n"),
        argo(
            "values: 'migStrategy: mixed'\nparameters:\n- {name: migStrategy, value: single}\n"
            "- {name: mps.root, value: /m}\n- {name: config.name, value: gpus}\n"
        ),
        "- {op: add, path: /spec/mig/strategy, value: single}\n"
        "- {op: add, path: /spec/devicePlugin/config, value: {name: gpus}}\n"
        "- {op: add, path: /spec/devicePlugin/mps/root, value: /m}\n",
        "patches:\n-\n"
        + block(
            "patch",
            "- op: add\n  path: /spec/values/migStrategy\n  value: single\n"
            "- op: add\n  path: /spec/values/mps/root\n  value: /m\n",
            2,
        ),
        manifest("HelmChart", "set: {mig.strategy: single, devicePlugin.mps.root: /m}\n"),
    ],
)
def test_a_releases_settings_apply_to_the_config_map_beside_it(release):
    own = config_map(any=FOUR + "flags: {migStrategy: none}\n")
    for text in (together(release, own), together(own, release)):
        assert replicas(text) == 4
        assert read(text).flags == {"migStrategy": "single", "mpsRoot": "/m"}


def test_a_releases_settings_do_not_reach_what_it_does_not_install():
    other = argo(block("values", "migStrategy: mixed\n"), "other")
    assert read(together(other, flux(helm(a=FOUR)))).flags == {}
    assert read(together(other, node_class("gpu", MPS))).mig_strategy == "none"
    own = flux("config: {name: gpus}\n")
    assert read(together(other, own, config_map(a=FOUR))).flags == {}


@pytest.mark.parametrize(
    ("text", "strategy"),
    [
        (
            policy("mig: {strategy: mixed}\ndevicePlugin: {config: {name: '', default: ''}}"),
            "mixed",
        ),
        ("migStrategy: single\ngfd: {enabled: true}", "single"),
        ("config: {name: '', map: {}, default: ''}\nmigStrategy: null\nresources: {}", "none"),
        ("driver: {enabled: false}\nmigManager: {config: {default: all-disabled}}", "none"),
        (flux("runtimeClassName: nvidia\n"), "none"),
    ],
)
def test_values_that_share_nothing_are_no_mistake(text, strategy):
    config = read(text)
    assert (config.sharing, config.mig, config.warnings) == (None, None, ())
    assert config.mig_strategy == strategy


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("runtimeClassName: nvidia\n" + SHARING, "config.map"),
        (flux(SHARING), "config.map"),
        (as_data("config", FOUR), "config.map"),
        ("config:\n  data:\n" + block("a", FOUR, 4), "config.map"),
        ("runtimeClassName: nvidia\ntimeSlicing: {replicas: 4}", "config.map"),
        ("mps: {root: /m, resources: [{name: gpu, replicas: 4}]}", "config.map"),
        ("toolkit: {}\ndevicePlugin: {timeSlicing: {replicas: 4}}", "devicePlugin.config.data"),
        (flux(as_data("config", FOUR)), "config.map"),
        (argo(block("values", FOUR)), "config.map"),
        ("toolkit: {enabled: true}\n" + SHARING, "devicePlugin.config.data"),
        (as_data("devicePlugin", SHARING), "devicePlugin.config.data"),
        (as_data("devicePlugin", as_data("config", SHARING)), "devicePlugin.config.data"),
        (policy(as_data("devicePlugin", SHARING)), "devicePlugin.config.data"),
        ("migManager:\n  config:\n    data:\n" + block("a", FOUR, 6), "devicePlugin.config.data"),
    ],
)
def test_sharing_that_the_chart_ignores_is_ignored_with_a_warning(text, home):
    config = read(text)
    (warning,) = config.warnings
    assert re.search("the chart ignores (`sharing`|`mps`|`timeSlicing`|a config) here", warning)
    assert f"belongs in `{home}`" in warning
    assert config.sharing is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("config: {default: a}", "`default` needs `config.name` or `config.map`"),
        (
            FOUR + "runtimeClassName: nvidia",
            "if these are Helm values, the chart ignores `sharing`",
        ),
        (operator(a=FOUR) + "migStrategy: mixed", "the chart ignores it; set mig.strategy"),
        (helm(a=FOUR) + "mig: {strategy: mixed}", "the chart ignores it; set migStrategy"),
        (helm(a=FOUR) + "toolkit: {enabled: true}", "the GPU Operator's chart ignores it"),
        (helm(a=FOUR) + "  name: a", "will refuse config.name beside config.map"),
        (operator(a=FOUR) + "    create: false", "ignores `data` while this is false"),
        (
            policy("devicePlugin:\n  config:\n    data:\n" + block("a", FOUR, 6)),
            "a ClusterPolicy has no such field",
        ),
        (together(flux("config: {name: b}\n"), config_map(a=FOUR)), "no ConfigMap 'b'"),
        (flux("migStrategy: none\n", "valuesFrom: [{name: a}]\n"), "does not follow this"),
        (argo(block("values", helm(a=TWO) + helm(a=FOUR))), "sets it again"),
        (
            together(argo(block("values", "migStrategy: {{ a }}\n")), config_map(a=FOUR)),
            "passes over this text",
        ),
    ],
)
def test_warnings(text, said):
    assert said in "\n".join(read(text).warnings)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (together(node_class("a", MPS), node_class("b", MPS)), "--config-name: 'a', 'b'"),
        (argo(block("values", helm(a=FOUR) + "image: {{ a }}\n")), "unrendered template"),
        (argo("valuesObject: ${values}\n"), "unrendered template"),
        ("kind: Secret\ndata: {values.yaml: e30K}", "`base64 -d`"),
        (argo("valueFiles: [a.yaml]\n"), "the settings may be in these values"),
        ("releases: [{chart: nvdp/x, values: [a.yaml]}]", "the settings may be in these values"),
        (
            together(*(policy(f"mig: {{strategy: {s}}}") for s in ("none", "mixed"))),
            "sets another value",
        ),
        ("sharing:\nmps:\nresources:\n- name: gpu", "`mps` and `resources` belong under `sharing`"),
        ("version: v1\nresources: [{name: gpu, replicas: 2}]", "as sharing.mps.resources"),
    ],
)
def test_refusals(text, said):
    assert said in refusal(read, text)


@pytest.mark.parametrize(
    "text",
    [
        "NodeName=a Name=mps Count=400 File=/dev/nvidia0\n",
        "[Service]\nExecStart=/usr/bin/nvidia-cuda-mps-control -f\n",
        f'# GPUs\nresource "helm_release" "a" {{\n  values = [<<-END\n{helm(a=FOUR)}END\n]\n}}\n',
        f'region = "a"\nuser_data = <<-END\n{MPS}END\n',
        "#!/bin/sh\nexport CUDA_VISIBLE_DEVICES=0\nnvidia-cuda-mps-control -d\n",
        f"#!/bin/sh\nkubectl apply -f - <<END\n{config_map(a=FOUR)}END\n",
        node_class("a", "MIME-Version: 1.0\n\n--A\ntrue\n"),
        node_class("a", "#cloud-config\nruncmd: [nvidia-smi]\n"),
        "FROM ubuntu\nRUN true\n",
        "/* The GPUs,\n   all shared */\nlocals {\n  replicas = 4\n}\n",
        "{ config, pkgs, ... }:\n{\n  hardware.nvidia.open = true;\n}\n",
        "version: '3.8'\nservices:\n  mps: {image: cuda, ipc: host}\n",
        "name: a\nservices:\n  mps: {image: cuda}\n",
        "resources: [a.yaml]\n",
        "- hosts: all\n  tasks: [{shell: nvidia-smi}]\n",
        '{"default-runtime": "nvidia"}',
        "version = 2\n[plugins]\n",
        "kind: Pod\n",
    ],
)
def test_a_file_of_another_kind_is_told_so(text):
    message = refusal(read, text)
    assert "none of the forms that mpsd reads: the device plugin's config, " in message
    assert "quotes" not in message
    assert "indentation" not in message


JSON = json.dumps(yaml.safe_load(FOUR), indent=2)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("// GPUs\n" + JSON, 1),
        ("// note: GPUs\n\n\n" + JSON, 1),
        ('// GPUs\n{"version":"v1"}', 1),
        ("/* GPUs */\n" + JSON, 1),
        ("/*\n * The GPUs, shared\n */\n" + JSON, 1),
        ("/* The GPUs,\n   all shared */\n" + JSON, 1),
        (JSON.replace("{", "{ // GPUs\n\n", 1), 1),
        (JSON.replace('"v1",', '"v1", // the only one\n\n'), 2),
        ("// GPUs\n\n\n" + FOUR, 1),
    ],
)
def test_a_comment_of_another_language_is_named(text, line):
    assert refusal(read, text).startswith(f"f:{line}: a comment starts with #, not /")


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("gfd: {enabled: true}\n" + block("config", FOUR), "config.map"),
        ("toolkit: {}\ndevicePlugin:\n" + block("config", FOUR, 2), "devicePlugin.config.data"),
    ],
)
def test_a_config_in_place_of_the_charts_section_is_told_its_home(text, home):
    assert f"it belongs in `{home}`" in refusal(read, text)


def test_quotes_on_a_key_that_the_plugin_never_reads_do_no_harm():
    config = read(FOUR.replace("  mps:\n", '  mps:\n    daemonPerGpu: "true"\n'))
    assert config.mps.daemon_per_gpu
    assert config.warnings == config.plugin_refusals == ()


def test_slashes_in_text_are_no_comment():
    assert "comment" not in refusal(read, '{"a": "b // c",\n"d": https://e\n\n\n"f" "g": 1}')


def test_nested_text_shares_the_bounds():
    text = helm(a=FOUR)
    for _ in range(70):
        text = block("a", text)
    assert "more than 64 deep" in refusal(read, text)
    wide = "config: [" + "1," * 30_000 + "]\n"
    assert "more than 50000 values" in refusal(read, block("a", wide) + block("b", wide))


def test_a_long_line_that_opens_like_a_template_is_passed_over_once():
    text = 'chart: nvdp\nvalues: "{{' + " " * 900_000 + '\\nb"'
    assert "none of the forms" in refusal(read, text)


def test_a_parameter_beats_the_default_silently_only_in_its_own_release():
    values = {"config": {"default": "a", "map": {"a": TWO, "b": FOUR}}}
    parameters = "parameters: [{name: config.default, value: b}]\n"
    config = read(argo(f"{parameters}valuesObject: {json.dumps(values)}\n"))
    assert (config.entries[0].replicas, config.warnings) == (4, ())
    apart = argo(parameters, "one"), argo(f"valuesObject: {json.dumps(values)}\n", "another")
    assert "mpsd takes the default" in read(together(*apart)).warnings[0]


def test_a_parameter_beats_the_config_map_or_the_config_that_the_values_name():
    def application(config, name, value):
        values = json.dumps({"config": config, "migStrategy": "mixed"})
        return argo(
            f"parameters: {json.dumps([{'name': name, 'value': value}])}\nvaluesObject: {values}\n"
        )

    maps = config_map(default=TWO), config_map(default=FOUR).replace("gpus", "new")
    for text in (
        together(application({"name": "gpus"}, "config.name", "new"), *maps),
        application({"map": {"default": TWO, "b": TWO}}, "config.map.default", FOUR),
    ):
        assert (replicas(text), read(text).mig_strategy) == (4, "mixed")


@pytest.mark.parametrize("name", ["gpus", "other"])
def test_a_patch_of_the_name_keeps_the_policys_flags(name):
    own = policy(f"mig: {{strategy: mixed}}\ndevicePlugin: {{config: {{name: {name}}}}}")
    patch = "- {op: replace, path: /spec/devicePlugin/config, value: {name: gpus}}\n"
    assert read(together(own, patch, config_map(any=FOUR))).mig_strategy == "mixed"


def test_a_patch_beside_two_releases_beats_neither():
    one, two = (
        argo(f"valuesObject: {{migStrategy: {strategy}, config: {{name: {name}}}}}\n", name)
        for name, strategy in (("gpus", "mixed"), ("more", "single"))
    )
    patch = "- {op: add, path: /spec/values/config/name, value: third}\n"
    assert read(together(one, two, patch, config_map(any=FOUR))).mig_strategy == "mixed"


def test_a_parameters_flag_reaches_a_config_of_the_values_beside_one_of_its_own():
    given = [{"name": "config.map.a", "value": TWO}, {"name": "migStrategy", "value": "single"}]
    values = {"migStrategy": "mixed", "config": {"map": {"b": FOUR}}}
    text = argo(f"parameters: {json.dumps(given)}\nvaluesObject: {json.dumps(values)}\n")
    assert read(text, "b").mig_strategy == "single"


@pytest.mark.parametrize("config", [{"map": {"any": FOUR}}, {"name": "gpus"}])
@pytest.mark.parametrize(
    "other", ["valuesObject: {migStrategy: none}", "parameters: [{name: migStrategy, value: none}]"]
)
def test_values_that_may_be_either_of_two_releases_must_agree_with_them(config, other):
    apps = [argo(f"{other}\n", name) for name in ("one", "two")]
    apart = [config_map(any=FOUR)] if "name" in config else []

    def file(**flags):
        return together(yaml.safe_dump({"config": config, **flags}), *apps, *apart)

    assert read(file()).mig_strategy == "none"
    assert "cannot tell which counts" in refusal(read, file(migStrategy="mixed"))


def test_a_release_of_another_config_map_lends_none_of_its_layers():
    theirs = "valuesObject: {config: {name: other}}\nparameters: [{name: mps.root, value: /y}]\n"
    apps = argo("valuesObject: {migStrategy: single}\n", "one"), argo(theirs, "two")
    config = read(together("config: {name: gpus}\n", *apps, config_map(any=FOUR)))
    assert config.flags == {"migStrategy": "single"}


def test_one_releases_parameter_does_not_beat_the_flag_of_another():
    one = argo("parameters: [{name: migStrategy, value: none}]\n", "one")
    two = argo("valuesObject: {migStrategy: mixed}\n", "two")
    assert "cannot tell which counts" in refusal(read, together(one, two, config_map(any=FOUR)))


@pytest.mark.parametrize(("values", "parameter"), [({"name": "gpus"}, ""), ({}, "gpus")])
def test_a_name_beside_a_map_is_warned_of_as_the_parameters_leave_it(values, parameter):
    given = json.dumps([{"name": "config.name", "value": parameter}])
    values = json.dumps({"config": {"map": {"any": FOUR}, **values}})
    warnings = read(argo(f"parameters: {given}\nvaluesObject: {values}\n")).warnings
    assert ["refuse config.name beside" in each for each in warnings] == [True] * bool(parameter)


def test_values_that_hold_their_config_take_the_flags_of_a_release_beside_them():
    apps = argo("values: 'migStrategy: mixed'\n", "one"), argo("values: 'gfd: {}'\n", "two")
    assert read(together(helm(any=FOUR), *apps)).mig_strategy == "mixed"


def test_all_disabled_is_found_outside_the_config_map_that_is_named():
    def kept(owner, layout):
        text = f"version: v1\nmig-configs:\n  {layout}\n"
        return config_map(**{"config.yaml": text}).replace("gpus", owner)

    named = kept("own", "x: [{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 7}}]")
    stock = kept("stock", "all-disabled: [{devices: all, mig-enabled: false}]")
    values = "migManager: {config: {name: own, default: all-disabled}}\n"
    assert not read(together(values, named, stock)).mig.rules[0].enabled


def test_an_empty_parameter_clears_a_value():
    values = json.dumps({"config": {"default": "big", "map": {"default": TWO, "big": FOUR}}})
    parameters = "parameters: [{name: config.default, value: ''}]"
    assert replicas(argo(f"{parameters}\nvaluesObject: {values}\n")) == 2


@pytest.mark.parametrize("config", [{"map": {"any": FOUR}}, {"name": "gpus"}])
def test_a_parameter_reaches_a_config_wherever_the_values_keep_it(config):
    parameters = argo("parameters: [{name: migStrategy, value: mixed}]\n", "app")
    apart = [config_map(any=FOUR)] if "name" in config else []
    text = together(yaml.safe_dump({"config": config}), parameters, *apart)
    assert read(text).mig_strategy == "mixed"


@pytest.mark.parametrize("part", ["devicePlugin", "migManager"])
def test_configs_and_layouts_go_by_the_same_source(part):
    def body(number):
        layout = f"[{{devices: all, mig-enabled: true, mig-devices: {{1g.5gb: {number}}}}}]"
        layouts = f"version: v1\nmig-configs:\n  a: {layout}\n"
        return layouts if part == "migManager" else mps(entry(number))

    def kept(name, number):
        return config_map(**{"config.yaml": body(number)}).replace("gpus", name)

    def release(config, key="other", value=""):
        parameters = json.dumps([{"name": f"{part}.config.{key}", "value": value}])
        values = json.dumps({part: {"config": config}})
        text = argo(f"parameters: {parameters}\nvaluesObject: {values}\n")
        return text.replace("nvidia-device-plugin", "gpu-operator")

    def taken(*documents):
        config = read(together(*documents))
        number = config.mig.rules[0].slices[0][1] if config.mig else config.entries[0].replicas
        return number, config.warnings

    inline = release({"data": {"config.yaml": body(2)}}, r"data.config\.yaml", body(7))
    renamed = release({"name": "old"}, "name", "new")
    assert taken(inline) == taken(renamed, kept("old", 2), kept("new", 7)) == (7, ())
    assert "no ConfigMap 'new'" in taken(renamed, kept("old", 2))[1][0]


@pytest.mark.parametrize("part", ["devicePlugin", "migManager"])
def test_only_the_flag_reaches_past_the_config_map_that_is_named(part):
    def kept(owner, name):
        layouts = f"version: v1\nmig-configs: {{{name}: [{{devices: all, mig-enabled: false}}]}}\n"
        return config_map(**{name: layouts if part == "migManager" else TWO}).replace("gpus", owner)

    values = f"{part}: {{config: {{name: live, default: b}}}}\n"
    data = together(values, kept("live", "a"), kept("old", "b")).encode()
    with pytest.raises(ConfigError, match="no config is called 'b'"):
        read_config(data, "f")
    (warning,) = read_config(data, "f", name="b").warnings
    assert "no ConfigMap 'live' in this file has 'b', so mpsd reads 'old'" in warning


@pytest.mark.parametrize("part", ["devicePlugin", "migManager"])
def test_a_name_beats_rival_defaults_and_a_default_may_be_a_number(part):
    def taken(*defaults, name=None):
        layouts = {
            key: [{"devices": "all", "mig-enabled": True, "mig-devices": {"1g.5gb": int(key)}}]
            for key in "27"
        }
        bodies = {"x": json.dumps({"version": "v1", "mig-configs": layouts})}
        bodies = bodies if part == "migManager" else {key: mps(entry(int(key))) for key in "27"}
        values = (f"{part}: {{config: {{name: gpus, default: {each}}}}}\n" for each in defaults)
        config = read_config(together(*values, config_map(**bodies)).encode(), "f", name=name)
        return config.mig.rules[0].slices[0][1] if config.mig else config.entries[0].replicas

    assert taken(7) == taken(2, 7, name="7") == 7


def test_the_parts_can_be_used_alone():
    (document,) = documents.parse(Text(helm(a=TWO) + "migStrategy: mixed"), Notes("f", None))
    held = containers.choose(containers.find(document), None)
    assert (held.name, containers.chart_flags(held.chart)) == ("a", {"migStrategy": "mixed"})


def test_a_config_under_a_made_up_kind_is_still_the_plugins_own():
    config = read("kind: Config\nflags: {migStrategy: single}\n" + FOUR)
    assert (config.wants_mps, config.plugin_form, config.mig_strategy) == (True, True, "single")


def test_the_values_of_mpsds_own_chart_are_not_advised_away():
    values = (Path(__file__).parents[2] / "deploy/samples/values.yaml").read_text()
    (warning,) = read(values).warnings
    assert "for mpsd's own, leave it, and plan what `helm template` prints" in warning


def test_a_section_counts_in_any_letter_case_wherever_it_stands():
    literal = "config.yaml=" + mps().replace("sharing", "Sharing")
    assert read(
        json.dumps({"configMapGenerator": [{"name": "c", "literals": [literal]}]})
    ).wants_mps


@pytest.mark.parametrize(
    "other",
    [
        "Title: x\nSharing:\n  Enabled: true\n",
        "Version: v1\nFlags: {dark: true}\n",
        "Version: v1\nResources: {a: 1}\n",
        "Scheduler: {TimeSlicing: true}\n",
    ],
)
def test_another_programs_capitalised_keys_do_not_compete(other):
    items = [{"kind": "ConfigMap", "data": data} for data in ({"default": other}, {"ours": mps()})]
    assert read(json.dumps({"kind": "List", "items": items})).wants_mps


@pytest.mark.parametrize("text", ["{image: x, Flags: [a]}", "{config: {Data: {x: 1}}}"])
def test_another_programs_capitalised_keys_do_not_turn_mps_off(text):
    assert "f:1" in refusal(read, text)


@pytest.mark.parametrize(
    "text",
    [
        "config: {map: {sharing: {mps: {resources: []}}}}",
        "kind: ConfigMap\ndata: {sharing: {mps: {resources: []}}}",
        block("a", "sharing:\n  mps: {resources: [") + "---\nconfig: {map: {}}",
        config_map(a=mps()) + "sharing: {mps: {}}",
        helm(a=mps()) + "flags: {a: b}",
    ],
)
def test_a_misplaced_section_is_met_alike_in_any_letter_case(text):
    def outcome(text):
        try:
            config = read(text)
        except ConfigError:
            return "refused"
        return config.wants_mps, len(config.warnings)

    capitals = re.sub(r"(sharing|mps|flags)(?=: \{)", lambda key: key[0].upper(), text)
    assert outcome(capitals) == outcome(text) != (False, 0)


def test_capitalised_flags_mark_a_config_only_if_they_are_the_plugins():
    other = {"kind": "App", "spec": {"version": "v1", "Flags": {"dark": True}}}
    assert read(f"{config_map(ours=mps())}---\n{json.dumps(other)}").wants_mps
    other["spec"]["Flags"] = {"migStrategy": "mixed"}
    assert read(json.dumps(other)).mig_strategy == "mixed"


def test_a_list_is_no_default():
    values = "devicePlugin: {config: {name: gpus, default: [a]}}\n"
    with pytest.raises(ConfigError, match=r"default: expected a name .*, found a list"):
        read_config(together(values, config_map(a=TWO)).encode(), "f")
