"""Who uses what. The node's GPUs give a client 4096 MiB."""

import os
import signal

from integration.rig import GPU
from integration.waiting import eventually
from integration.workloads import container_id, serve, shown
from mpsd.root.holds import Hold, remove_hold, write_hold
from mpsd.spec import OfferKind, Share
from tests.metrics.scraped import samples, value


def test_each_kind_is_named_with_its_share_and_its_memory(node, tenants):
    serve(node, "--metrics-file", file := node.base / "mpsd.prom")
    node.nvml.set_utilization(0, 63)
    cgroup = tenants.pod("trainer-0")
    pair = [tenants.connect(cgroup, 1000), tenants.connect(cgroup, 500)]
    tenants.connect(f"/system.slice/docker-{container_id('x')}.scope", 300, gpu=1)
    tenants.connect("/system.slice/slurmstepd.scope/job_77/step_0/user/task_0", 200)
    tenants.of(pair[0], lambda pod: pod.pod and pod.memory_mib == 1500)

    report = shown(node, "status")
    assert [(w["kind"], w["name"], w["memory_mib"]) for w in report["workloads"]] == [
        ("container", container_id("x")[:12], 300),
        ("job", "77", 200),
        ("pod", "team/trainer-0", 1500),
    ]
    assert {
        (w["resource"], w["memory_limit_mib"], w["over_limit"]) for w in report["workloads"]
    } == {(GPU, 4096, False)}
    assert report["workloads"][2]["pids"] == [client.pid for client in pair]
    text = node.mpsd("status").stdout
    assert f"pod team/trainer-0 (main) {GPU} 0 25% 1500MiB 4096MiB 2" in " ".join(text.split())
    assert "utilisation: GPU 0 63%, GPU 1 0%" in text

    eventually(lambda: b'hpc_job="77"' in file.read_bytes())
    metrics = file.read_bytes()
    pod = {"namespace": "team", "pod": "trainer-0", "container": "main", "UUID": node.nvml.uuids[0]}
    assert value(metrics, "mpsd_workload_memory_bytes", **pod) == 1500 << 20
    assert value(metrics, "mpsd_gpu_utilization_ratio", gpu="0") == 0.63


def test_status_calls_no_driver_for_what_the_supervisor_has_measured(node, tenants):
    serve(node)
    tenants.connect("/", 300)
    report = node.mpsd("status", env={"LD_LIBRARY_PATH": ""}).stdout
    assert (report.count("300MiB"), "unknown" in report) == (2, False)


def test_what_is_unknown_is_absent_and_processes_of_one_name_are_one_series(node, tenants):
    serve(node, "--metrics-file", file := node.base / "mpsd.prom")
    tenants.connect("/")
    tenants.connect("/")
    workloads = shown(node, "status")["workloads"]
    assert [(w["kind"], w["memory_mib"], w["over_limit"]) for w in workloads] == [
        ("process", None, None)
    ] * 2
    eventually(lambda: value(file.read_bytes(), "mpsd_workload_clients") == 2)
    assert "mpsd_workload_memory_bytes" not in {each.name for each in samples(file.read_bytes())}


def test_a_hold_gives_its_own_limit_and_shows_without_a_client(node, tenants):
    serve(node, "--standalone")
    share = Share(0, node.nvml.uuids[0], 4, 10, 1024, daemon=GPU)
    for pod, resource in (("small", GPU), ("idle", GPU), ("idle", "nvidia.com/other")):
        hold = Hold(resource, pod, OfferKind.MPS, share, confirmed=True)
        write_hold(node.layout, hold._replace(namespace="team", pod=pod, container="main"))
    client = tenants.connect(tenants.pod("small"), 2000)
    small = tenants.of(client, lambda pod: pod.over_limit)
    assert (small.memory_limit_mib, small.active_thread_percentage) == (1024, 10)
    eventually(lambda: len(shown(node, "status")["workloads"]) == 3)
    idle = shown(node, "status")["workloads"][0]
    assert (idle["name"], idle["pids"], idle["memory_mib"]) == ("team/idle", [], None)
    assert node.mpsd("status").stdout.count("holds several shares") == 1


def test_a_nested_pod_is_found_and_one_without_logs_goes_by_its_uid(node, tenants):
    serve(node)
    nested = tenants.connect(f"/docker/{container_id('k3d')}{tenants.pod('inner')}", 10)
    assert tenants.of(nested, lambda workload: workload.pod).name == "team/inner"
    uid = "3f2a9c1e-7b64-4d0a-9e55-0c8d21b7a6f4"
    unknown = tenants.of(tenants.connect(f"/kubepods/pod{uid}/{container_id('y')}", 10))
    assert (unknown.kind, unknown.name, unknown.pod) == ("pod", uid, None)


def test_only_the_report_of_a_loss_takes_a_nested_pod_for_its_node(node, tenants):
    serve(node)
    nested = tenants.connect(f"/docker/{container_id('k3d')}{tenants.pod('inner')}")  # unmeasured
    tenants.of(nested, lambda workload: workload.pod)
    (change,) = shown(node, "plan", "--live")["changes"]
    (daemon,) = shown(node, "status")["daemons"]
    assert daemon["clients"][0]["pod_uid"] == change["clients"][0]["pod_uid"] is not None
    os.kill(daemon["pid"], signal.SIGKILL)
    (lost,) = node.wait_daemon(lambda daemon: daemon.last_loss).last_loss.clients
    assert (lost.pod_uid, lost.container_id) == (None, container_id("k3d"))


def test_without_clients_the_driver_is_left_alone(node, tenants):
    serve(node)
    tenants.connect("/", 10).leave()
    eventually(lambda: not (node.layout.own_dir / "workloads.json").exists())

    def calls_in(probes):
        node.nvml.clear_calls()
        before = node.daemon_log().count("Cmd:get_server_list")
        eventually(lambda: node.daemon_log().count("Cmd:get_server_list") >= before + probes)
        return len(node.nvml.calls("nvmlInit"))

    calls_in(1)
    assert calls_in(6) <= 1  # the supervisor's own rare survey


def test_a_wait_for_the_pods_of_an_earlier_config_shows_as_planned(node):
    whole = Hold(GPU, "unit", OfferKind.WHOLE, Share(0, node.nvml.uuids[0]), confirmed=True)
    write_hold(node.layout, whole)
    node.start("--standalone")
    node.wait_daemon(lambda daemon: daemon.awaits_holds)
    remove_hold(node.layout, whole)
    assert not node.wait_ready().daemons[0].awaits_holds
