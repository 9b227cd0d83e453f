import json
import sys
from pathlib import Path

import pytest

from mpsd.cli.status_view import Report, as_json, as_text
from mpsd.root.layout import Layout
from mpsd.spec import Priority
from mpsd.status import Reload, ReloadResult, State
from mpsd.workloads.clients import ClientDetails, GpuUse
from mpsd.workloads.usage import DeviceUse, Workload
from tests.offers import LARGE, SMALL, mps, running
from tests.statuses import HOSTILE, status_with, with_client

CLIENT = ClientDetails(
    77, 4400, True, 1000, "python", "3f2a", "c0" * 32, (GpuUse(2, "GPU-cc", 512),)
)


def report(status, *clients):
    by_daemon = {daemon.key: clients for daemon in status.daemons}
    return Report(Layout(Path("/mps")), status._replace(pid=9), by_daemon)


def test_the_table():
    assert as_text(report(with_client(77, restarts=2), CLIENT), 1e3 + 3725).split("\n") == [
        "ready",
        "supervisor: running, pid 9",
        "config: /etc/mps.yaml, applied 1h2m ago",
        "",
        "RESOURCE        STATE  PID   UPTIME  RESTARTS  GPUS  REPLICAS  THREADS  MEMORY"
        "              CLIENTS",
        "nvidia.com/gpu  ready  4321  1h2m    2         0,2   4         25%      10240MiB,unlimited"
        "  1",
        "",
        "CLIENT  RESOURCE        UID   GPU  MEMORY  LIMITS  COMMAND  WORKLOAD",
        "77      nvidia.com/gpu  1000  2    512MiB  old     python   pod 3f2a",
    ]


def test_a_daemon_is_listed_under_all_of_its_tiers():
    status = running(mps(SMALL, gpus=(0,)), mps(LARGE, gpus=(0,)))
    assert f"\n{SMALL},{LARGE}  ready" in as_text(report(status), 1e3)


def test_a_low_priority_brings_up_the_offers():
    offer = mps(gpus=(0,))
    for priority in Priority:
        share = offer.devices[0]._replace(daemon=offer.resource, priority=priority)
        text = as_text(report(running(offer._replace(devices=(share,)))), 1e3)
        assert ("OFFER" in text) == (priority is Priority.LOW)


def test_a_daemon_that_never_started_shows_why_and_for_how_long():
    status = status_with(state=State.WAITING, reason="pid 5 has GPU 0", pid=None, limits=None)
    text = as_text(report(status), 1e3 + 90)
    assert text.startswith("not ready: pid 5 has GPU 0\n")
    assert text.endswith("nvidia.com/gpu: waiting for 1m30s: pid 5 has GPU 0")


def test_the_json_keeps_its_promised_keys():
    document = json.loads(json.dumps(as_json(report(with_client(77), CLIENT), 1e3 + 5)))
    (daemon,) = document["daemons"]
    assert document["ready"] is True
    assert {"resource", "state", "reason", "pid", "restarts", "clients"} <= daemon.keys()
    assert (daemon["uptime_s"], daemon["pipe_dir"]) == (5, "/mps/nvidia.com/gpu/pipe")
    assert daemon["clients"][0]["gpus"] == [{"index": 2, "uuid": "GPU-cc", "memory_mib": 512}]


def test_the_manual_names_every_key_of_the_json():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    document = as_json(report(with_client(77), CLIENT), 2e3)
    (daemon,) = document["daemons"]
    keys = {*document, *daemon, *daemon["clients"][0]}
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_foreign_text_stays_text_in_every_field():
    def lines(text):
        status = with_client(
            77, state=State.BLOCKED, reason=text, degraded=True, degraded_reason=text
        )
        status = status._replace(
            config_file=text,
            last_reload=Reload(ReloadResult.REFUSED, text, 0, ""),
            warnings=(text,),
            notes={text: text},
        )
        shown = report(status, CLIENT._replace(command=text))._replace(clients_note=text)
        return as_text(shown, 2e3).split("\n")

    assert len(lines(HOSTILE)) == len(lines("plain"))
    assert all(line.isprintable() for line in lines(HOSTILE))


@pytest.mark.parametrize(
    ("terminal", "variables", "coloured"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": ""}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
    ],
)
def test_colour_only_where_it_is_wanted(monkeypatch, terminal, variables, coloured):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    monkeypatch.setattr("os.environ", variables)
    assert ("  \x1b[32mready\x1b[0m  4321" in as_text(report(status_with()), 2e3)) is coloured


def test_the_client_to_evict_is_one_on_the_gpu_where_its_workload_is_over():
    over = DeviceUse(2, "GPU-cc", 512, 256, over_limit=True)
    workload = Workload("pod", "p", "nvidia.com/gpu", (77, 78), over_limit=True, gpus=(over,))
    elsewhere = CLIENT._replace(pid=78, gpus=(GpuUse(0, "GPU-aa", 1),))
    shown = report(with_client(77), CLIENT, elsewhere)._replace(workloads=(workload,))
    assert "`mpsd evict 77`" in as_text(shown, 1e3)
