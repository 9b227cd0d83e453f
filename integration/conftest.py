import os
import subprocess

import pytest

from integration.doubles.control import STAND_IN
from integration.rig import DOUBLES, Node
from integration.workloads import Tenants
from mpsd.host import linux

pytest.register_assert_rewrite("integration.mig_rig")

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000


@pytest.fixture
def control_kind():
    return STAND_IN


@pytest.fixture
def node(control_kind):
    """Two 16 GiB V100s, and a config that shares them four ways; see integration.rig."""
    node = Node(control_kind)
    yield node
    node.close()


@pytest.fixture
def mount(node):
    """Runs mount(8), in a mount namespace that only this test and what it starts can see."""
    home, cwd = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), os.getcwd()
    try:
        linux.libc("unshare", CLONE_NEWNS)
    except PermissionError:
        os.close(home)
        pytest.skip("needs root, with the right to mount")
    try:
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        yield lambda *arguments: subprocess.run(["mount", *arguments], check=True)
    finally:
        linux.libc("unshare", CLONE_FS)  # or setns refuses while a thread of the test lives on
        linux.libc("setns", home, CLONE_NEWNS)
        os.close(home)
        os.chdir(cwd)


@pytest.fixture
def tenants(node, mount):
    return Tenants(node, mount)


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
        item.funcargs["node"].failed = True
        report.sections.append(("the node's logs", item.funcargs["node"].logs()))
    return report
