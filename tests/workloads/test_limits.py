"""Which limit a workload is judged against."""

import os
from types import SimpleNamespace

import pytest

from mpsd.kubelet.pods import PodHolds
from mpsd.root.holds import Hold
from mpsd.root.layout import Layout
from mpsd.spec import DaemonSpec, GpuShare, OfferKind, Share
from mpsd.status import Client
from mpsd.workloads.clients import GpuUse
from mpsd.workloads.members import Member, Members
from mpsd.workloads.pods import PodName
from mpsd.workloads.tally import tally
from tests.offers import SMALL, daemon_of, mps, uuid
from tests.statuses import SPEC, status_with


@pytest.mark.parametrize(("old_limits", "over"), [(True, None), (False, True)])
def test_an_adopted_pod_from_before_a_change_is_not_judged_by_todays_share(
    tmp_path, old_limits, over
):
    """As when mpsd's plugin takes over from NVIDIA's, after the replicas were raised."""
    holds = PodHolds(Layout(tmp_path), SimpleNamespace(get=lambda _: mps()), tmp_path)
    name = PodName("team", "old", "main")
    hold = holds.infer(SMALL, f"{uuid(0)}::0")._replace(**name._asdict())
    member = Member(Client(7, 1, old_limits), daemon_of(0), SMALL, name=name)
    uses = {7: [GpuUse(0, uuid(0), hold.share.memory_limit_mib + 1)]}
    (group,) = tally([member], [hold], uses).values()
    assert group.workload.over_limit is over
    assert (group.workload.active_thread_percentage is None) == old_limits


def test_a_workload_with_clients_from_before_and_after_a_change_has_the_looser_limits():
    members = [
        Member(Client(pid, 1), "d", SMALL, job="9", given=DaemonSpec("d", 1, threads, (gpu,)))
        for pid, threads in ((7, 50), (8, 25))
        for gpu in [GpuShare(0, uuid(0), threads * 100)]
    ]
    (group,) = tally(members, [], {}).values()
    assert (group.workload.active_thread_percentage, group.workload.memory_limit_mib) == (50, 5000)


@pytest.mark.parametrize("kind", OfferKind)
def test_a_second_resource_is_one_too_many_only_beside_mps(kind):
    whole = Hold("a", "0", OfferKind.WHOLE, Share(0, "GPU-aa"), pod="p", container="c")
    groups = tally((), (whole, whole._replace(resource="b", kind=kind)), {}).values()
    assert {group.workload.several_shares for group in groups} == {kind == "mps"}


@pytest.mark.parametrize("earlier", [None, SPEC._replace(active_thread_percentage=50)])
def test_an_old_client_has_the_limits_that_the_supervisor_says_it_replaced(tmp_path, earlier):
    members = Members(Layout(tmp_path))
    members.follow(status_with(limits=SPEC._replace(active_thread_percentage=10)).daemons)
    old = Client(os.getpid(), 1, old_limits=True)
    members.follow(status_with(clients=(old,), earlier_limits=earlier).daemons)
    assert [member.given for member in members] == [earlier]
