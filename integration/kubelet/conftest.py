import os
import signal
import sys

import pytest

from integration.doubles.kubelet import Kubelet
from integration.waiting import eventually
from mpsd.root.holds import read_holds
from mpsd.root.status_file import StatusFile
from mpsd.service import Snapshot
from tests.offers import running

# mpsd with some of its waits changed: MODULE.NAME=SECONDS,... COMMAND ...
WITH_TIMES = """
import importlib, sys
from mpsd.cli.main import main
for setting in filter(None, sys.argv.pop(1).split(",")):
    name, seconds = setting.split("=")
    module, constant = name.split(".")
    module = importlib.import_module("mpsd.kubelet." + module)
    assert hasattr(module, constant)
    setattr(module, constant, float(seconds))
sys.exit(main())
"""
QUICK_POLLS = ("pods._AWAITED_POLL_S=0.05", "pods.RETRY_S=0.05")


class Site:
    """A kubelet and mpsd's device plugin. The test plays the supervisor."""

    def __init__(self, node, kubelet):
        self.node, self.kubelet = node, kubelet
        self.plugins = []
        self._status = StatusFile(node.layout)

    def publish(self, *offers, **options):
        self.announce(running(*offers, **options))

    def announce(self, status):
        self._status.update(Snapshot(status))

    def lose_supervisor(self):
        """What its death does."""
        os.close(self._status._file._fd)
        self._status = StatusFile(self.node.layout)

    def start(self, *flags, times=()):
        self.plugin = self.node.spawn(
            *(sys.executable, "-c", WITH_TIMES, ",".join((*QUICK_POLLS, *times))),
            *("device-plugin", f"--kubelet-dir={self.kubelet.directory}"),
            *(f"--pod-resources={self.kubelet.pod_resources}", *flags),
            name="plugin",
        )
        self.plugins.append(self.plugin)

    def serve(self, *offers, flags=(), times=()):
        self.publish(*offers)
        self.start(*flags, times=times)
        self.wait_for(*offers)

    def wait_for(self, *offers):
        counts = {o.resource: sum(s.replicas for s in o.devices if s.healthy) for o in offers}
        self.kubelet.wait_for({resource: count for resource, count in counts.items() if count})

    def holds(self):
        return read_holds(self.node.layout)

    def wait_holders(self, *pods):
        eventually(lambda: [hold.pod for hold in self.holds()] == list(pods), f"holds of {pods}")

    def wait_lists(self):
        """Until a list that began after now has been dealt with."""
        before = self.kubelet.lists
        eventually(lambda: self.kubelet.lists >= before + 2)

    def problems(self):
        """What the readiness probe says."""
        probe = self.node.mpsd("device-plugin", "--check")
        assert probe.returncode == bool(probe.stderr)
        return probe.stderr


@pytest.fixture
def site(node):
    with Kubelet() as kubelet:
        site = Site(node, kubelet)
        yield site
        for plugin in site.plugins:
            plugin.stop(signal.SIGKILL)
            assert "Traceback" not in plugin.log, plugin.log


@pytest.fixture
def kubelet(site):
    return site.kubelet
