import pytest

from integration.k8s.cluster import Cluster, node_image
from integration.k8s.images import build_images
from integration.vm.guest import Guest


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    build_images(directory)
    return directory


@pytest.fixture(scope="session")
def cluster(images, tmp_path_factory):
    with Guest(node_image(), memory_mib=3072) as guest:
        cluster = Cluster(guest)
        cluster.start(images, tmp_path_factory.mktemp("cluster"))
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and "cluster" in item.funcargs:
        report.sections.append(("the cluster's logs", item.funcargs["cluster"].logs()))
    return report
