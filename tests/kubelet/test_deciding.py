"""The device plugin's graces, preferences and releases, as plain values."""

from types import SimpleNamespace

import pytest

from mpsd.kubelet.health import Health
from mpsd.kubelet.pods import PodHolds, has_ended
from mpsd.kubelet.units import AllocationPolicy, prefer, unit_ids, uuid_of
from mpsd.root.holds import Hold
from mpsd.root.layout import Layout
from mpsd.spec import OfferKind, Share
from mpsd.status import Phase, Status
from tests.offers import SMALL, mps, running, sliced, uuid, whole

UP, DOWN = running(mps()), running(mps(down=[0]))
DEAD, STARTING = UP._replace(pid=None, phase=Phase.STOPPED), Status(False, pid=1)


@pytest.mark.parametrize(
    "story",
    [
        [(0, DOWN, False), (0.1, UP, True)],
        [(0, DEAD, False)],
        [(0, UP, True), (5, DOWN, True), (5.9, DOWN, True), (6, DOWN, False), (7, UP, True)],
        [(0, UP, True), (1, DOWN, True), (1.9, UP, True), (2, DOWN, True), (2.9, DOWN, True)],
        [(0, UP, True), (1, DEAD, True), (10.9, DEAD, True), (11, DEAD, False)],
        [(0, UP, True), (1, DEAD, True), (4, STARTING, True), (5, DOWN, True), (11, DOWN, False)],
        [(0, UP, True), (1, DOWN, True), (2, DOWN, False), (3, DEAD, False)],
        [(0, UP, True), (1, DEAD, True), (2, UP, True), (3, DOWN, True), (4, DOWN, False)],
        [(0, UP._replace(pid=None, phase=Phase.IDLE, ready=True), True)],
        [(0, UP._replace(pid=None, phase=Phase.IDLE), False)],
    ],
)
def test_a_device_stays_listed_through_short_lapses_alone(story):
    health = Health()
    for now, status, listed in story:
        health.observe(status, now)
        assert health.is_listed(health.offers[SMALL], uuid(0)) == listed, now
        assert health.next_change > now


def test_a_name_that_changes_its_kind_inherits_no_grace():
    health, offer = Health(), whole(0, resource=SMALL)
    health.observe(UP, 0)
    held = offer._replace(devices=(offer.devices[0]._replace(healthy=False),))
    health.observe(running(held), 1)
    assert not health.is_listed(held, uuid(0))


@pytest.mark.parametrize(
    ("offer", "size", "required", "gpus"),
    [
        (mps(down=[0]), 1, [], [1]),
        (mps(), 2, [], [0, 0]),
        (mps(), 2, [f"{uuid(1)}::1"], [1, 1]),
        (sliced(0, 1), 3, [], [0, 1, 0]),
        (whole(0, 1, 2, 3), 2, [], [0, 2]),
        (whole(0, 1), 3, [], [0, 1]),
    ],
)
def test_preferences(offer, size, required, gpus):
    available = [each for share in offer.devices for each in unit_ids(offer.kind, share)]
    chosen = prefer(offer, AllocationPolicy.SPREAD, ["unknown", *available], required, size, {})
    assert list(map(uuid_of, chosen)) == list(map(uuid, gpus))
    assert len(set(chosen)) == len(chosen)


@pytest.mark.parametrize(
    ("confirmed", "at", "kubelet_started_at", "ended"),
    [
        (True, 999, 0, True),
        (False, 995, 0, False),
        (False, 989, 0, True),
        (True, 900, 950, False),
        (True, 960, 950, True),
        (True, 900, 930, True),
        (False, 5000, 0, True),  # the clock was set back
    ],
)
def test_when_a_hold_that_a_list_lacks_has_ended(confirmed, at, kubelet_started_at, ended):
    hold = Hold(SMALL, "id", OfferKind.MPS, Share(0, uuid(0)), confirmed=confirmed, at=at)
    assert has_ended(hold, 1000, kubelet_started_at) == ended


@pytest.mark.parametrize(("down", "hurries"), [([], False), ([1], False), ([0], True)])
def test_the_kubelet_is_asked_often_only_for_a_hold_whose_own_share_is_gone(
    tmp_path, down, hurries
):
    offer, health = mps(down=down, strict=False), Health()
    health.observe(running(offer), 0)
    offers = SimpleNamespace(health=health, get=health.offers.get)
    holds = PodHolds(Layout(tmp_path), offers, tmp_path)
    holds.put(Hold(SMALL, f"{uuid(1)}::0", offer.kind, offer.devices[0], confirmed=True))
    assert (holds._patience_s() == 0) == hurries
