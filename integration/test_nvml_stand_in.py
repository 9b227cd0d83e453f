"""The stand-in against NVML's reference and what a real GPU did, where mpsd itself never goes.

A stand-in that let these pass would hide a wrong order of steps.
"""

import os
import subprocess
import sys

import pytest

from integration.doubles.nvml import FakeNvml
from integration.mig_rig import IN_A_CONTAINER

PRELUDE = """
from ctypes import byref, c_uint
from pynvml import *

def refused(code, function, *arguments):
    try:
        function(*arguments)
    except NVMLError as error:
        assert error.value == code, error
    else:
        raise AssertionError(f"{function.__name__} succeeded")

nvmlInit()
off, empty, busy, plain = map(nvmlDeviceGetHandleByIndex, range(4))
ONE, THREE, FOUR, ONE_ME = 19, 9, 5, 20  # profile ids
"""
RULES = {
    "a GPU without MIG": """
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetMigMode, plain)
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceSetMigMode, plain, 1)
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetGpuInstanceProfileInfo, plain, 0, 1)
assert nvmlDeviceGetMaxMigDeviceCount(plain) == nvmlDeviceGetMaxMigDeviceCount(off) == 0
""",
    "a pending mode is not in effect": """
refused(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceSetMigMode, off, 2)
assert nvmlDeviceSetMigMode(off, 1) == NVML_ERROR_RESET_REQUIRED
assert nvmlDeviceGetMigMode(off) == [0, 1]
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceCreateGpuInstance, off, ONE)
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetGpuInstanceById, off, 1)
""",
    "profiles end with invalid argument": """
refused(NVML_ERROR_NOT_SUPPORTED, nvmlDeviceGetGpuInstanceProfileInfo, empty, 5, 1)
refused(NVML_ERROR_INVALID_ARGUMENT, nvmlDeviceGetGpuInstanceProfileInfo, empty, 40, 1)
""",
    "placements may not overlap": """
places, count = (c_nvmlGpuInstancePlacement_t * 8)(), c_uint()
nvmlDeviceGetGpuInstancePossiblePlacements(off, THREE, places, byref(count))
assert [(each.start, each.size) for each in places[: count.value]] == [(0, 4), (4, 4)]
create = nvmlDeviceCreateGpuInstanceWithPlacement
assert nvmlGpuInstanceGetInfo(create(empty, THREE, byref(places[0]))).placement.size == 4
refused(NVML_ERROR_INSUFFICIENT_RESOURCES, create, empty, THREE, byref(places[0]))
refused(NVML_ERROR_INVALID_ARGUMENT, create, empty, FOUR, byref(places[1]))
refused(NVML_ERROR_INSUFFICIENT_RESOURCES, nvmlDeviceCreateGpuInstance, empty, FOUR)
nvmlDeviceCreateGpuInstance(empty, ONE_ME)
refused(NVML_ERROR_INSUFFICIENT_RESOURCES, nvmlDeviceCreateGpuInstance, empty, ONE_ME)
""",
    "compute instances go first": """
instance = nvmlDeviceCreateGpuInstance(empty, ONE)
refused(NVML_ERROR_NOT_FOUND, nvmlDeviceGetMigDeviceHandleByIndex, empty, 0)
compute = nvmlGpuInstanceCreateComputeInstance(instance, 0)
refused(NVML_ERROR_INSUFFICIENT_RESOURCES, nvmlGpuInstanceCreateComputeInstance, instance, 0)
refused(NVML_ERROR_NOT_SUPPORTED, nvmlGpuInstanceCreateComputeInstance, instance, 1)
refused(NVML_ERROR_IN_USE, nvmlGpuInstanceDestroy, instance)
nvmlComputeInstanceDestroy(compute)
nvmlGpuInstanceDestroy(instance)
refused(NVML_ERROR_INVALID_ARGUMENT, nvmlGpuInstanceDestroy, instance)
refused(NVML_ERROR_NOT_FOUND, nvmlDeviceGetGpuInstanceById, empty, 1)
""",
    "a process holds its own instance, and the mode": """
used, idle = (
    nvmlGpuInstanceGetComputeInstanceById(nvmlDeviceGetGpuInstanceById(busy, id), 0)
    for id in (1, 2)
)
refused(NVML_ERROR_IN_USE, nvmlComputeInstanceDestroy, used)
nvmlComputeInstanceDestroy(idle)
assert nvmlDeviceSetMigMode(busy, 0) == NVML_ERROR_IN_USE
assert nvmlDeviceGetMigMode(busy) == [1, 0]
""",
}


@pytest.mark.parametrize("rule", RULES)
def test_the_stand_in_keeps_the_rule(tmp_path, rule):
    nvml = FakeNvml.create(tmp_path / "nvml", "a100,a100:mig,h100:2x3g.40gb,t4")
    nvml.add_process(2, os.getpid(), instance=1)
    script = PRELUDE + RULES[rule]
    subprocess.run([sys.executable, "-c", script], env=os.environ | nvml.env, check=True)


LISTS = """
lists = nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetMPSComputeRunningProcesses_v3
print([[each.pid for each in list_of(plain)] for list_of in lists])
"""


def output_of(nvml, script, launcher=()):
    argv = [*launcher, sys.executable, "-c", PRELUDE + script]
    return subprocess.check_output(argv, env=os.environ | nvml.env, text=True).strip()


@pytest.mark.root
def test_the_compute_list_holds_mps_clients_and_a_container_sees_nobody(tmp_path):
    nvml = FakeNvml.create(tmp_path / "nvml", "4xt4")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        nvml.add_process(3, os.getpid())
        nvml.add_mps_client(3, client.pid)
        assert output_of(nvml, LISTS) == str([[os.getpid(), client.pid], [client.pid]])
        assert output_of(nvml, LISTS, IN_A_CONTAINER) == "[[], []]"


def test_any_lost_gpu_fails_a_look_up_by_uuid(tmp_path):
    nvml = FakeNvml.create(tmp_path / "nvml", "5xt4")
    nvml.lose(4)
    output_of(
        nvml, "refused(NVML_ERROR_GPU_IS_LOST, nvmlDeviceGetHandleByUUID, nvmlDeviceGetUUID(off))"
    )
