"""What a plan's devices become in slices, and what a claim's parameters mean."""

import pytest

from mpsd.dra.allocation import allocation_of
from mpsd.dra.slices import devices_of, name_of, slice_of
from mpsd.errors import ConfigError
from mpsd.kubelet.offers import chosen
from mpsd.spec import has_own_daemon
from tests.configs import entry, mps, plan, tiered

PER_GPU = "daemonPerGpu: true"


def devices(text, gpus="a100.40gb"):
    offers = plan(text, gpus, standalone=True, mig_strategy="mixed").offers
    return list(devices_of(chosen(offers, (), has_own_daemon)).values())


def described(text, gpus="a100.40gb"):
    (device,) = devices(text, gpus)
    return slice_of("node", device)["spec"]["devices"][0]


def sizes(device):
    """Each capacity's whole, its default and its most."""
    return {
        name: (each["value"], policy["default"], policy["validRange"]["max"])
        for name, each in device["capacity"].items()
        for policy in [each["requestPolicy"]]
    }


@pytest.mark.parametrize(
    ("given", "threads", "memory", "clients"),
    [
        (entry(4), ("25", "25"), ("10Gi", "10Gi"), "4"),
        (entry(3, activeThreadPercentage=80), ("33", "80"), ("13653Mi", "13653Mi"), "3"),
        (
            entry(2, activeThreadPercentage=10, pinnedDeviceMemoryLimit="75%"),
            ("10", "10"),
            ("20Gi", "30Gi"),
            "2",
        ),
        (tiered(), ("20", "100"), ("8Gi", "20Gi"), "5"),
    ],
)
def test_the_default_is_an_equal_share_and_the_most_is_the_entry_s(given, threads, memory, clients):
    assert sizes(described(mps(given))) == {
        "threads": ("100", *threads),
        "memory": ("40Gi", *memory),
        "clients": (clients, "1", clients),
    }


def test_a_slice_is_described_by_its_own_memory_and_profile():
    text = mps(entry(2, name="mig-3g.20gb"), section="multiUser: true")
    device = described(text, "a100.40gb:3g.20gb")
    attributes = {
        key: value for key, each in device["attributes"].items() for value in each.values()
    }
    assert attributes.items() >= {
        ("migProfile", "3g.20gb"),
        ("computeCapability", "8.0.0"),
        ("multiUser", True),
    }
    assert "A100" in attributes["product"] and attributes["parentUUID"].startswith("GPU-")
    assert device["name"] == attributes["uuid"].lower() and device["name"].startswith("mig-")
    assert sizes(device)["memory"][0] != "40Gi"


def test_only_a_device_with_a_daemon_of_its_own_is_published():
    assert [len(devices(mps(section=each), "2xa100")) for each in ("", PER_GPU)] == [0, 2]


def test_names_fit_the_api():
    (device,) = devices(mps())
    names = {slice_of("n" * 252 + end, device)["metadata"]["name"] for end in "ab"}
    assert [len(name) for name in names] == [253, 253]
    assert name_of("MIG-GPU-1A2b/7/0") == "mig-gpu-1a2b-7-0"


def allocation(*configs, **more):
    result = {"driver": "mpsd.local", "pool": "p", "device": "d", "request": "gpu/big"}
    result |= {"consumedCapacity": {"memory": "1500M"}, **more}
    config = [
        {"source": source, "requests": requests}
        | {"opaque": {"driver": "mpsd.local", "parameters": {"kind": "Any", "priority": priority}}}
        for source, requests, priority in configs
    ]
    results = [result | {"driver": "nic.example.com"}, result]
    return allocation_of(
        {"status": {"allocation": {"devices": {"results": results, "config": config}}}}
    )


@pytest.mark.parametrize(
    ("configs", "priority"),
    [
        ([], None),
        ([("FromClass", ["gpu/big"], "low")], "low"),
        ([("FromClaim", ["gpu"], "normal"), ("FromClass", [], "low")], "normal"),
        ([("FromClass", [], "low"), ("FromClaim", [], None)], "low"),
        ([("FromClaim", ["gpu/small"], "low")], None),
    ],
)
def test_the_claim_s_priority_beats_the_class_s(configs, priority):
    found = allocation(*configs)
    assert (found.priority, found.request, found.memory_mib) == (priority, "gpu", 1431)


def test_admin_access_is_refused():
    with pytest.raises(ConfigError, match="adminAccess"):
        allocation(adminAccess=True)


def test_the_largest_claim_on_tiers_has_the_limits_of_their_daemon():
    (daemon,) = plan(mps(tiered()), "a100.40gb", standalone=True).daemons
    ((_, largest),) = devices(mps(tiered()))
    assert largest[2:6] == (
        daemon.replicas,
        daemon.active_thread_percentage,
        daemon.gpus[0].memory_limit_mib,
        daemon.priority,
    )
