"""What `mpsd doctor` says of the kubelet's servers."""

import json
import sys

from mpsd.root.holds import DEVICE_PLUGIN, DRA
from mpsd.root.served import ServedRecord

# In a process of its own, since a process does not see its own locks.
SERVED = """
import json, pathlib, sys
from mpsd.root import layout, served
print(json.dumps(served.read_served(layout.Layout(pathlib.Path(sys.argv[1])))["dra"]))
"""


def test_the_doctor_passes_on_what_each_server_says_of_itself(node):
    def findings():
        checks = json.loads(node.mpsd("doctor", "--json", "--standalone").stdout)["checks"]
        return [(each["verdict"], each["message"]) for each in checks if each["check"] == "plugin"]

    plugin, driver = (ServedRecord(node.layout, owner) for owner in (DEVICE_PLUGIN, DRA))
    assert plugin.begin() and driver.begin()
    plugin.report(["it has a rival"])
    assert findings() == [
        ("fail", "mpsd device-plugin: it has a rival"),
        ("warn", "mpsd dra: it is starting"),
    ]
    driver.claim(["GPU-0", "GPU-1"])  # first: in one process, this drops the other's lock
    plugin.report([])
    driver.report([])
    assert findings() == [
        ("ok", "mpsd device-plugin serves 0 devices"),
        ("ok", "mpsd dra serves 2 devices"),
    ]


def test_two_of_a_server_that_overlap_in_an_upgrade_both_count(node):
    old, new = (ServedRecord(node.layout, DRA, suffix) for suffix in (".1", ".2"))
    assert old.begin() and new.begin()
    old.claim(["GPU-0", "GPU-1"])
    new.claim(["GPU-1", "GPU-2"])
    old.report(["the API server is away"])
    new.report([])
    served = node.spawn(sys.executable, "-c", SERVED, node.root)
    assert served.finish() == 0
    assert json.loads(served.log) == [["GPU-0", "GPU-1", "GPU-2"], ["the API server is away"]]
