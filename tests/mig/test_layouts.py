"""mig-parted's rules, and the placement of mixed layouts."""

from collections import Counter
from functools import cache
from itertools import combinations_with_replacement

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpsd.config.model import MigRule, MigSettings
from mpsd.errors import ConfigError
from mpsd.gpu.partitions import ComputeInstance, GpuInstance
from mpsd.mig.plan import Action, Planner
from mpsd.mig.warnings import layout_warnings
from mpsd.sim.gpus import parse_node, partitions_of

A100, H100 = 0x20B010DE, 0x233010DE


def rule(slices=None, **selection):
    return MigRule("here", slices is not None, tuple((slices or {}).items()), **selection)


def gpus(text):
    return [partitions_of(gpu) for gpu in parse_node(text).gpus]


def plan(seen, *rules):
    return Planner(MigSettings(rules=rules)).plan(seen)


def plans(text, *rules):
    return [plan(seen, *rules) for seen in gpus(text)]


def texts(text, slices):
    return [step.text for step in plans(text, rule(slices))[0].steps]


def test_the_last_rule_that_selects_a_gpu_stands():
    planned = plans(
        "3xa100:7g.40gb,h100,t4",
        rule(),
        rule({"1g.10gb": 4}, device_filter=(A100,), devices=(1, 2, 3)),
        rule({"1g.10gb": 7}, device_filter=(1, H100)),
        rule({}, devices=(2,)),
    )
    assert [(each.goal.enabled, len(each.slices)) for each in planned] == [
        (False, 0),
        (True, 4),
        (True, 0),
        (True, 7),
        (None, 0),
    ]
    assert planned[2].steps[-1].action is Action.DESTROY_INSTANCE


def test_a_gpu_without_mig_is_refused_only_if_it_is_named():
    assert plans("t4", rule({"1g.5gb": 1}))[0].steps == ()
    assert plans("t4", rule(devices=(0,)))[0].steps == ()
    with pytest.raises(ConfigError, match=r"^here: GPU 0 \(Tesla T4\) has no MIG"):
        plans("t4", rule({}, devices=(0,)))


def test_what_selects_nothing_or_is_not_selected_is_warned_of():
    rules = (rule({"7g.40gb": 1}, devices=(0, 5)),)
    planned = plans("a100,h100:1g.10gb,t4", *rules)
    assert (planned[1].steps, planned[1].slices) == ((), ["1g.10gb"])
    unselected, absent = layout_warnings(planned, "mixed", rules)
    assert "GPU 1" in unselected and "0x233010DE" in unselected
    assert absent.startswith("here: `devices` has no effect for GPU 5")


@pytest.mark.parametrize(
    "rules",
    [
        [rule({"1c.3g.20gb": 1, "2c.3g.20gb": 1})],
        [rule({"7g.40gb": 1}), rule(devices=(1,))],
        [rule({"7g.40gb": 1}), rule({}, devices=(1,))],
    ],
)
def test_single_is_warned_of_unlike_slices_and_of_a_whole_gpu(rules):
    (warning,) = layout_warnings(plans("2xa100", *rules), "single")
    assert "use the strategy mixed" in warning


def test_without_the_stock_plugin_single_is_warned_only_of_unlike_slices():
    def warnings(*rules, strategy="single"):
        return list(layout_warnings(plans("2xa100", *rules), strategy, standalone=True))

    unlike = rule({"1g.5gb": 1, "3g.20gb": 1})
    (warning,) = warnings(unlike)
    assert "1g.5gb and 3g.20gb share a name" in warning
    assert warnings(unlike, strategy="mixed") == []
    assert warnings(rule({"7g.40gb": 1}), rule(devices=(1,))) == []


