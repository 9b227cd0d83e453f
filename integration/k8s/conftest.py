from contextlib import closing

import pytest

from integration.doubles.control import STAND_IN
from integration.k8s.cluster import Cluster, node_guest, until
from integration.k8s.images import build_images
from integration.k8s.loopback import Loopback
from integration.k8s.release import Release
from integration.rig import Node


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    build_images(directory)
    return directory


@pytest.fixture(scope="session")
def cluster(images, tmp_path_factory):
    with closing(Node(STAND_IN)) as machine:
        control = Loopback(machine)
        with node_guest(control) as guest:
            cluster = Cluster(control, guest)
            cluster.start(images, tmp_path_factory.mktemp("cluster"))
            yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "cluster" in item.funcargs:
        report.sections.append(("the cluster's logs", item.funcargs["cluster"].logs()))
    return report


@pytest.fixture(scope="module")
def release(request, cluster, images, tmp_path_factory):
    """mpsd's own chart, with the `VALUES` of the test's module."""
    release = Release(cluster, images, tmp_path_factory.mktemp("release"))
    release.install(request.module.VALUES)
    yield release
    release.end(*(pod for pod in cluster.pods() if pod["metadata"]["namespace"] != "own"))
    release.uninstall()
    until(lambda: not cluster.pods())
    cluster.reset_driver(tmp_path_factory.mktemp("driver"))
