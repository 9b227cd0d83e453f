"""What `mpsd incidents` has to say afterwards."""

import os
import shlex
import signal

from integration.doubles.control import STAND_IN, on
from integration.rig import GPU, standalone
from integration.waiting import eventually
from integration.workloads import incidents, shown
from mpsd.status import State

pytestmark = on(STAND_IN)

# After the probe has listed the server, and before it hears of its clients.
_KILLS_WHEN_ASKED = """\
#!/bin/sh
[ $# = 0 ] && [ -e {doomed} ] || exec {binary} "$@"
batch=$(cat)
case "$batch" in *get_client_list*)
    server=$(cat {doomed}); rm {doomed}; kill -KILL "$server"
    while kill -0 "$server" 2>/dev/null; do :; done
esac
echo "$batch" | {binary}
"""


def serve(node, tenants, *flags):
    node.configure(standalone(gpu=(4, [1])))
    mpsd = node.start("--standalone", *flags)
    node.wait_ready()
    clients = [tenants.connect(tenants.pod(name), 100, gpu=1) for name in ("a", "b")]
    for client in clients:
        tenants.of(client, lambda workload: workload.pod)
    return mpsd, clients


def only(node, kind):
    """The one incident, which names both pods."""
    eventually(lambda: incidents(node, kind))
    node.wait_ready()
    (incident,) = shown(node, "incidents")
    assert (incident["kind"], incident["resource"]) == (kind, GPU)
    assert incident["gpu"] == node.nvml.uuids[1]
    assert [each["name"] for each in incident["workloads"]] == ["team/a", "team/b"]
    return incident


def test_a_lost_daemon_is_on_record_after_a_restart(node, tenants):
    mpsd, _ = serve(node, tenants)
    os.kill(node.daemon_pid(), signal.SIGKILL)
    assert "killed by signal 9" in only(node, "daemon-lost")["detail"]
    mpsd.stop()
    node.start("--standalone")
    only(node, "daemon-lost")
    text = node.mpsd("incidents", "--since", "1h").stdout
    assert f"daemon-lost  {GPU} on GPU 1" in text and "pod team/b (main), 100 MiB" in text
    assert node.mpsd("incidents", "--since", "2999-01-01 03:00").stdout == "no incidents\n"
    assert node.mpsd("incidents", "--since", "lately").returncode == 2


def test_a_daemon_lost_while_mpsd_is_away_names_its_pods(node, tenants):
    mpsd, clients = serve(node, tenants, "--on-term", "detach")
    mpsd.stop()
    os.kill(node.daemon_pid(), signal.SIGKILL)
    clients[0].program.wait_log("lost")
    node.start("--standalone")
    only(node, "daemon-lost")


def test_a_crashed_server_is_a_warning_and_an_incident(node, tenants):
    mpsd, clients = serve(node, tenants)
    os.kill(clients[0].server, signal.SIGKILL)
    only(node, "server-lost")
    assert "warning" in next(x for x in mpsd.log.lower().splitlines() if "has crashed" in x)


def test_a_server_that_dies_in_the_middle_of_a_probe_has_its_pods_named(node, tenants):
    doomed, front = node.base / "doomed", node.gate().path
    binary = shlex.quote(str(node.control.path))
    front.write_text(_KILLS_WHEN_ASKED.format(doomed=doomed, binary=binary))
    _, clients = serve(node, tenants)
    doomed.with_suffix(".new").write_text(str(clients[0].server))
    doomed.with_suffix(".new").rename(doomed)
    only(node, "server-lost")


def test_a_fault_names_the_client_that_the_driver_blames(node, tenants):
    _, (_, culprit) = serve(node, tenants)
    culprit.use_bad_pointer()
    assert f"blames pid {culprit.pid} " in only(node, "fault")["detail"]


def test_an_xid_names_those_on_its_gpu(node, tenants):
    serve(node, tenants, "--watch-xids")
    eventually(lambda: len(node.nvml.calls("nvmlDeviceRegisterEvents")) >= 2)
    eventually(lambda: node.nvml.calls("nvmlEventSetWait"))
    node.nvml.raise_xid(1, 31)
    assert only(node, "xid")["detail"].startswith("Xid 31, not fatal")
    node.nvml.raise_xid(0, 31)
    eventually(lambda: len(incidents(node, "xid")) == 2)
    assert incidents(node, "xid")[1].workloads == ()


def test_a_planned_end_is_no_incident(node, tenants):
    mpsd, clients = serve(node, tenants)
    node.configure(standalone(gpu=(4, [0])))
    node.wait_daemon(State.DRAINING)
    for client in clients:
        client.leave()
    node.wait_ready()
    node.connect()
    mpsd.stop()
    assert shown(node, "incidents") == []


def test_a_hung_driver_costs_the_figures_and_evicts_nobody(node, tenants):
    _, (client, _) = serve(node, tenants, "--driver-timeout", "2")
    node.nvml.hang("nvmlInit")
    tenants.of(client, lambda workload: workload.memory_mib is None and workload.over_limit is None)
    status = node.wait_status(lambda status: "memory of workloads" in status.notes)
    assert status.ready and client.undisturbed
    node.nvml.heal()
    tenants.of(client, lambda workload: workload.memory_mib == 100)
