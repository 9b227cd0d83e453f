import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpsd.gpu.model import GpuProcess, Node
from mpsd.metrics import series as metrics
from mpsd.service import IncidentKind
from mpsd.sim.gpus import parse_node
from mpsd.spec import Offer, OfferKind, Share
from mpsd.status import Client, Hazard, Phase, Reload, ReloadResult, State, Status
from mpsd.workloads.usage import DeviceUse, GpuLoad, Usage, Workload
from tests.metrics.scraped import samples, value
from tests.statuses import HOSTILE, RESOURCE, node_with_client, status_with, with_client

REPOSITORY = Path(__file__).parents[2]
RULES = REPOSITORY / "deploy/alerts.yaml"
MANUAL = REPOSITORY / "docs/metrics.md"


def everything():
    offers = (Offer(RESOURCE, OfferKind.WHOLE, (Share(0, "GPU-aa", healthy=True),)),)
    status = with_client(os.getpid(), state=State.BLOCKED, reason=HOSTILE, recovery_s=0.25)
    use = DeviceUse(0, "GPU-aa", 512, 1024, False)
    workload = Workload("pod", HOSTILE, RESOURCE, active_thread_percentage=25, gpus=(use,))
    usage = Usage((workload,), (GpuLoad(0, "GPU-aa", 50),))
    node = node_with_client(os.getpid())
    return metrics.render(status._replace(offers=offers), node, 2e3, usage, {"fault": 0})


def promtool(*arguments, stdin=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, check=False)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_a_ready_node():
    status = with_client(os.getpid(), restarts=2, server_exits=3, recovery_s=0.25)
    text = metrics.render(status, node_with_client(os.getpid(), 512), 2e3)
    assert value(text, "mpsd_ready") == 1
    assert value(text, "mpsd_heartbeat_timestamp_seconds") == 2e3
    assert value(text, "mpsd_resource_state", resource=RESOURCE, state="ready") == 1
    assert value(text, "mpsd_resource_state", resource=RESOURCE, state="draining") == 0
    assert value(text, "mpsd_resource_restarts_total") == 2
    assert value(text, "mpsd_resource_server_exits_total") == 3
    assert value(text, "mpsd_resource_last_recovery_seconds") == 0.25
    assert value(text, "mpsd_resource_active_thread_ratio") == 0.25
    assert value(text, "mpsd_resource_memory_limit_bytes", gpu="0") == 10 << 30
    assert value(text, "mpsd_resource_memory_limit_bytes", gpu="2") == float("inf")
    assert value(text, "mpsd_resource_clients") == 1
    assert value(text, "mpsd_client_memory_bytes", gpu="0", pid=str(os.getpid())) == 512 << 20
    assert b"mpsd_resource_reason_info" not in text


def test_a_refused_config_counts_from_zero():
    status = status_with()
    assert value(metrics.render(status, None, 0), "mpsd_reloads_total", result="refused") == 0
    refused = Reload(ReloadResult.REFUSED, "line 3", 5e3, "")
    text = metrics.render(status._replace(last_reload=refused, reloads={"refused": 1}), None, 0)
    assert value(text, "mpsd_reloads_total", result="refused") == 1
    assert value(text, "mpsd_last_reload_successful") == 0


def test_a_degraded_resource_gives_its_reason():
    text = metrics.render(status_with(degraded=True, degraded_reason="GPU 2 is lost"), None, 0)
    assert value(text, "mpsd_resource_reason_info", reason="GPU 2 is lost") == 1


def test_a_client_of_two_servers_is_one_series():
    status = status_with(clients=(Client(os.getpid(), 1), Client(os.getpid(), 2)))
    text = metrics.render(status, node_with_client(os.getpid()), 0)
    assert value(text, "mpsd_client_memory_bytes") == 512 << 20


@given(st.text(st.characters(exclude_categories=()), min_size=1) | st.just(HOSTILE * 100))
def test_any_reason_stays_one_label(reason):
    text = metrics.render(status_with(state=State.BLOCKED, reason=reason), None, 0)
    assert all(line.isprintable() and len(line) < 1200 for line in text.decode().split("\n"))
    assert value(text, "mpsd_ready") == 0
    assert value(text, "mpsd_resource_reason_info") == 1


def test_the_manual_lists_exactly_the_metrics_and_labels_that_exist():
    rows = re.findall(r"^\| `(mpsd_\w+)` \|([^|]*)\|", MANUAL.read_text(), re.MULTILINE)
    documented = {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}
    assert documented == {sample.name: set(sample.labels) for sample in samples(everything())}
    assert documented.keys() == metrics.HELP.keys()


def test_rules_and_docs_name_only_metrics_that_exist():
    for path in (RULES, *REPOSITORY.glob("docs/*.md")):
        named = set(re.findall(r"\bmpsd_[a-z_]{3,}\b", path.read_text()))
        assert named <= metrics.HELP.keys(), path


def test_every_alert_is_tested_and_in_the_manual():
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    for path in (MANUAL, Path(__file__).with_name("alerts_test.yaml")):
        assert set(re.findall(r"\bMpsd[A-Z]\w+", path.read_text())) == alerts


def test_promtool_accepts_the_metrics():
    promtool("check", "metrics", stdin=everything())


def test_the_alerts_fire_when_they_should_and_only_then():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yaml"))


def test_a_client_on_a_slice_has_the_slices_uuid_as_its_limit_has():
    (gpu,), clients = parse_node("a100:2x3g.20gb").gpus, (GpuProcess(os.getpid(), 512),)
    idle, used = gpu.mig_devices
    gpu = gpu._replace(mps_clients=clients, mig_devices=(idle, used._replace(mps_clients=clients)))
    text = metrics.render(with_client(os.getpid()), Node("", (gpu,)), 2e3)
    assert value(text, "mpsd_client_memory_bytes", uuid=used.uuid) == 512 << 20


@pytest.mark.parametrize(
    ("phase", "stays", "due"),
    [
        (Phase.RUNNING, False, 1),
        (Phase.IDLE, False, 0),
        (Phase.IDLE, True, 1),
        (Phase.STOPPED, True, 0),
    ],
)
def test_a_heartbeat_is_due_unless_mpsd_may_have_exited(phase, stays, due):
    text = metrics.render(Status(True, phase=phase, stays_for_offers=stays), None, 0.0)
    assert f"\nmpsd_heartbeat_due {due}.0\n" in text.decode()


@pytest.mark.parametrize(
    ("label", "values"), [("state", State), ("phase", Phase), ("kind", [*IncidentKind, *Hazard])]
)
def test_the_alerts_select_label_values_that_exist(label, values):
    used = "|".join(re.findall(rf'\b{label}=~?"([^"]*)"', RULES.read_text())).split("|")
    assert set(used) <= set(values)
