"""ConfigMaps, and the values of the plugin's Helm chart and of the GPU Operator."""

import json
import textwrap

import pytest
import yaml

from tests.config.forms import FOUR, TWO, config_map, helm, operator, replicas
from tests.configs import block, entry, read, refusal, settings, sliced

ROOT_CA = {"kind": "ConfigMap", "data": {"ca.crt": "-----BEGIN CERTIFICATE-----\nMIIC\n"}}


@pytest.mark.parametrize(
    "text",
    [
        config_map(any=FOUR),
        config_map(any=settings('device-sharing-strategy = "mps"', "mps.replicas = 4")),
        json.dumps(yaml.safe_load(config_map(any=FOUR))),
        json.dumps({"kind": "List", "items": [yaml.safe_load(config_map(any=FOUR))]}),
        yaml.dump({"kind": "List", "items": [ROOT_CA, yaml.safe_load(config_map(any=FOUR))]}),
        "---\n# empty\n---\nkind: Namespace\n---\n" + config_map(any=FOUR),
        "data:\n" + block("any", FOUR, 2),
        block("any", FOUR),
        helm(only=FOUR),
        "nvidia-device-plugin:\n" + textwrap.indent(helm(only=FOUR), "  "),
        operator(only=FOUR),
    ],
)
def test_the_only_config_needs_no_name(text):
    assert replicas(text) == 4


@pytest.mark.parametrize("values", [helm, operator])
def test_the_name_beats_the_stated_default_which_beats_the_one_called_default(values):
    bodies = {"default": TWO, "stated": sliced(entry(3)), "asked": FOUR}
    assert replicas(values("stated", **bodies), "asked") == 4
    assert replicas(values("stated", **bodies)) == 3
    assert replicas(values(**bodies)) == 2


def test_a_config_that_is_not_chosen_is_not_read():
    text = operator(default=TWO, later=FOUR.replace("4", "{{ COUNT }}"))
    assert replicas(text) == 2
    message = refusal(read, text, "later")
    assert message.startswith("f:19: ")
    assert "replicas: {{ COUNT }}" in message
    assert "unrendered template" in message


def test_messages_have_the_line_of_the_file():
    assert read(config_map(any=FOUR + "extra: 1")).warnings[0].startswith("f:11: extra: ")


def test_the_charts_own_values_beat_the_config_as_they_do_in_the_pod():
    text = helm(a=FOUR + "flags: {migStrategy: none}\n") + "migStrategy: single\nmps: {root: /m}"
    assert (read(text).mig_strategy, read(text).mps_root) == ("single", "/m")


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        (config_map(a=TWO, b=TWO, c=TWO), None, "pick one with --config-name: 'a', 'b', 'c'"),
        (config_map(small=TWO, large=FOUR), "smal", "did you mean 'small'?"),
        (helm("gone", a=TWO), None, "f:3: config.default: no config is called 'gone'"),
        (helm(json.dumps(TWO), a=TWO), None, "config.default: holds a config where a name belongs"),
        (operator(), None, "the configs are in the ConfigMap 'gpus'"),
        (config_map(a=TWO) + "---\n" + config_map(a=FOUR), "a", "has a config of this name"),
        (config_map(a=TWO) + "---\n" + config_map(a=FOUR), None, "pass only the object"),
        (config_map(a=TWO) + "---\n" + config_map(b=""), None, "--config-name: 'a', 'b'"),
        (config_map() + textwrap.indent(TWO, "  "), None, "indent the config under `default: |-`"),
        ("apiVersion: apps/v1\nkind: DaemonSet", None, "holds no sharing settings"),
    ],
)
def test_refusals(text, name, said):
    assert said in refusal(read, text, name)


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        (config_map(), None, "holds no config"),
        (config_map(a=TWO).replace("|-", ""), None, "end the line with `|-`"),
        (config_map(a=TWO) + "sharing: {}", None, "has no effect outside a config"),
        (helm("b", a=TWO).replace("default", "defualt"), None, "did you mean 'default'?"),
        (operator("b", a=TWO).replace("default: b", "Default: b"), None, "did you mean 'default'?"),
        (TWO, "a", "--config-name has no effect"),
    ],
)
def test_warnings(text, name, said):
    (warning,) = read(text, name).warnings
    assert said in warning
