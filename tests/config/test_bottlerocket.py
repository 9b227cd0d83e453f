import json
import tomllib

import pytest

from mpsd.config.render import render
from tests.configs import GPU, SHARED, block, limits, plan, read, refusal, settings

MPS = 'device-sharing-strategy = "mps"'
SLICING = 'device-sharing-strategy = "time-slicing"'
MIG = 'device-partitioning-strategy = "mig"'
TABLE = "settings.kubelet-device-plugins.nvidia"

USER_DATA = f"""\
# [not.a.table]
[settings.kubernetes]
cluster-name = "a=b"
node-taints = [
  ["x"],
]
motd = '''
replicas = 9
'''

[{TABLE}]
{MPS}

[{TABLE}.mps]
replicas = 4
rename-by-default = false
"""


def test_mps_defaults_to_two_renamed_replicas():
    assert limits(plan(settings(MPS))) == {SHARED: (50, {0: 20480})}


@pytest.mark.parametrize(
    "text",
    [
        USER_DATA,
        USER_DATA.replace("rename-by-default", "rename_by_default"),
        json.dumps(tomllib.loads(USER_DATA), indent=2),
        json.dumps(tomllib.loads(USER_DATA)["settings"]),
        json.dumps(tomllib.loads(USER_DATA)["settings"]["kubelet-device-plugins"]),
        json.dumps(tomllib.loads(USER_DATA)["settings"]["kubelet-device-plugins"]["nvidia"]),
        block("userData", USER_DATA),
        "kind: EC2NodeClass\nspec:\n" + block("userData", USER_DATA, 2),
        "nodeGroups:\n- name: gpu\n  bottlerocket: " + json.dumps(tomllib.loads(USER_DATA)),
        f"{TABLE} = {{{MPS}, mps = {{replicas = 4, rename-by-default = false}}}}",
    ],
)
def test_every_spelling_gives_one_plan(text):
    assert (limits(plan(text)), plan(text).warnings) == ({GPU: (25, {0: 10240})}, ())
    assert not read(text).plugin_form


@pytest.mark.parametrize(("text", "line"), [(USER_DATA, 15), (block("userData", USER_DATA), 16)])
def test_a_refusal_has_the_line_of_the_file(text, line):
    message = refusal(read, text.replace("replicas = 4", "replicas = 49"))
    assert (
        message == f"f:{line}: {TABLE}.mps.replicas: expected a whole number from 2 to 48, found 49"
    )


@pytest.mark.parametrize(
    "text",
    [
        settings(),
        '[settings.kubernetes]\ncluster-name = "a"',
        settings("mps.replicas = 8", "time-slicing.replicas = 8", 'mig.profile.a100-40gb = "7"'),
        settings(MPS, MIG, "enabled = false", 'disable-health-checks = "all"'),
    ],
)
def test_what_is_not_selected_has_no_effect(text):
    config = read(text)
    assert (config.sharing, config.mig, config.warnings) == (None, None, ())
    assert config.mig_strategy == "none"


def test_time_slicing_renders_with_bottlerockets_defaults():
    assert render(read(settings(SLICING, "time-slicing.replicas = 2"))) == (
        "version: v1\n"
        "flags:\n"
        "  migStrategy: none\n"
        "  failOnInitError: true\n"
        "  plugin:\n"
        "    passDeviceSpecs: true\n"
        "    deviceListStrategy: volume-mounts\n"
        "    deviceIDStrategy: index\n"
        "sharing:\n"
        "  timeSlicing:\n"
        "    renameByDefault: true\n"
        "    failRequestsGreaterThanOne: true\n"
        "    resources:\n"
        "    - name: nvidia.com/gpu\n"
        "      replicas: 2\n"
    )


def test_the_other_settings_carry_over():
    config = read(
        settings(
            SLICING,
            "pass-device-specs = false",
            'device-id-strategy = "uuid"',
            'device-list-strategy = ["cdi-cri", "envvar"]',
            "time-slicing = {replicas = 2147483647, fail-requests-greater-than-one = false}",
        )
    )
    assert config.flags["plugin"] == {
        "passDeviceSpecs": False,
        "deviceListStrategy": ["cdi-cri", "envvar"],
        "deviceIDStrategy": "uuid",
    }
    assert config.time_slicing.entries[0].replicas == 2147483647
    assert config.time_slicing.fail_requests_greater_than_one is False


