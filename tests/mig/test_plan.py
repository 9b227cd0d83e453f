import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpsd.config.model import MigChoice, MigSettings
from mpsd.errors import ConfigError
from mpsd.gpu.model import GpuProcess
from mpsd.gpu.partitions import ComputeInstance, GpuInstance
from mpsd.mig.goal import Goal
from mpsd.mig.plan import Action, GpuPlan, Planner, Step
from mpsd.mig.warnings import single_warnings
from mpsd.plan.single import plugin_single_fault
from mpsd.sim.gpus import parse_node, partitions_of
from mpsd.sim.models import MODELS
from tests.configs import TWO_MODELS, gpus_of


def seen(text, **changes):
    return partitions_of(parse_node(text).gpus[0]._replace(**changes))


def planner(profiles, **options):
    choices = tuple(MigChoice(model, value, "here") for model, value in profiles.items())
    return Planner(MigSettings(choices), **options)


def actions(plan):
    return [step.action for step in plan.steps]


@pytest.mark.parametrize(
    ("model", "value", "name", "number"),
    [
        ("a100.40gb", 1, "7g.40gb", 1),
        ("a100.40gb", 2, "3g.20gb", 2),
        ("a100.40gb", 3, "2g.10gb", 3),
        ("a100.40gb", 4, "1g.10gb", 4),
        ("a100.40gb", 7, "1g.5gb", 7),
        ("a100.40gb", "2g.10gb", "2g.10gb", 3),
        ("a100.40gb", "4g.20gb", "4g.20gb", 1),
        ("h100.80gb", 4, "1g.20gb", 4),
        ("a30.24gb", 3, "1g.6gb", 3),
        ("rtxpro6000.96gb", 2, "2g.48gb", 2),
    ],
)
def test_a_value_becomes_instances(model, value, name, number):
    assert planner({model: value}).plan(seen(model)).instances == [name] * number


@pytest.mark.parametrize("model", [key for key, model in MODELS.items() if model.shapes])
def test_a_gpu_answers_to_its_own_entry_alone(model):
    others = dict.fromkeys({*MODELS, "a10.40gb", "gh200.141gb"} - {model}, 2)
    assert len(planner(others).plan(seen(model)).instances) == 1
    assert planner(others | {model: "dynamic"}).plan(seen(model)).instances == []


@pytest.mark.parametrize(
    ("model", "memory_mib"), [("a100.40gb", None), ("a100.40gb", 40536), ("h200.141gb", 143000)]
)
def test_a_gpu_that_reports_less_memory_keeps_its_entry(model, memory_mib):
    assert len(planner({model: 7}).plan(seen(model, memory_mib=memory_mib)).instances) == 7


def test_a_profile_that_the_gpu_lacks_is_refused_where_it_was_written():
    with pytest.raises(ConfigError, match=r"^here: GPU 0 .* no profile 1g.5gb; .*1g.6gb"):
        planner({"a30.24gb": "1g.5gb"}).plan(seen("a30"))


def test_a_pending_change_that_is_no_longer_wanted_is_called_off():
    on = seen("a100:7g.40gb")._replace(pending_enabled=False)
    off = seen("a100")._replace(pending_enabled=True)
    assert actions(planner({}).plan(on)) == [Action.ENABLE]
    assert actions(Planner(None, disable=True).plan(off)) == [Action.DISABLE]


def test_nothing_is_removed_when_the_driver_hides_who_uses_the_gpu():
    assert not planner({}).plan(seen("a100:2x3g.20gb", processes=None)).actionable
    assert planner({}).plan(seen("a100:mig", processes=None)).actionable


def test_an_mps_client_is_a_user():
    plan = planner({}).plan(seen("a100", mps_clients=(GpuProcess(41),)))
    assert "pid 41" in plan.obstacle


