"""The dashboard's queries, on a real Prometheus that scrapes a busy node over loopback."""

import http.client
import json
import re
import shutil
import socket
from contextlib import closing
from string import Template
from urllib.parse import urlencode

import pytest

from integration.rig import CHECKOUT
from integration.waiting import DEADLINE_S, eventually

DASHBOARD = json.loads((CHECKOUT / "deploy/dashboard.json").read_text())


def free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return ["{}:{}".format(*each.getsockname()) for each in (a, b)]


def query(address, expression):
    with closing(http.client.HTTPConnection(address, timeout=DEADLINE_S)) as connection:
        try:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': expression})}")
        except ConnectionRefusedError:
            return []
        reply = connection.getresponse()
        assert reply.status == 200, reply.read()
        return json.load(reply)["data"]["result"]


def test_every_query_returns_data(node, tenants):
    if not (prometheus := shutil.which("prometheus")):
        pytest.skip("prometheus is not installed")
    mpsd, server = free_addresses()
    job = {"job_name": "mpsd", "scrape_interval": "250ms", "static_configs": [{"targets": [mpsd]}]}
    (config := node.base / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    flags = (f"--config.file={config}", f"--storage.tsdb.path={node.base / 'tsdb'}")
    node.spawn(prometheus, *flags, f"--web.listen-address={server}", name="prometheus")
    node.start("--metrics-listen", mpsd)
    node.wait_ready()
    node.nvml.set_utilization(0, 80)
    tenants.connect(tenants.pod("modest"), 1000)
    tenants.connect(tenants.pod("greedy"), 9000, gpu=1)
    eventually(lambda: query(server, 'mpsd_workload_over_limit{pod="greedy"} == 1'))

    chosen = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = query(server, Template(series).substitute(chosen))
        chosen[variable["name"]] = min(each["metric"][label] for each in found)
    assert chosen == {"node": mpsd, "workload": "team/greedy"}
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 15
    for target in targets:
        expression = Template(target["expr"]).substitute(chosen)
        first, *_ = eventually(lambda e=expression: query(server, e), expression)
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= first["metric"].keys()
