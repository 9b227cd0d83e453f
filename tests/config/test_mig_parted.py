"""mig-parted's config: alone, in its ConfigMap, in the Operator's values, and beside sharing."""

import json
import re

import pytest
import yaml

from tests.config.forms import config_map, helm, named
from tests.configs import block, entry, mps, read, refusal

LAYOUTS = """\
version: v1
mig-configs:
  whole:
  - {devices: all, mig-enabled: false}
  split:
  - devices: [0, 2]
    device-filter: ["0x20B010DE", "0x20f110de"]
    mig-enabled: true
    mig-devices: {4g.20gb: 1, 2g.10gb: 0, 1g.5gb+me: 1}
  - {devices: all, device-filter: "0x233010DE", mig-enabled: true, mig-devices: {}}
"""
WHOLE = [(False, (), None, ())]
SPLIT = [
    (True, (("4g.20gb", 1), ("1g.5gb+me", 1)), (0, 2), (0x20B010DE, 0x20F110DE)),
    (True, (), None, (0x233010DE,)),
]


def one(rule):
    return f"version: v1\nmig-configs:\n  only:\n  - {{{rule}}}\n"


def manager(stated='""', body=LAYOUTS, key="config.yaml"):
    return f"migManager:\n  config:\n    default: {stated}\n    data:\n" + block(key, body, 6)


def sharing(**bodies):
    return "devicePlugin:\n  config:\n    data:\n" + named(bodies, 6)


def rules(config):
    return [rule[1:] for rule in config.mig.rules]


@pytest.mark.parametrize(
    "text",
    [
        LAYOUTS,
        json.dumps(yaml.safe_load(LAYOUTS)),
        config_map(**{"config.yaml": LAYOUTS}),
        config_map(**{"config.yaml": LAYOUTS, "clients.yaml": "version: v1\nservices: []\n"}),
        manager(),
        manager("all-disabled"),
        "kind: HelmChart\nspec:\n" + block("valuesContent", manager(), 2),
        "- copy:\n    dest: /etc/nvidia-mig-manager/config.yaml\n" + block("content", LAYOUTS, 4),
    ],
)
def test_a_layout_is_picked_by_name(text):
    config = read(text, "split")
    assert (rules(config), config.warnings, config.plugin_form) == (SPLIT, (), False)
    assert rules(read(text, "whole")) == WHOLE
    assert "pick one with --config-name: 'whole', 'split'" in refusal(read, text)
    assert "did you mean 'split'?" in refusal(read, text, "spilt")


def test_the_only_layout_or_the_stated_one_needs_no_name():
    assert rules(read(one("devices: all, mig-enabled: false"))) == WHOLE
    assert rules(read(manager("split"))) == SPLIT
    assert rules(read(manager("split"), "whole")) == WHOLE
    policy = "kind: ClusterPolicy\nspec: {migManager: {config: {name: gpus, default: split}}}\n"
    assert rules(read(policy + "---\n" + config_map(a=LAYOUTS))) == SPLIT


def test_a_rule_has_the_line_of_the_file():
    assert read(manager(), "split").mig.rules[1].where == "f:15: mig-configs.split[1]"


@pytest.mark.parametrize(
    "text",
    [
        manager() + sharing(any=mps()),
        config_map(any=mps()) + "---\n" + config_map(**{"config.yaml": LAYOUTS}),
        mps() + "---\n" + LAYOUTS,
        LAYOUTS + "---\n" + mps(),
        mps() + LAYOUTS.removeprefix("version: v1\n"),
        config_map(any=mps() + LAYOUTS.removeprefix("version: v1\n")),
    ],
)
def test_a_layout_and_a_sharing_config_both_come_out(text):
    config = read(text, "split")
    assert (rules(config), config.mps.entries[0].replicas, config.warnings) == (SPLIT, 4, ())
    unnamed = read(text)
    assert (unnamed.mig, unnamed.wants_mps) == (None, True)
    assert "pick one with --config-name" in unnamed.warnings[0]


@pytest.mark.parametrize(
    ("name", "layout", "replicas"),
    [
        (None, WHOLE, 2),
        ("split", SPLIT, 2),
        ("b", WHOLE, 4),
        ("b,split", SPLIT, 4),
        ("split, b", SPLIT, 4),
    ],
)
def test_a_name_picks_in_whichever_kind_has_it(name, layout, replicas):
    text = manager("whole") + sharing(default=mps(entry(2)), b=mps()) + "mig: {strategy: mixed}"
    config = read(text, name)
    assert (rules(config), config.mps.entries[0].replicas) == (layout, replicas)
    assert config.mig_strategy == "mixed"


def test_an_empty_half_of_the_name_takes_nothing_of_its_kind():
    text = manager() + sharing(a=mps(), b=mps())
    assert "holds 2 configs" in refusal(read, text, "split")
    assert "holds 2 MIG layouts" in refusal(read, text, ",")
    for both in (text, mps() + "---\n" + LAYOUTS):
        layout = read(both, ",split")
        assert (rules(layout), layout.sharing, layout.warnings) == (SPLIT, None, ())
    shared = read(text, "a,")
    assert (shared.mig, shared.wants_mps, shared.warnings) == (None, True, ())
    assert "none is called 'a'" in refusal(read, LAYOUTS, "a,split")


