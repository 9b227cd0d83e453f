import pytest
import yaml

from mpsd.config.render import plugin_view, render
from mpsd.errors import ConfigError
from tests.configs import beside, entry, mps, plan, read, refusal, sliced, tiered


def test_flags_and_mpsds_own_keys_are_kept():
    text = mps(
        entry(rename="nvidia.com/a", devices="['1']", activeThreadPercentage=70),
        entry(pinnedDeviceMemoryLimit="1.5Gi"),
        section="renameByDefault: true\n    multiUser: true\n    failRequestsGreaterThanOne: false",
    )
    text += "flags: {mpsRoot: /m, gdsEnabled: true, gfd: {sleepInterval: 1m}}\n"
    text += "resources: {gpus: [{pattern: '*T4', name: nvidia.com/t4}]}\nimex: {channelIDs: [0]}\n"
    assert yaml.safe_load(render(read(text))) == yaml.safe_load(text)


def test_for_standalone_the_tiers_and_both_sections_are_kept():
    text = mps(tiered(devices=[0]), section="daemonPerGpu: true")
    text = beside(text, entry(name="mig-3g.20gb", devices="all")) + "flags: {migStrategy: mixed}"
    again = render(read(text), standalone=True)
    before, after = (plan(each, "t4,a100:2x3g.20gb", standalone=True) for each in (text, again))
    assert (after, len(after.offers), read(again).mps.daemon_per_gpu) == (before, 3, True)


def test_for_the_plugin_tiers_become_the_equal_replicas_that_mpsd_then_plans():
    config = read(mps(tiered()))
    assert "an entry with tiers" in config.plugin_refusals[0]
    assert render(config) == render(read(mps(entry(5))))
    assert plan(mps(tiered())).offers == plan(mps(entry(5))).offers


def test_what_the_plugin_would_refuse_is_put_right():
    sloppy = mps("Name: gpu, replicas: '4'", entry(1)) + "  timeSlicing:\n"
    assert len(read(sloppy).plugin_refusals) == 4
    assert render(read(sloppy)) == render(read(mps()))


def test_mps_gets_the_root_that_the_plugin_insists_on():
    assert read(render(read(mps()))).mps_root == "/run/nvidia/mps"
    assert read(render(read(mps()), mps_root="/a")).mps_root == "/a"
    assert read(render(read(mps() + "flags: {mpsRoot: /b}"), mps_root="/a")).mps_root == "/b"


def test_mps_with_mixed_cannot_be_put_right():
    assert "exits on MPS" in refusal(render, read(mps() + "flags: {migStrategy: mixed}"))


@pytest.mark.parametrize("text", ["y", "1e1", "0o7", "08", "", "~", "<<", "a: b", "\\n", "\\_"])
def test_text_stays_text(text):
    config = read(f'flags: {{nvidiaDevRoot: "{text}"}}')
    assert read(render(config)).flags == config.flags


@pytest.mark.parametrize(
    "same",
    [
        "# a comment\n" + mps(entry(name="gpu")),
        mps(entry(activeThreadPercentage=9, pinnedDeviceMemoryLimit="1Gi", devices=1, rename="a")),
        mps(entry(2), entry(4), section="multiUser: true"),
        mps(entry(), entry(3, name="absent"), entry(3, name="mig-1g.5gb")),
        mps(section="failRequestsGreaterThanOne: true"),
        mps() + "flags: {migStrategy: none, plugin: {}, gfd: {oneshot: true}}",
    ],
)
def test_the_view_ignores_what_the_plugin_ignores(same):
    assert plugin_view(read(same)) == plugin_view(read(mps()))


def test_the_view_changes_with_what_the_plugin_acts_on():
    texts = [
        "",
        mps(),
        sliced(),
        sliced(entry(5)),
        mps(entry(5)),
        mps(section="renameByDefault: true"),
        mps(section="failRequestsGreaterThanOne: false"),
        mps() + "flags: {plugin: {deviceIDStrategy: index}}",
        mps() + "imex: {required: true}",
    ]
    assert len({plugin_view(read(text)) for text in texts}) == len(texts)


def test_on_over_limit_survives_rendering_and_needs_no_standalone():
    config = read(mps(section="onOverLimit: evict"))
    assert (config.warnings, config.standalone_only, config.plugin_refusals) == ((), (), ())
    assert read(render(config)).mps.evict_over_limit
    assert not read(mps(section="onOverLimit: report")).mps.evict_over_limit
    with pytest.raises(ConfigError, match=r"onOverLimit.*report.*evict"):
        read(mps(section="onOverLimit: kill"))
