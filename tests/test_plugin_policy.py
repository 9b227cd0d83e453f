"""When the device plugin is signalled, with the time passed in."""

from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpsd.spec import DaemonSpec, GpuShare
from mpsd.status import DaemonStatus, Phase, State, Status
from mpsd.stock_plugin.policy import Policy, View

GPU = "nvidia.com/gpu"
DEAD, HUNG = 100, 200
SERVING = View("a", {GPU: ("GPU-0",)})


def node(state, *, phase=Phase.RUNNING, uuid="GPU-0", **fields):
    limits = DaemonSpec(GPU, 4, 25, (GpuShare(0, uuid, None),))
    return Status(state is State.READY, (DaemonStatus(GPU, state, limits=limits, **fields),), phase)


READY, DOWN = node(State.READY), node(State.BACKING_OFF, pid=DEAD)
ADOPTED = node(State.READY, adopted=True)
IDLE = Status(True, phase=Phase.IDLE)


def signals(*events, told=None, plugin_started_at=-100.0):
    """The time and view of each signal, given (time, status) or (time, status, config)."""
    policy, sent = Policy(told), []
    ends = [event[0] for event in events[1:]] + [inf]
    for (now, status, *config), end in zip(events, ends, strict=True):
        policy.observe(status, config[0] if config else "a", now, is_alive=lambda pid: pid == HUNG)
        if (at := max(policy.due_at, now)) < end:
            if plugin_started_at <= at and policy.is_behind(plugin_started_at, policy.view):
                policy.signalled(at)
                sent.append((at, policy.view))
            policy.caught_up(policy.view)
    return sent


def times(*events, **options):
    return [at for at, _ in signals(*events, **options)]


def test_ready_is_signalled_at_once_and_only_once():
    events = (0, Status(False)), (0.1, node(State.STARTING)), (0.2, READY), (5, READY)
    assert signals(*events) == [(0.2, SERVING)]


def test_a_daemon_that_stays_down_is_signalled_after_a_second_and_on_its_return():
    events = (0, READY), (10, DOWN), (10.6, node(State.STARTING)), (10.7, DOWN), (20, READY)
    assert signals(*events) == [(0, SERVING), (11, View("a", {})), (20, SERVING)]


def test_a_quick_repair_sends_nothing():
    assert times((0, READY), (10, DOWN), (10.9, READY), (11.5, DOWN), (12.4, READY)) == [0]


@pytest.mark.parametrize(
    ("started_at", "expected"), [(8, []), (9.5, [10.9]), (10.5, [10.9]), (11, [])]
)
def test_a_quick_repair_is_signalled_to_a_plugin_that_looked_during_it(started_at, expected):
    events = (0, READY), (10, DOWN), (10.9, READY)
    assert times(*events, plugin_started_at=started_at) == expected


def test_a_quick_repair_just_after_a_signal_is_signalled():
    assert times((0, READY), (0.1, DOWN), (0.2, READY)) == [0, 0.2]


def test_the_replacement_of_a_hung_daemon_is_signalled_however_quick():
    assert times((0, READY), (10, node(State.STARTING, pid=HUNG)), (10.1, READY)) == [0, 10.1]


def test_a_change_of_config_or_gpus_is_signalled_at_once():
    moved = node(State.READY, uuid="GPU-1")
    assert times((0, READY), (10, READY, "b"), (20, moved, "b"), (30, IDLE, "c")) == [0, 10, 20, 30]


def test_off_is_signalled_only_once_the_old_daemon_has_drained():
    draining = node(State.DRAINING, planned=False)._replace(turning_off=True)
    assert times((0, READY), (10, draining, "off"), (50, IDLE, "off")) == [0, 50]


def test_a_stop_is_signalled_once_the_daemons_are_gone():
    stopping = node(State.DRAINING, phase=Phase.STOPPING)
    stopped = node(State.STOPPED, phase=Phase.STOPPED)
    assert times((0, READY), (10, stopping), (15, stopped)) == [0, 15]


def test_a_stop_with_no_daemon_to_withdraw_sends_nothing():
    stopped = Status(False, phase=Phase.STOPPED)
    assert times((0, Status(False)), (1, stopped)) == []
    assert times((0, Status(False)), (1, stopped), told=SERVING) == [1]


def test_detaching_sends_nothing_even_if_a_signal_was_coming():
    assert times((0, READY), (10, DOWN), (10.5, DOWN._replace(phase=Phase.DETACHED))) == [0]


def test_an_adoption_sends_nothing_however_long_it_takes():
    events = (0, Status(False)), (3, node(State.STARTING, adopted=True)), (9, ADOPTED)
    assert times(*events, told=SERVING) == []


def test_a_config_that_changed_while_mpsd_was_down_is_signalled():
    assert times((0, ADOPTED, "b"), told=SERVING) == [0]


def test_a_daemon_that_died_while_mpsd_was_down_is_signalled():
    assert times((0, node(State.STARTING)), (0.1, READY), told=SERVING) == [0.1]


def test_the_restart_of_an_idle_mpsd_sends_nothing():
    stopped = IDLE._replace(phase=Phase.STOPPED)
    assert times((0, Status(False)), (0.1, IDLE), (5, stopped), told=View("a", {})) == []


@settings(derandomize=True, deadline=None)
@given(
    steps=st.lists(
        st.tuples(st.floats(0.01, 3), st.sampled_from([READY, DOWN, IDLE]), st.sampled_from("ab")),
        min_size=1,
    ),
    started_at=st.floats(-5, 20),
    lag_s=st.floats(0, 0.99),
)
def test_the_plugins_last_look_always_finds_the_final_state(steps, started_at, lag_s):
    events, now = [], 0.0
    for delay_s, status, config in steps:
        events.append((now := now + delay_s, status, config))
    looked_at = max([started_at, *times(*events, plugin_started_at=started_at)]) + lag_s
    seen = [(status is READY, config) for at, status, config in events if at <= looked_at]
    assert seen[-1:] == [(events[-1][1] is READY, events[-1][2])]