def test_a_fault_in_a_layout_that_nobody_asked_for_leaves_the_sharing():
    text = manager(body=one("devices: some, mig-enabled: false")) + sharing(a=mps())
    assert read(text).wants_mps
    assert "expected all, or a list" in read(text).warnings[0]
    assert "expected all, or a list" in refusal(read, text, "only")


ON = "devices: all, mig-enabled: true"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LAYOUTS.replace("v1", "v2"), "f:1: version: expected v1"),
        (LAYOUTS.replace("mig-configs", "mig_configs"), "did you mean 'mig-configs'?"),
        ("version: v1\nmig-configs:\nonly: []", "indent the named layouts"),
        (one(ON) + "other: []", "f:5: other: unknown key"),
        ("version: v1\nmig-configs: {only: []}", "lists nothing"),
        (one("mig-enabled: false"), "devices is missing"),
        (one("devices: all"), "mig-enabled is missing"),
        (one("devices: all, mig-enable: true"), "did you mean 'mig-enabled'?"),
        (one("devices: 0, mig-enabled: false"), "a list of indices"),
        (one(ON), "mig-devices is missing"),
        (one(ON + ", mig-devices: , 1g.5gb: 7"), "belongs under mig-devices"),
        (one(ON + ", mig-devices: {1g.5GB: 7}"), "is not a profile"),
        (one(ON + ", mig-devices: {1g.5gb: -1}"), "expected a count"),
        (one(ON + ", mig-devices: {1g.5gb: 0}"), "every count is 0"),
        (one("devices: all, mig-enabled: no, mig-devices: {1g.5gb: 1}"), "need `mig-enabled"),
        (one(ON + ", mig-devices: {}, device-filter: A100"), "expected a PCI id"),
        (one(ON + ', mig-devices: {}, device-filter: "0x20B0"'), "expected a PCI id"),
        (one(ON + ', mig-devices: {}, device-filter: "0x233010DE:0x16C010DE"'), "by subsystem"),
    ],
)
def test_refusals(text, said):
    assert said in refusal(read, text)


OFF = "devices: all, mig-enabled: false"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (one(OFF).removeprefix("version: v1\n"), "add `version: v1`"),
        (one(OFF + ", device-filter: 0x20B010DE"), "without quotes"),
        (one(OFF + ', device-filter: "0x10DE20B0"'), "matches no GPU"),
        (one('devices: ["0"], mig-enabled: false'), "remove the quotes"),
        (manager(body=one(OFF), key="layouts"), "reads only the key config.yaml"),
    ],
)
def test_warnings(text, said):
    config = read(text)
    (warning,) = config.warnings
    assert said in warning
    assert len(config.mig.rules) == 1


@pytest.mark.parametrize("text", [sharing(a=LAYOUTS), helm(a=LAYOUTS)])
def test_layouts_among_the_plugins_configs_are_not_taken(text):
    config = read(text)
    (warning,) = config.warnings
    assert "belongs under `migManager`" in warning
    assert config.mig is None
    assert "belongs under `migManager`" in refusal(read, text, "split")


FLAGS_BESIDE = LAYOUTS.partition("  split:")[0] + "flags: {migStrategy: mixed}\n"


@pytest.mark.parametrize("text", [FLAGS_BESIDE, config_map(any=FLAGS_BESIDE)])
def test_flags_beside_layouts_count_where_there_is_no_other_config(text):
    config = read(text)
    assert (config.mig_strategy, config.warnings) == ("mixed", ())


@pytest.mark.parametrize(
    ("sharing", "key", "name"),
    [
        ({"nomps": ""}, "config.yaml", None),
        ({"shared": mps()}, "default", None),
        ({"shared": mps()}, "whole", "whole"),
        ({"config.yaml": mps()}, "config.yaml", "config.yaml"),
    ],
)
def test_flags_beside_layouts_in_a_config_map_are_no_sharing_config(sharing, key, name):
    maps = [{"kind": "ConfigMap", "data": data} for data in (sharing, {key: FLAGS_BESIDE})]
    config = read(yaml.safe_dump_all(maps), name)
    assert config.mig.rules and config.wants_mps == any(sharing.values())
    assert ["flags beside MIG layouts" in warning for warning in config.warnings] == [True]


@pytest.mark.parametrize("version", ["", "version: v1\n"])
@pytest.mark.parametrize("keys", ["sharing", "mps", "version|sharing|mps|resources|replicas"])
@pytest.mark.parametrize(
    "wrap", [lambda body: config_map(a=body), lambda body: json.dumps({"a": yaml.safe_load(body)})]
)
def test_layouts_do_not_hide_a_config_whose_keys_have_capitals(wrap, keys, version):
    body = version + mps().removeprefix("version: v1\n")
    body = re.sub(f"({keys}):", lambda key: key[0].capitalize(), body)
    layouts = json.dumps({"kind": "ConfigMap", "data": {"config.yaml": LAYOUTS}})
    assert read(f"{wrap(body)}\n---\n{layouts}", "whole").wants_mps


def test_flags_among_the_operators_layouts_are_not_the_plugins():
    config = read(json.dumps({"migManager": {"config": {"data": {"config.yaml": FLAGS_BESIDE}}}}))
    assert config.mig.rules and not config.flags
