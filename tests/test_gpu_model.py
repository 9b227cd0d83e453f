import pytest

from mpsd.gpu.model import driver_branch, needs_shared_shm
from mpsd.gpu.partitions import profile_suffix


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
