import subprocess

import pytest

from integration.doubles.control import STAND_IN
from integration.rig import DOUBLES, Node


@pytest.fixture
def control_kind():
    return STAND_IN


@pytest.fixture
def node(control_kind):
    """Two 16 GiB V100s, and a config that shares them four ways; see integration.rig."""
    node = Node(control_kind)
    yield node
    node.close()


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    """A directory with a libcuda.so.1 that is a client of the stand-in daemon."""
    directory = tmp_path_factory.mktemp("libcuda")
    output = ["-shared", "-fPIC", "-o", directory / "libcuda.so.1"]
    subprocess.run(["cc", "-Wall", "-Werror", *output, DOUBLES / "libcuda.c"], check=True)
    return directory


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and "node" in item.funcargs:
        report.sections.append(("the node's logs", item.funcargs["node"].logs()))
    return report
