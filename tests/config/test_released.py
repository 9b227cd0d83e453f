"""Configs that a node may be running on keep their meaning, whatever other forms are read."""

import pytest
import yaml

from mpsd.config.model import Config, Entry, Sharing
from mpsd.config.render import render
from mpsd.plan import make_plan
from mpsd.sim.gpus import parse_node
from tests.config.forms import FOUR, config_map, helm
from tests.configs import read

GPUS = parse_node("2xt4").gpus


@pytest.mark.parametrize("more", ["", ", devices: all", ", rename: sliced"])
def test_time_slicing_beside_mps_is_kept_in_the_value_and_has_no_effect(more):
    config = read(FOUR + f"  timeSlicing:\n    resources: [{{name: gpu, replicas: 8{more}}}]\n")
    assert [entry.replicas for entry in config.time_slicing.entries] == [8]
    for standalone in (False, True):
        plan = make_plan(config, GPUS, standalone=standalone)
        assert plan.offers == make_plan(read(FOUR), GPUS, standalone=standalone).offers
        assert "has no effect beside sharing.mps" in plan.warnings[0]
    assert render(config) == render(read(FOUR))


def test_so_it_is_in_a_config_that_a_program_builds():
    config = read(FOUR)._replace(time_slicing=Sharing((Entry("nvidia.com/gpu", 8, "here"),)))
    assert [daemon.replicas for daemon in make_plan(config, GPUS, standalone=True).daemons] == [4]
    assert list(yaml.safe_load(render(config))["sharing"]) == ["mps"]


@pytest.mark.parametrize("version", ["v1", '""'])
@pytest.mark.parametrize(
    "stray",
    [
        "migStrategy: single",
        "mig: {strategy: mixed}",
        "mps: {root: /elsewhere}",
        "gfd: {enabled: true}",
        "settings: {}",
        "migConfig: small",
        "future: true\n---\n]",
    ],
)
def test_a_stray_key_beside_the_version_has_no_effect_as_for_the_plugin(version, stray):
    config = read(f"version: {version}\n{stray}\n")
    assert config._replace(warnings=()) == Config()
    assert any(f"f:2: {stray.partition(':')[0]}: has no effect" in w for w in config.warnings)


@pytest.mark.parametrize("hold", [config_map, helm])
def test_a_held_config_may_have_only_keys_of_a_later_plugin(hold):
    config = read(hold(default="health: {ignoredXids: [13]}\n"))
    assert config.sharing is None
    assert "health: has no effect" in config.warnings[0]


@pytest.mark.parametrize("text", ['{"motd": "a", "kubernetes": {"max-pods": 9}}', '{"nvidia": {}}'])
def test_bottlerockets_json_without_its_outer_levels_may_share_nothing(text):
    assert read(text).sharing is None
