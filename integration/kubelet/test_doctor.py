"""What `mpsd doctor` says of the kubelet's servers."""

import json

from mpsd.root.holds import DEVICE_PLUGIN, DRA, ServedRecord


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