@pytest.mark.parametrize(
    ("model", "slices", "cause"),
    [
        ("a100", {"1g.6gb": 1}, "no profile 1g.6gb; choose from 1g.10gb, 1g.5gb, 1g.5gb+me, 2g"),
        ("a100", {"3c.4g.20gb": 1}, "choose from 1c.4g.20gb, 2c.4g.20gb, 4g.20gb"),
        ("a100", {"1g.5gb": 10**18}, "compute slices, and it has 7"),
        ("a100", {"1g.10gb": 5}, "at most 4 x 1g.10gb"),
        ("a100", {"3g.20gb": 2, "1g.5gb": 1}, "of its 8 memory slices, 3g.20gb takes 4"),
        ("a100", {"2c.3g.20gb": 3}, "no room for 3 x 2c.3g.20gb"),
        ("a30", {"1g.6gb+me": 1, "2g.12gb+me": 1}, "only one GPU instance can have +me"),
        ("rtxpro6000", {"1g.24gb+me.all": 1, "1g.24gb": 1}, "must end in -me"),
    ],
)
def test_an_impossible_layout_is_refused_with_its_cause(model, slices, cause):
    with pytest.raises(ConfigError, match=r"^here: GPU 0 ") as refusal:
        plans(model, rule(slices))
    assert cause in str(refusal.value)


def test_spellings_of_one_profile_add_up_and_none_of_one_is_nothing():
    (planned,) = plans("a100", rule({"3g.20gb": 1, "3c.3g.20gb": 1, "9g.1gb": 0}))
    assert planned.slices == ["3g.20gb"] * 2


def test_a_slice_moves_only_if_the_others_need_its_place():
    assert texts("a100:3g.20gb", {"3g.20gb": 1, "1g.5gb": 1}) == [
        "create 1g.5gb (1 of 1) at memory slice 4"
    ]
    assert texts("a100:3g.20gb", {"3g.20gb": 1, "4g.20gb": 1})[1:] == [
        "remove GPU instance 1 (3g.20gb): the others fit only if it moves",
        "create 3g.20gb (1 of 1) at memory slice 4",
        "create 4g.20gb (1 of 1) at memory slice 0",
    ]


def test_compute_instances_share_as_few_gpu_instances_as_they_can():
    (planned,) = plans("a100", rule({"1c.3g.20gb": 1, "2c.3g.20gb": 1, "1c.2g.10gb": 3}))
    assert planned.instances == ["3g.20gb", "2g.10gb", "2g.10gb"]
    assert [step.compute for step in planned.steps[1:]] == [(2, 1), (1, 1), (1,)]


def test_compute_instances_stay_however_they_are_grouped():
    (seen,) = gpus("a100:2x3g.20gb")
    halves = tuple(each._replace(compute=(ComputeInstance(0, 1),)) for each in seen.instances)
    seen = seen._replace(instances=halves)
    assert plan(seen, rule({"1c.3g.20gb": 2})).steps == ()
    (step,) = plan(seen, rule({"1c.3g.20gb": 3})).steps
    assert (step.action, step.compute) == (Action.CREATE_COMPUTE, (1,))


def test_without_placements_nothing_is_removed():
    (seen,) = gpus("a100:7g.40gb")
    seen = seen._replace(profiles=tuple(each._replace(starts=()) for each in seen.profiles))
    assert "no place" in plan(seen, rule({"1g.5gb": 1})).obstacle


# The properties, against a search that shares no code with the planner.

FAMILIES = {name: gpus(f"{name}:mig")[0] for name in ("a100", "a30", "rtxpro6000", "rtxpro4500")}


@cache
def every_layout(model):
    """Each set of (profile, start) that the GPU can hold, found memory slice by memory slice."""

    def from_cell(cell):
        if cell >= 8:
            return [frozenset()]
        here = [each for each in FAMILIES[model].profiles if cell in each.starts]
        filled = [rest | {(each, cell)} for each in here for rest in from_cell(cell + each.size)]
        return filled + from_cell(cell + 1)

    def allowed(layout):
        suffixes = Counter(profile.name.partition("gb")[2] for profile, _ in layout)
        if suffixes["+me.all"]:
            return suffixes["-me"] == len(layout) - 1
        return suffixes["+me"] <= 1

    return [layout for layout in from_cell(0) if allowed(layout)]


def names(layout):
    return tuple(sorted(profile.name for profile, _ in layout))


