import pytest

from mpsd.cli.exec import visible_devices
from mpsd.errors import ConfigError
from tests.statuses import SPEC  # GPUs 0 and 2, which its clients know as 0 and 1


@pytest.mark.parametrize(
    ("wanted", "uuids"),
    [
        (None, "GPU-aa,GPU-cc"),
        ("2", "GPU-cc"),
        ("2, 0", "GPU-cc,GPU-aa"),
        ("GPU-c", "GPU-cc"),
        ("0,GPU-aa", "GPU-aa"),
    ],
)
def test_gpus_are_chosen_by_the_nodes_numbers_and_passed_as_uuids(wanted, uuids):
    assert visible_devices(SPEC, wanted) == uuids


@pytest.mark.parametrize("wanted", ["1", "0,3", "", "-1", "GPU-", "GPU-bb", "MIG-aa"])
def test_a_gpu_outside_the_resource_is_refused(wanted):
    with pytest.raises(ConfigError, match=r"choose from 0 \(GPU-aa\), 2 \(GPU-cc\)"):
        visible_devices(SPEC, wanted)
