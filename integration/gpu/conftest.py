import os
import subprocess
from contextlib import closing

import pytest

from integration.gpu.rig import CONTAINED, LIMIT_MIB, THREADS, GpuNode, survey
from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode

HOST_PID_NAMESPACE = 0xEFFFFFFC


def is_usable(gpu):
    return (
        gpu.compute_major >= 7 and not gpu.mig_enabled and gpu.compute_mode is ComputeMode.DEFAULT
    )


@pytest.fixture(scope="session")
def found():
    """The node's GPUs. Ends the whole run if they will not do, or if mpsd cannot start on them."""
    try:
        found = survey()
        if not found.gpus or not is_usable(found.gpus[0]):
            pytest.fail("GPU 0 must be Volta or later, with MIG off, in the default compute mode")
        with closing(GpuNode(found)) as node:
            node.serve()
    except (HostError, AssertionError, pytest.fail.Exception) as error:
        pytest.exit(str(error), returncode=1)
    return found


@pytest.fixture
def node(found):
    with closing(GpuNode(found)) as node:
        yield node
    assert [gpu.compute_mode for gpu in survey().gpus] == [gpu.compute_mode for gpu in found.gpus]


@pytest.fixture(scope="session")
def multiprocessors(found):
    """GPU 0's, as a job without MPS counts them."""
    with closing(GpuNode(found)) as node:
        return node.job()("multiprocessors")


@pytest.fixture
def check_share(multiprocessors):
    def check_share(job, threads=THREADS, limit_mib=LIMIT_MIB):
        expected = multiprocessors * threads / 100
        assert job("multiprocessors") == pytest.approx(expected, abs=4)  # CUDA rounds it
        assert limit_mib / 2 < job("free") <= limit_mib  # its context counts too
        job("work")

    return check_share


@pytest.fixture
def second_gpu(found):
    return next(filter(is_usable, found.gpus[1:]), None) or pytest.skip("needs two GPUs")


@pytest.fixture
def namespaces():
    if subprocess.run([*CONTAINED, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs root, with the right to make namespaces")


@pytest.fixture
def listed_mib():
    """What NVML's list of MPS clients says that a job uses."""

    def listed_mib(job):
        listed = {each.pid: each.memory_mib for each in survey().gpus[0].mps_clients or ()}
        if job.pid not in listed and os.stat("/proc/self/ns/pid").st_ino != HOST_PID_NAMESPACE:
            pytest.skip("needs the host's PID namespace")
        return listed.get(job.pid)

    return listed_mib


@pytest.fixture
def tell(found, capsys):
    def tell(answer):
        with capsys.disabled():
            print(f"\n[{found.gpus[0].name}, driver {found.driver_version}] {answer}")

    return tell
