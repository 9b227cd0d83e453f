import pytest

from mpsd.gpu.model import ComputeMode, GpuProcess, Node, driver_branch
from mpsd.gpu.partitions import profile_suffix
from mpsd.shares import needs_shared_shm
from tests.configs import gpus_of


@pytest.mark.parametrize(
    ("version", "branch", "shared"),
    [
        ("575.57.08", 575, True),
        ("580.178.04", 580, False),
        ("1000.1", 1000, False),
        ("", 0, True),
        ("unknown", 0, True),
    ],
)
def test_what_a_driver_version_means(version, branch, shared):
    assert (driver_branch(version), needs_shared_shm(version)) == (branch, shared)


def test_each_profile_number_of_nvml_has_its_suffix():
    variants = ["+me", "+me", "", "+gfx", "+gfx", "+gfx", "-me", "-me", "+me.all", "+me.all"]
    assert list(map(profile_suffix, range(0x12))) == [""] * 7 + variants + ["+gfx"]


@pytest.mark.parametrize(("mode", "jobs"), [("DEFAULT", []), ("EXCLUSIVE_PROCESS", [41])])
def test_a_job_on_a_slice_is_in_the_way_only_there_and_if_its_gpu_is_exclusive(mode, jobs):
    (gpu,) = gpus_of("a100:2x3g.20gb")
    busy, free = gpu.mig_devices
    slices = busy._replace(processes=(GpuProcess(41),)), free
    gpu = gpu._replace(
        mig_devices=slices, compute_mode=ComputeMode[mode], processes=slices[0].processes
    )
    assert gpu.jobs_in_the_way([busy.uuid], sets_mode=True) == jobs
    assert gpu.jobs_in_the_way([free.uuid], sets_mode=True) == []


def test_the_clients_of_one_slice_are_not_its_neighbours():
    (gpu,) = gpus_of("a100:3x2g.10gb")
    lists = ((), (GpuProcess(7, 100),), None)
    slices = tuple(
        s._replace(mps_clients=each) for s, each in zip(gpu.mig_devices, lists, strict=True)
    )
    node = Node("", (gpu._replace(mig_devices=slices),))
    idle, busy, hidden = (piece.uuid for piece in slices)
    asked = ([idle], [busy, hidden], [idle, hidden], [idle, "GPU-gone"], [])
    assert [node.clients_on(uuids) for uuids in asked] == [[], [7], None, None, None]
