"""The device plugin's own form. integration/test_stock_configs.py holds it to the plugin."""

import json
import subprocess
import sys

import pytest
import yaml

from mpsd.config.plugin import refusals
from tests.configs import GPU, entry, mps, read, refusal, sliced, tiered


def replicas(config):
    return config.mps.by_name()[GPU].replicas


@pytest.mark.parametrize(
    "text", ["", "# off\n", "---\n", "{}", "version: v1", "version:", "sharing:\n  mps:\n"]
)
def test_nothing_shared_is_no_mistake(text):
    config = read(text)
    assert (config.sharing_strategy, config.warnings, config.plugin_form) == ("none", (), True)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("4.0", 4), ("010", 8), ("08", 8), ("0x10", 16), ("1e1", 10), ("1_2", 12), ("!!int '3'", 3)],
)
def test_numbers_are_go_yamls(written, meant):
    config = read(mps(entry(written)))
    assert (replicas(config), config.warnings) == (meant, ())


@pytest.mark.parametrize(("written", "meant"), [("y", True), ("On", True), ("NO", False)])
def test_booleans_are_go_yamls(written, meant):
    assert read(mps(section=f"renameByDefault: {written}")).mps.rename_by_default is meant


def test_json_is_read_as_yaml_is():
    config = read(json.dumps(yaml.safe_load(mps()), indent="\t"))
    assert (replicas(config), config.warnings) == (4, ())


@pytest.mark.parametrize(
    ("written", "meant"),
    [("<<: *a, replicas: 2", 2), ("replicas: 2, <<: *a", 8), ("<<: [*b, *a]", 6)],
)
def test_a_merge_overrides_what_precedes_it(written, meant):
    anchors = "x: [&a {replicas: 8}, &b {replicas: 6}]\n"
    assert replicas(read(anchors + mps(f"name: gpu, {written}"))) == meant


def test_the_outer_keys_match_in_any_case():
    config = read(
        mps().replace("sharing", "Sharing").replace("mps", "MPS") + "FLAGS: {mpsroot: /m}"
    )
    assert (replicas(config), config.mps_root, config.warnings) == (4, "/m", ())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (mps(entry('"4"')), "f:5: sharing.mps.resources[0].replicas: "),
        (mps(section='renameByDefault: "true"'), "remove the quotes"),
        (mps().replace("resources", "Resources"), "write 'resources'"),
        (mps().replace("name", "Name"), "write 'name'"),
        (mps().replace("replicas", "Replicas"), "write 'replicas'"),
        (mps() + "  timeSlicing:\n", "f:6: sharing.timeSlicing: "),
        (mps(entry(name='"nvidia.com\\/gpu"')), "write a plain /"),
    ],
)
def test_a_clear_meaning_is_read_though_the_plugin_refuses_it(text, said):
    config = read(text)
    (warning,) = config.warnings
    assert replicas(config) == 4
    assert "the device plugin will refuse" in warning
    assert said in warning
    assert config.plugin_refusals == (warning,)


def test_one_replica_is_no_daemon_and_the_warning_says_how_to_lift_the_caps():
    config = read(mps(entry(1)))
    assert not config.wants_mps
    assert "activeThreadPercentage: 100" in config.plugin_refusals[0]