def test_mig_profiles_are_normalised():
    lines = ['"a100.40gb" = "2g.10gb"', 'H100-80GB = "4"', "rtxpro6000.96gb = 2"]
    config = read(settings(MIG, f"[{TABLE}.mig.profile]", *lines))
    assert config.mig_strategy == "single"
    assert config.mig.profiles == (
        ("a100.40gb", "2g.10gb", f"f:4: {TABLE}.mig.profile.'a100.40gb'"),
        ("h100.80gb", 4, f"f:5: {TABLE}.mig.profile.H100-80GB"),
        ("rtxpro6000.96gb", 2, f"f:6: {TABLE}.mig.profile.rtxpro6000.96gb"),
    )


def test_dynamic_mig_renders_as_mixed():
    assert "migStrategy: mixed" in render(read(settings(MIG, 'mig.profile.a30-24gb = "dynamic"')))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (settings(MPS, MIG), "f:2: " + TABLE + ".device-sharing-strategy: MPS cannot be combined"),
        (settings("mps.replicas = 1"), "from 2 to 48"),
        (settings("time-slicing.replicas = 2147483648"), "from 2 to 2147483647"),
        (settings('device-sharing-strategy = "timeslicing"'), "did you mean 'time-slicing'?"),
        (settings('device-sharing-strategy = "MPS"'), "did you mean 'mps'?"),
        (settings('device-shareing-strategy = "mps"'), "did you mean 'device-sharing-strategy'?"),
        (settings("replicas = 4"), f"'replicas' belongs under {TABLE}.mps"),
        (settings(f"mps.{MPS}"), f"belongs under {TABLE}"),
        (settings("mps.rename-by-default = true", "mps.rename_by_default = true"), "keep one"),
        (settings("device-sharing-strategy = mps"), "text goes in double quotes"),
        (settings(MPS, MPS), "f:3: not valid TOML"),
        (settings('mig.profile.hello = "1"'), "'hello' is not a GPU model; write its name"),
        (settings(f'mig.profile.a100-{"9" * 400}gb = "1"'), "is not a GPU model"),
        (settings('mig.profile.a100-40gb = "5"'), "a count (1, 2, 3, 4, 7) or dynamic, found '5'"),
        (settings("mig.profile.a100-40gb = 1", 'mig.profile."a100.40gb" = 2'), "already set"),
        (MPS, f"belongs under [{TABLE}]"),
        (f"[settings.kubernetes]\n{MPS}", f"belongs under [{TABLE}]"),
        (settings(MPS, "[mps]", "replicas = 4"), "f:4: mps.replicas: is in the wrong table"),
        (settings(MPS, "[settings.nvidia.mps]", "replicas = 4"), f"belongs under [{TABLE}.mps]"),
        (settings(SLICING, "[settings.time_slicing]", "replicas = 4"), f"[{TABLE}.time-slicing]"),
        (settings(MIG, "[settings.mig.profile]", "a100-40gb = 7"), f"belongs under [{TABLE}.mig]"),
        (json.dumps({f"{TABLE}.device-sharing-strategy": "mps"}), f"did you mean [{TABLE}]?"),
        ("[package]\nname = 'x'", "has no `settings` table"),
        *(
            (f"[{table}]\nmps.replicas = 2", f"did you mean [{TABLE}]?")
            for table in (
                "kubelet-device-plugin.nvidia",
                "kubelet-device-plugins.nvidia",
                "settings.kubelet-device-plugin.nvidia",
                "settings.kubelet-device-plugins.nvida",
                "settings.kubelet-device-plugins",
                f'"{TABLE}"',
            )
        ),
    ],
)
def test_refusals(text, said):
    assert said in refusal(read, text)


@pytest.mark.parametrize(
    ("line", "said"),
    [("something-newer = 1", "has no effect"), ('mps.replicas = "2"', "remove the quotes")],
)
def test_warnings(line, said):
    config = read(settings(MPS, line))
    assert config.wants_mps
    assert said in config.warnings[0]


@pytest.mark.parametrize("levels", [[], ["nvidia"], TABLE.split(".")])
def test_underscores_count_however_many_levels_are_cut(levels):
    document = {"device_sharing_strategy": "mps"}
    for level in reversed(levels):
        document = {level: document}
    assert read(json.dumps(document)).wants_mps
