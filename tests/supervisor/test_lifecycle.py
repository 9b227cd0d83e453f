import itertools

import pytest

from mpsd.status import State
from mpsd.supervisor.lifecycle import TRANSITIONS, Event, Life, Outcome


def reachable_from(state):
    seen, pending = {state}, [state]
    while pending:
        here = pending.pop()
        targets = {target for (source, _), target in TRANSITIONS.items() if source is here}
        pending += targets - seen
        seen |= targets
    return seen


@pytest.mark.parametrize("state", State)
def test_every_state_has_a_way_to_every_other(state):
    assert reachable_from(state) == set(State)


def test_only_a_verification_leads_to_ready_and_only_a_drain_to_stopped():
    ways = {state: {e for (_, e), to in TRANSITIONS.items() if to is state} for state in State}
    assert ways[State.READY] == {Event.VERIFIED}
    assert ways[State.STOPPED] == {Event.DRAINED}


@pytest.mark.parametrize("state", sorted(set(State) - {State.DRAINING, State.STOPPED}))
def test_a_daemon_can_be_given_up_at_any_stage(state):
    assert TRANSITIONS[state, Event.UNWANTED] is State.DRAINING


def test_a_pair_outside_the_table_is_a_bug_and_changes_nothing():
    for state, event in set(itertools.product(State, Event)) - TRANSITIONS.keys():
        life = Life(0.0)
        life.state = state
        with pytest.raises(KeyError):
            life.move(Outcome(event), 1.0)
        assert life.state is state


def test_an_outage_is_timed_from_ready_to_ready_but_a_drain_is_none():
    life = Life(0.0)
    for now, event in enumerate(
        [Event.VERIFIED, Event.FAILED, Event.DELAY_ELAPSED, Event.VERIFIED]
    ):
        life.move(Outcome(event), now)
    assert life.recovery_s == 2
    for now, event in [(10, Event.UNWANTED), (20, Event.WANTED), (30, Event.VERIFIED)]:
        life.move(Outcome(event), now)
    assert life.recovery_s == 2
