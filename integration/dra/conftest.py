import signal

import pytest

from integration.doubles.api_server import ApiServer
from integration.dra.rig import DraSite
from mpsd.root.status_file import StatusFile
from mpsd.service import Snapshot
from tests.offers import running


@pytest.fixture
def api():
    with ApiServer() as api:
        yield api


@pytest.fixture
def site(node, api):
    site = DraSite(node, api.kubeconfig(node.base))
    yield site
    for driver in site.drivers:
        driver.stop(signal.SIGKILL)
        assert "Traceback" not in driver.log, driver.log


@pytest.fixture
def publish(node):
    """The test plays the supervisor."""
    status_file = StatusFile(node.layout)
    return lambda *offers: status_file.update(Snapshot(running(*offers)))
