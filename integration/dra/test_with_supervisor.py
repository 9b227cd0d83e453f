"""Claims under the real supervisor, with clients that seem to be in their pods."""

from integration.dra.rig import ANY_SIZE
from integration.waiting import eventually
from integration.workloads import incidents, serve, shown
from mpsd.status import State
from tests.metrics.scraped import samples


def test_status_metrics_and_eviction_go_by_the_claim_s_size(node, tenants, api, site):
    node.configure(ANY_SIZE.replace("    resources:", "    onOverLimit: evict\n    resources:"))
    serve(node, "--standalone", "--metrics-file", file := node.base / "mpsd.prom")
    device, daemon = node.nvml.uuids[0].lower(), node.status().offers[0].devices[0].daemon
    claims = (
        api.allocate("small", device, memory="1Gi"),
        api.allocate("large", device, memory="6Gi"),
    )
    assert all(map(site.env, site.start().prepare(*claims)))
    small, large = (
        tenants.connect(tenants.pod(name, namespace="default"), 900, daemon=daemon)
        for name in ("small", "large")
    )
    for client in (small, large):
        tenants.of(client, lambda workload: workload.pod)
    limits = {w["name"]: w["memory_limit_mib"] for w in shown(node, "status")["workloads"]}
    assert limits == {"default/small": 1024, "default/large": 6144}
    metric = "mpsd_workload_memory_limit_bytes"

    def exported():
        return {each.value for each in samples(file.read_bytes()) if each.name == metric}

    eventually(lambda: exported() == {1 << 30, 6 << 30})

    for client in (large, small):
        tenants.uses(client, 2000)
    eventually(lambda: small.terminated and incidents(node, "eviction"))
    assert large.undisturbed


def test_a_drain_waits_for_a_claim_and_admits_its_containers(node, api, site):
    node.configure(ANY_SIZE)
    serve(node, "--standalone", "--when-idle=wait")
    plugin, claim = site.start(), api.allocate("idle", node.nvml.uuids[0].lower())
    (hook,) = site.edits(*plugin.prepare(claim))["hooks"]

    def container_starts():
        return node.spawn(hook["path"], *hook["args"][1:]).finish() == 0

    assert container_starts()
    node.configure("version: v1\n")
    node.wait_status(lambda status: [each.state for each in status.daemons] == [State.DRAINING])
    eventually(lambda: not api.slices())
    node.wait_status(lambda status: "pod default/idle" in status.daemons[0].reason)
    assert container_starts()
    plugin.unprepare(claim)
    node.wait_status(lambda status: not status.daemons)
    assert not container_starts()