def test_single_is_warned_about_only_when_slices_would_differ():
    def warnings(*gpus):
        return list(single_warnings([planner({}).plan(seen(gpu)) for gpu in gpus]))

    assert warnings("a100", "a100") == warnings("t4") == []
    assert "may differ between NVIDIA A100" in warnings("a100.80gb", "h100")[0]
    assert "is not in MIG mode" in warnings("a100", "t4")[0]


@pytest.mark.parametrize(("node", "warns"), [("2xa100", False), ("a100,t4", True)])
def test_single_is_judged_before_the_driver_lists_profiles(node, warns):
    plans = [planner({}).plan(partitions_of(gpu)._replace(profiles=())) for gpu in gpus_of(node)]
    assert any(single_warnings(plans)) == warns


@pytest.mark.parametrize(
    "node",
    [
        "2xt4",
        "a100:mig",
        "a100:mig,t4",
        "a100:mig,a100:1g.5gb",
        "a100:1g.5gb,t4",
        "a100:1g.5gb,a100:7x1g.5gb",
        "a100:1g.5gb:3g.20gb",
        "a100.80gb:7x1g.10gb,h100:7x1g.10gb",
        TWO_MODELS,
    ],
)
def test_single_is_warned_about_just_where_the_plugin_would_exit(node):
    gpus = gpus_of(node)
    left_alone = [GpuPlan(partitions_of(gpu), Goal("as it is"), ()) for gpu in gpus]
    assert any(single_warnings(left_alone)) == bool(plugin_single_fault(gpus))


A100 = seen("a100:mig")
shapes = st.tuples(st.sampled_from(A100.profiles), st.lists(st.integers(1, 3), max_size=3))


@given(st.lists(shapes, max_size=7), st.sampled_from([1, 2, 3, 4, 7]))
def test_from_any_state_the_steps_are_in_order_minimal_and_enough(present, number):
    state = {id_: (profile, dict(enumerate(sizes))) for id_, (profile, sizes) in enumerate(present)}

    def plan():
        instances = tuple(
            GpuInstance(id_, profile, 0, tuple(map(ComputeInstance._make, compute.items())))
            for id_, (profile, compute) in state.items()
        )
        return planner({"a100.40gb": number}).plan(A100._replace(instances=instances))

    first = plan()
    wanted = first.goal.profile
    for step in first.steps:
        if step.action is Action.DESTROY_COMPUTE:
            del state[step.instance_id][1][step.compute_id]
        elif step.action is Action.DESTROY_INSTANCE:
            assert state.pop(step.instance_id)[1] == {}
        elif step.action is Action.CREATE_COMPUTE:
            assert state[step.instance_id][1] == {}
            state[step.instance_id][1][0] = wanted.slices
        else:
            assert all(profile == wanted for profile, _ in state.values())
            state[100 + len(state)] = (wanted, {0: wanted.slices})
    assert list(state.values()) == [(wanted, {0: wanted.slices})] * number
    reusable = sum(profile == wanted for profile, _ in present)
    assert actions(first).count(Action.CREATE_INSTANCE) == max(number - reusable, 0)
    assert plan().steps == ()


def test_a_pending_reset_hides_no_warning_of_single():
    (seen,) = map(partitions_of, gpus_of("h100"))
    goal, reset = Goal("", enabled=True, layout=()), Step(Action.AWAIT_RESET, "")
    (warning,) = single_warnings([GpuPlan(seen, goal, (reset,))])
    assert "GPU 0 has no slices" in warning


def test_a_gpu_that_cannot_be_cut_yet_counts_with_the_slices_that_it_has():
    stuck, other = map(partitions_of, gpus_of("h100:7x1g.10gb,h100:3x2g.20gb"))
    waits = GpuPlan(
        stuck, Goal("", True, profiles_unknown=True), (Step(Action.AWAIT_PROFILES, ""),)
    )
    (warning,) = single_warnings([waits, GpuPlan(other, Goal(""), ())])
    assert "1g.10gb and 2g.20gb" in warning
