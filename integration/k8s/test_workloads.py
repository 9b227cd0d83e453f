"""Pods by their names, and the eviction of one, on a real kubelet."""

import json

import pytest

from integration.k8s.cluster import containers, until
from integration.k8s.release import SAMPLE
from tests.offers import DEV, GPU, LARGE, SMALL

pytestmark = pytest.mark.k8s

VALUES = SAMPLE


def test_a_pod_is_named_and_evicted_while_its_neighbour_goes_on(cluster, release):
    supervisor = release.ready("supervisor")
    release.hold_down()  # so that both get GPU 0, whose daemon can have clients
    cluster.guest.run(f"kill -KILL {until(lambda: release.daemon_pids().get(1))}")
    release.offers({GPU: 1, LARGE: 1, SMALL: 5, DEV: 10})
    victim, neighbour = (release.run_client(name, "gpu-small") for name in ("victim", "neighbour"))
    namespace = victim["metadata"]["namespace"]

    def mpsd(*words):
        return cluster.execute(supervisor, "supervisor", "mpsd", *words)

    def clients():
        """With a daemon held down, `status` exits 1."""
        text = cluster.execute(supervisor, "supervisor", "sh", "-c", "mpsd status --json; true")
        workloads = json.loads(text)["workloads"]
        return {w["name"]: w["pids"] for w in workloads if w["pids"] and w["resource"] == SMALL}

    until(lambda: clients().keys() == {f"{namespace}/victim", f"{namespace}/neighbour"})
    before = clients()
    (pid,) = before[f"{namespace}/victim"]
    assert f"pid {pid}: its GPU work has ended, then" in mpsd("evict", f"--pod={namespace}/victim")
    cluster.guest.run(f"! kill -0 {pid} || grep -q zombie /proc/{pid}/status")
    assert clients()[f"{namespace}/neighbour"] == before[f"{namespace}/neighbour"]
    assert containers(cluster.pod("neighbour")) == containers(neighbour)
    assert len(cluster.log(neighbour, "neighbour").splitlines()) == 1
    evictions = [
        each for each in json.loads(mpsd("incidents", "--json")) if each["kind"] == "eviction"
    ]
    assert [each["workloads"][0]["pod"] for each in evictions] == ["victim"]