def holding(model, layout):
    instances = (
        GpuInstance(start, profile, start, (ComputeInstance(0, profile.slices),))
        for profile, start in sorted(layout, key=lambda each: each[1])
    )
    return FAMILIES[model]._replace(instances=tuple(instances))


def carry_out(model, seen, steps):
    """As a driver would: each state on the way must be one that the GPU can hold."""
    profiles = {profile.id: profile for profile in seen.profiles}
    state = {instance.id: instance for instance in seen.instances}
    for number, step in enumerate(steps, 100):
        made = tuple(ComputeInstance(10 * number + n, c) for n, c in enumerate(step.compute))
        if step.action is Action.CREATE_INSTANCE:
            profile, (start, size) = profiles[step.profile_id], step.place
            assert size == profile.size and start not in [each.start for each in state.values()]
            state[number] = GpuInstance(number, profile, start, made)
        elif step.action is Action.DESTROY_INSTANCE:
            assert state.pop(step.instance_id).compute == ()
        else:
            instance = state[step.instance_id]
            stay = tuple(each for each in instance.compute if made or each.id != step.compute_id)
            state[instance.id] = instance._replace(compute=stay + made)
        assert {(each.profile, each.start) for each in state.values()} in every_layout(model)
        assert all(sum(c.slices for c in e.compute) <= e.profile.slices for e in state.values())
    return seen._replace(instances=tuple(state.values()))


@pytest.mark.parametrize("model", FAMILIES)
def test_a_layout_is_accepted_if_and_only_if_the_gpu_can_hold_it(model):
    seen, possible = FAMILIES[model], set(map(names, every_layout(model)))
    choices = sorted(profile.name for profile in seen.profiles)
    accepted = set()
    for length in range(max(map(len, possible)) + 2):
        for asked in combinations_with_replacement(choices, length):
            try:
                plan(seen, rule(Counter(asked)))
            except ConfigError:
                continue
            accepted.add(asked)
    assert accepted == possible


@settings(max_examples=300, deadline=None)
@given(st.sampled_from(list(FAMILIES)), st.data())
def test_from_any_layout_to_any_other_the_most_slices_stay(model, data):
    before, after = (data.draw(st.sampled_from(every_layout(model))) for _ in range(2))
    seen, wanted = holding(model, before), rule(Counter(names(after)))
    result = carry_out(model, seen, plan(seen, wanted).steps)
    assert tuple(sorted(each.profile.name for each in result.instances)) == names(after)
    most = max(len(before & each) for each in every_layout(model) if names(each) == names(after))
    assert len(set(seen.instances) & set(result.instances)) == most
    assert plan(result, wanted).steps == ()


SPLITS = {
    1: [(1,)],
    2: [(2,), (1,), (1, 1)],
    3: [(3,), (2,), (2, 1), (1, 1), (1, 1, 1)],
    4: [(4,), (1,), (2, 2), (2, 1, 1)],
    7: [(7,), (4, 3), (3, 2, 2), (2, 1), (1,) * 7],
}


@st.composite
def split_a100s(draw):
    seen = holding("a100", draw(st.sampled_from(every_layout("a100"))))
    splits = (draw(st.sampled_from(SPLITS[each.profile.slices])) for each in seen.instances)
    instances = (
        each._replace(compute=tuple(map(ComputeInstance._make, enumerate(split))))
        for each, split in zip(seen.instances, splits, strict=True)
    )
    return seen._replace(instances=tuple(instances))


def slices_of(seen):
    return Counter(
        f"{c.slices}c.{each.profile.name}" for each in seen.instances for c in each.compute
    )


@settings(deadline=None)
@given(split_a100s(), split_a100s(), st.integers(0, 12))
def test_split_instances_are_reached_from_any_state_even_after_a_kill(seen, other, cut):
    wanted = rule(slices_of(other))
    assert plan(other, wanted).steps == ()
    halfway = carry_out("a100", seen, plan(seen, wanted).steps[:cut])
    renumbered = tuple(each._replace(id=each.start) for each in halfway.instances)
    halfway = halfway._replace(instances=renumbered)
    assert slices_of(carry_out("a100", halfway, plan(halfway, wanted).steps)) == slices_of(other)
