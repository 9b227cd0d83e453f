import pytest

from mpsd.errors import ConfigError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.model import ComputeMode
from mpsd.sim.gpus import SimulatedDriver, parse_node, partitions_of

# From NVIDIA's MIG guide and mig-parted's default config.
PUBLISHED = {
    "a30": "1g.6gb=4 2g.12gb=2 4g.24gb=1",
    "a100.40gb": "1g.5gb=7 1g.10gb=4 2g.10gb=3 3g.20gb=2 4g.20gb=1 7g.40gb=1",
    "a100.80gb": "1g.10gb=7 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1",
    "h100.80gb": "1g.10gb=7 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1",
    "h100.94gb": "1g.12gb=7 1g.24gb=4 2g.24gb=3 3g.47gb=2 4g.47gb=1 7g.94gb=1",
    "h200": "1g.18gb=7 1g.35gb=4 2g.35gb=3 3g.71gb=2 4g.71gb=1 7g.141gb=1",
    "gh200": "1g.12gb=7 1g.24gb=4 2g.24gb=3 3g.48gb=2 4g.48gb=1 7g.96gb=1",
    "b200": "1g.23gb=7 1g.45gb=4 2g.45gb=3 3g.90gb=2 4g.90gb=1 7g.180gb=1",
    "b300": "1g.34gb=7 1g.67gb=4 2g.67gb=3 3g.135gb=2 4g.135gb=1 7g.269gb=1",
    "rtxpro6000": "1g.24gb=4 2g.48gb=2 4g.96gb=1",
    "rtxpro4500": "1g.16gb=2 2g.32gb=1",
    "t4": "",
}


@pytest.mark.parametrize("model", PUBLISHED)
def test_profiles_have_the_published_names_and_counts(model):
    profiles = partitions_of(parse_node(model).gpus[0]).profiles
    plain = {f"{each.name}={each.max_count}" for each in profiles if each.name.endswith("gb")}
    assert plain == set(PUBLISHED[model].split())


def test_a_node_is_numbered_in_order_with_stable_distinct_uuids():
    gpus = parse_node("2xA100-40gb, t4").gpus
    assert [(gpu.index, gpu.memory_mib) for gpu in gpus] == [(0, 40960), (1, 40960), (2, 15360)]
    assert len({gpu.uuid for gpu in gpus}) == 3
    assert gpus[0] == parse_node("a100").gpus[0]


def test_a_model_is_not_taken_for_one_whose_name_begins_alike():
    keys = "a2,a10,a16,a40,a6000,l40,p4,rtx3090,rtx4090,gh200,gb10"
    for key, gpu in zip(keys.split(","), parse_node(keys).gpus, strict=True):
        assert key.removeprefix("rtx") in gpu.name.lower().split()


def test_any_gpu_can_be_described_by_its_memory_and_compute_capability():
    gpus = parse_node("2x20GB-cc8.9,11441mib-cc3.7,32gb-cc12.0").gpus
    assert [(gpu.memory_mib, gpu.compute_major, gpu.compute_minor) for gpu in gpus] == [
        (20480, 8, 9),
        (20480, 8, 9),
        (11441, 3, 7),
        (32768, 12, 0),
    ]


def test_mig_can_be_on_with_or_without_slices():
    off, empty, cut = parse_node("a100,a100:mig,a100:3g.20gb:2x2g.10gb").gpus
    assert (off.mig_enabled, empty.mig_enabled, empty.mig_devices) == (False, True, ())
    placed = [(each.profile.name, each.start) for each in partitions_of(cut).instances]
    assert placed == [("3g.20gb", 4), ("2g.10gb", 0), ("2g.10gb", 2)]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("", "h100.80gb"),
        ("hello", "h100.80gb"),
        ("0xa100", "8xa100.40gb"),
        ("a100,", "not a GPU model"),
        ("9999xt4", "at most 128"),
        ("24gb", "20gb-cc8.9"),
        ("0gb-cc8.6", "20gb-cc8.9"),
        ("24gb-cc8.6:mig", "no MIG"),
        ("a30:1g.6gb+me:2g.12gb+me", "does not fit"),
        ("t4:mig", "no MIG"),
        ("a100:1g.6gb", "1g.5gb"),
        ("a100:8x1g.5gb", "does not fit"),
        ("a100:7g.40gb:1g.5gb", "does not fit"),
    ],
)
def test_a_bad_description_is_refused_with_the_choices(text, hint):
    with pytest.raises(ConfigError, match=hint):
        parse_node(text)


def test_modes_outlive_the_fork_that_set_them(tmp_path):
    node = parse_node("2xt4")
    driver = SimulatedDriver(node, tmp_path / "modes.json")
    wanted = dict.fromkeys((node.gpus[1].uuid, "GPU-other"), ComputeMode.PROHIBITED)
    assert list(call_driver(lambda: driver.set_compute_modes(wanted)).result()) == ["GPU-other"]
    modes = [gpu.compute_mode for gpu in driver.survey().gpus]
    assert modes == [ComputeMode.DEFAULT, ComputeMode.PROHIBITED]


@pytest.mark.parametrize(
    ("model", "profiles"),
    [
        ("gh200", {"1g.12gb", "1g.24gb", "2g.24gb", "3g.48gb", "4g.48gb", "7g.96gb"}),
        ("gb200", {"1g.23gb", "1g.47gb", "2g.47gb", "3g.93gb", "4g.93gb", "7g.186gb"}),
        ("gb300", {"1g.35gb", "1g.70gb", "2g.70gb", "3g.139gb", "4g.139gb", "7g.278gb"}),
    ],
)
def test_the_superchips_have_nvidias_profiles(model, profiles):
    for profile in profiles:
        assert parse_node(f"{model}:{profile}").gpus[0].mig_devices[0].profile == profile
