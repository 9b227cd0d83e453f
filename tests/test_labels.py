"""integration/test_stock_configs.py compares these with gpu-feature-discovery's."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpsd.labels import make_labels
from mpsd.plan import make_plan
from tests.configs import TWO_MODELS, beside, entry, gpus_of, mps, read, sliced, tiered

A100 = gpus_of("a100.40gb")[0]
NAME = "NVIDIA-A100-SXM4-40GB"


def made(text, node, strategy=None, standalone=False):
    config, gpus = read(text), gpus_of(node)
    plan = make_plan(config, gpus, mig_strategy=strategy, standalone=standalone)
    return make_labels(config, gpus, plan, mig_strategy=strategy, standalone=standalone)


def labels(*arguments, **options):
    lines = made(*arguments, **options).text().splitlines()
    return dict(line.removeprefix("nvidia.com/").split("=") for line in lines)


def basics(found, resource="gpu"):
    return [found[f"{resource}.{k}"] for k in ("product", "count", "replicas", "sharing-strategy")]


def test_a_node_under_mps():
    assert labels(mps(), "8xv100.16gb") == {
        "gpu.compute.major": "7",
        "gpu.compute.minor": "0",
        "gpu.count": "8",
        "gpu.family": "volta",
        "gpu.memory": "16384",
        "gpu.product": "Tesla-V100-SXM2-16GB-SHARED",
        "gpu.replica-memory": "4096",
        "gpu.replicas": "4",
        "gpu.sharing-strategy": "mps",
        "mig.capable": "false",
        "mps.capable": "true",
        "time-slicing.capable": "false",
    }


def test_the_added_labels_alone():
    assert made(mps(), "a100").text(added_only=True) == (
        "nvidia.com/gpu.replica-memory=10240\nnvidia.com/time-slicing.capable=false\n"
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [NAME, "1", "1", "none"]),
        (mps(entry(1)), [NAME, "1", "1", "none"]),
        (sliced(), [f"{NAME}-SHARED", "1", "4", "time-slicing"]),
        (sliced(section="renameByDefault: true"), [NAME, "1", "4", "time-slicing"]),
        (mps(section="renameByDefault: true"), [NAME, "1", "4", "mps"]),
        (mps(entry(rename="ignored")), [f"{NAME}-SHARED", "1", "4", "mps"]),
        (mps(entry(2), entry(8)), [f"{NAME}-SHARED", "1", "8", "mps"]),
    ],
)
def test_sharing(text, expected):
    found = labels(text, "a100")
    assert basics(found) == expected
    for strategy in ("mps", "time-slicing"):
        assert found[f"{strategy}.capable"] == str(expected[3] == strategy).lower()
    assert ("gpu.replica-memory" in found) == (expected[3] == "mps")


@pytest.mark.parametrize(
    ("major", "minor", "family"),
    [
        *((6, 0, "pascal"), (7, 2, "volta"), (7, 5, "turing"), (8, 6, "ampere")),
        *((8, 9, "ada-lovelace"), (9, 0, "hopper"), (10, 3, "blackwell"), (11, 0, "undefined")),
    ],
)
def test_family(major, minor, family):
    gpu = A100._replace(compute_major=major, compute_minor=minor)
    assert labels("", [gpu])["gpu.family"] == family


def test_several_models_give_the_same_labels_in_any_order():
    for order in itertools.permutations(gpus_of("t4,a100,t4,l4")):
        found = labels(mps(), order)
        assert basics(found) == ["Tesla-T4-SHARED", "2", "4", "mps"]
        assert (found["mig.capable"], found["gpu.replica-memory"]) == ("true", "3840")
    assert labels("", "t4,a100") == labels("", "a100,t4")


def test_single_describes_the_slices_as_the_gpu():
    found = labels(sliced(), "2xa100:7x1g.5gb", "single")
    assert basics(found) == [f"{NAME}-MIG-1g.5gb-SHARED", "14", "4", "time-slicing"]
    assert (found["mig.strategy"], found["gpu.slices.gi"]) == ("single", "1")


def test_single_without_mig_is_like_none():
    assert labels(mps(), "a100", "single") == labels(mps(), "a100") | {"mig.strategy": "single"}


@pytest.mark.parametrize(
    ("node", "said"),
    [
        ("a100:mig", "GPU 0 has no slices"),
        ("a100:7g.40gb,a100", "GPU 1 is not in MIG mode"),
        ("a100:3g.20gb:1g.5gb", "1g.5gb and 3g.20gb"),
    ],
)
def test_single_with_unlike_slices_is_invalid(node, said):
    found = labels("", node, "single")
    assert basics(found) == [f"{NAME}-MIG-INVALID", "0", "0", ""]
    assert (found["gpu.memory"], found["gpu.family"]) == ("0", "ampere")
    assert said in made("", node, "single").warnings[0]


def test_slices_of_one_name_on_two_models_are_labelled_though_the_plugin_refuses_them():
    found = labels("", TWO_MODELS, "single")
    assert (found["gpu.count"], "MIG-1g.10gb" in found["gpu.product"]) == ("2", True)
    (warning,) = make_plan(read(""), TWO_MODELS, mig_strategy="single").warnings
    assert "the device plugin will exit" in warning and "differ between GPU models" in warning


def test_unlike_gpus_are_valid_where_they_are_offered():
    found = labels(mps(), "a100:7x1g.5gb,a100", "single", standalone=True)
    assert "INVALID" not in found["gpu.product"] and found["gpu.replicas"] == "4"


def test_mixed_names_each_profile_and_tolerates_an_empty_gpu():
    found = labels(sliced(entry(name="mig-1g.5gb")), "a100:3g.20gb:2x1g.5gb,a100:mig", "mixed")
    assert basics(found, "mig-1g.5gb") == [f"{NAME}-MIG-1g.5gb-SHARED", "2", "4", "time-slicing"]
    assert basics(found, "mig-3g.20gb") == [f"{NAME}-MIG-3g.20gb", "1", "1", "none"]
    assert basics(found) == [NAME, "2", "0", "none"]


def test_standalone_resources_are_labelled_each_under_its_name():
    found = labels(mps(entry(rename="train", devices=[0])), "a100,t4", standalone=True)
    assert basics(found, "train") == [NAME, "1", "4", "mps"]
    assert basics(found) == ["Tesla-T4", "1", "1", "none"]


def test_the_labels_follow_the_offers():
    text = mps(tiered(devices=[0, 1]), entry(3, name="mig-3g.20gb"))
    text = beside(text, entry(9, rename="dev", devices=[2]))
    found = labels(text, "4xa100,a100:2x3g.20gb", "mixed", standalone=True)
    assert basics(found, "large") == [NAME, "2", "1", "mps"]
    assert basics(found, "small") == [NAME, "2", "4", "mps"]
    assert basics(found, "dev") == [NAME, "1", "9", "time-slicing"]
    assert basics(found, "mig-3g.20gb") == [f"{NAME}-MIG-3g.20gb-SHARED", "2", "3", "mps"]
    assert (found["large.replica-memory"], found["small.replica-memory"]) == ("20480", "8192")
    assert (found["gpu.sharing-strategy"], found["time-slicing.capable"]) == ("none", "true")


def test_a_daemon_per_gpu_changes_no_label():
    apart = mps(section="daemonPerGpu: true")
    assert labels(apart, "2xa100", standalone=True) == labels(mps(), "2xa100")


def test_a_key_that_would_be_too_long_is_left_out():
    result = made(mps(entry(rename="a" * 52)), "a100", standalone=True)
    assert max(len(key.partition("/")[2]) for key in result.standard) <= 63
    assert "too long for a label" in result.warnings[0]


def test_what_is_unknown_is_left_out():
    assert not {"gpu.memory", "gpu.replica-memory"} & set(
        labels(mps(), [A100._replace(memory_mib=None)])
    )
    assert labels(mps(), ()) == {}


@settings(derandomize=True, database=None, deadline=None)
@given(st.text() | st.text("aZ9 -_.=\n(", min_size=60), st.sampled_from(["", mps()]))
def test_the_product_is_a_valid_label_whatever_the_gpu_is_called(name, text):
    product = labels(text, [A100._replace(name=name)])["gpu.product"]
    assert re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", product, re.ASCII)
    assert product.endswith("-SHARED") == bool(text)


@pytest.mark.parametrize("name", ["mps", "mig", "time-slicing"])
def test_a_resource_named_like_a_capability_keeps_its_labels(name):
    found = made(mps(entry(rename=name)), "t4", standalone=True).text()
    for label in ("replicas=4", "replica-memory=3840", "capable="):
        assert f"nvidia.com/{name}.{label}" in found


@pytest.mark.parametrize("by_default", ["true", "false"])
def test_a_rename_keeps_a_suffix_of_its_own(by_default):
    text = mps(entry(rename="x.shared"), section=f"renameByDefault: {by_default}")
    found = labels(text, "t4", standalone=True)
    assert (found["x.shared.count"], "x.count" in found) == ("1", False)