def test_the_plugin_would_exit_on_mps_with_mixed():
    assert "mixed" in read(mps() + "flags: {migStrategy: mixed}").plugin_refusals[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (mps() + "extra: 1", "f:6: extra: has no effect; the keys here are version, flags"),
        (mps(section="extra: 1"), "f:4: sharing.mps.extra: has no effect"),
        (mps(entry(extra=1)), "f:5: sharing.mps.resources[0].extra: has no effect"),
        (mps().replace("sharing", "shareing"), "did you mean 'sharing'?"),
        (sliced().replace("timeSlicing", "time-slicing"), "did you mean 'timeSlicing'?"),
        (mps(section="renamebydefault: true"), "did you mean 'renameByDefault'?"),
        (mps(entry(memoryGB=2)), "set pinnedDeviceMemoryLimit"),
        ("flags: {renameByDefault: true}", "belongs under sharing.timeSlicing"),
        ("mps: {}", "'mps' belongs under sharing"),
        (mps(section="replicas: 2"), "under sharing.mps.resources[]"),
        (sliced(entry(activeThreadPercentage=5)), "belongs under sharing.mps.resources[]"),
        (mps(entry() + ", replicas: 2"), "'replicas' has no effect: line 5 sets it again"),
        (mps() + "---\n" + mps(entry(2)), "only this first YAML document"),
        (mps() + "---\n[unfinished", "only this first YAML document"),
        (mps() + sliced().partition("sharing:\n")[2], "has no effect beside sharing.mps"),
        (mps(entry(pinnedDeviceMemoryLimit="")), "is empty, so the equal share applies"),
        ("flags: {mpsRoot: run/mps}", "start it with /"),
        ("flags:\n  mpsRoot: ${ROOT}", "unrendered template"),
    ],
)
def test_what_has_no_effect_is_named(text, said):
    config = read(text)
    (warning,) = config.warnings
    assert said in warning
    assert not config.plugin_refusals


def test_what_is_ignored_stays_ignored():
    assert not read(mps(section="renamebydefault: true")).mps.rename_by_default
    assert not read(mps().replace("sharing", "shareing")).wants_mps
    assert replicas(read(mps(entry() + ", replicas: 2"))) == 2
    assert replicas(read(mps() + "---\n" + mps(entry(2)))) == 4


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version: v2", "f:1: version: expected v1, found 'v2'"),
        ("- a", "f:1: expected a config"),
        ("sharing:\n  mps: {}", "f:2: sharing.mps: resources is missing; add"),
        ("sharing:\n  mps: {resources: []}", "f:2: sharing.mps.resources: lists nothing"),
        ("sharing:\n  mps: {resources: {name: gpu}}", "expected a list"),
        (mps("name: gpu"), "f:5: sharing.mps.resources[0]: replicas is missing; add"),
        (mps("name: gpu, replica: 2"), "did you mean 'replicas'?"),
        *((mps(entry(n)), ".replicas: expected a whole number") for n in (0, -2, 2.5, "true", "~")),
        (mps(entry(name="g" * 53)), "longer than 63 characters"),
        (mps(entry(name="../../etc")), "expected a resource name"),
        (mps(entry(name="Nvidia.com/GPU")), "did you mean 'nvidia.com/gpu'?"),
        (mps(entry(devices=0)), "expected all, a count, or a list"),
        (mps(entry(devices="[first]")), "devices[0]: expected a GPU's index or UUID"),
        (mps(section="renameByDefault: 1"), "expected true or false"),
        ("flags: {migStrategy: singel}", "did you mean 'single'?"),
        ("flags: {plugin: {deviceListStrategy: [cdi]}}", "deviceListStrategy[0]: expected envvar"),
        ("flags: {gfd: {sleepInterval: 1d}}", "expected a duration"),
        ('flags: {mpsRoot: "/a\\0"}', "without control characters"),
        ("imex: {channelIDs: [1]}", "[] or [0]"),
        ("extra: .nan", "cannot read '.nan'"),
        *((mps(entry(activeThreadPercentage=n)), "from 1 to 100") for n in (0, 101, 12.5)),
        *(
            (mps(entry(pinnedDeviceMemoryLimit=size)), "pinnedDeviceMemoryLimit: expected a")
            for size in ("8000", "8000m", "-1Gi", "0Gi", "1Ki", "0%", "101%", "true")
        ),
    ],
)
def test_a_refusal_has_file_line_key_and_fix(text, said):
    assert said in refusal(read, text)


def test_this_form_imports_nothing_that_the_others_need():
    code = (
        "import sys, mpsd.plan, mpsd.config.reader as reader;"
        f"reader.read_config({mps().encode()}, 'f'); reader.read_config(b'', 'f');"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mpsd.config.plugin" in loaded
    assert not {"difflib", "tomllib", "mpsd.config.containers"} & set(loaded)


def test_many_keys_that_the_plugin_ignores_hide_none_that_it_refuses():
    renamed = [entry(rename=f"r{number}") for number in range(60)]
    assert refusals(read(mps(*renamed, tiered())), None)
