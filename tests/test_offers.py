"""What a node offers: tiers, a daemon per device, slices, time-slicing and whole GPUs."""

import pytest

from mpsd.codec import decode, encode
from mpsd.plan import MissingGpuError, Plan
from mpsd.spec import Offer
from tests.configs import GPU, beside, entry, gpus_of, mps, plan, refusal, sliced, tiered

PER_GPU = "daemonPerGpu: true"
SLICE = "mig-3g.20gb"


def standalone(text, gpus="2xa100", strategy="mixed", **options):
    return plan(text, gpus, standalone=True, mig_strategy=strategy, **options)


def offers(result):
    """Each as in "gpu mps x4 0 1:0"."""
    return [
        " ".join(
            [offer.resource.partition("/")[2], offer.kind, f"x{offer.devices[0].replicas}"]
            + [f"{s.index}" + (f":{s.position}" if s.parent else "") for s in offer.devices]
        )
        for offer in result.offers
    ]


def test_every_kind_side_by_side():
    text = mps(entry(8, rename="batch", devices=[1]), tiered(devices=[2, 3]), entry(3, name=SLICE))
    text = beside(text, entry(10, rename="dev", devices=[4]))
    result = standalone(text, "5xa100,a100:3g.20gb:1g.5gb")
    assert offers(result) == [
        "gpu whole x1 0",
        "batch mps x8 1",
        "large mps x1 2 3",
        "small mps x4 2 3",
        "dev time-slicing x10 4",
        f"{SLICE} mps x3 5:0",
        "mig-1g.5gb whole x1 5:1",
    ]
    assert (result.warnings, result.notes) == ((), ())
    daemons = {daemon.name: daemon for daemon in result.daemons}
    assert len(daemons) == 4
    for offer in result.offers:
        assert offer.fail_requests_greater_than_one == (offer.kind == "mps")
        assert decode(Offer, encode(offer)) == offer
        for share in offer.devices:
            assert (
                share.uuid in daemons[share.daemon].uuids if share.daemon else offer.kind != "mps"
            )


@pytest.mark.parametrize(
    ("text", "gpus", "strategy", "expected"),
    [
        ("", "a100:7g.40gb,t4", "none", ["gpu whole x1 0 1"]),
        ("", "a100:2x3g.20gb", "single", ["gpu whole x1 0:0 0:1"]),
        ("", "a100:2x3g.20gb,t4", "single", []),
        ("", "a100:1g.5gb+me,t4", "mixed", ["mig-1g.5gb.me whole x1 0:0", "gpu whole x1 1"]),
        (sliced(entry(devices=[1], rename="a")), "2xt4", "none", ["gpu time-slicing x4 0 1"]),
        (sliced(entry(name=SLICE)), "a100:3g.20gb", "mixed", [f"{SLICE} time-slicing x4 0:0"]),
        (mps(section="renameByDefault: true"), "2xt4", "none", ["gpu.shared mps x4 0 1"]),
        (beside(mps(), entry(rename="a", devices=[1])), "2xt4", "none", ["gpu mps x4 0 1"]),
    ],
)
def test_without_standalone_the_offers_are_the_stock_plugins(text, gpus, strategy, expected):
    assert offers(plan(text, gpus, mig_strategy=strategy)) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (mps(section=PER_GPU), "f:4: sharing.mps.daemonPerGpu: has no effect"),
        (mps(tiered()), "f:5: sharing.mps.resources[0].tiers: the device plugin will refuse"),
        (beside(mps(), entry(devices=1)), "f:8: sharing.timeSlicing.resources[0]: has no effect"),
    ],
)
def test_without_standalone_mpsds_keys_are_a_warning(text, said):
    (daemon,), (warning,) = plan(text, "2xt4")
    assert (daemon.name, len(daemon.gpus)) == (GPU, 2)
    assert said in warning
    assert "--standalone" in warning


def test_priority_needs_no_standalone():
    result = plan(mps(entry(priority="low")))
    assert (result.daemons[0].priority, result.warnings) == ("low", ())
    assert result.offers[0].devices[0].priority == "low"
    assert plan(mps()).daemons[0].priority == "normal"


def test_a_devices_daemon_is_named_after_it_whatever_else_changes():
    gpus = gpus_of("3xt4")
    two = standalone(mps(section=PER_GPU), gpus[:2]).daemons
    assert [daemon.name for daemon in two] == [f"devices/{gpu.uuid[:12]}" for gpu in gpus[:2]]
    assert standalone(mps(section=PER_GPU), gpus).daemons[:2] == two
    assert standalone(mps(tiered()), gpus).daemons[0].name == two[0].name


def test_devices_whose_uuids_begin_alike_are_named_in_full():
    uuids = ["GPU-1a2b3c4d-0001", "GPU-1a2b3c4d-0002", "1a2b3c4d-0003"]
    gpus = [gpu._replace(uuid=uuid) for gpu, uuid in zip(gpus_of("3xt4"), uuids, strict=True)]
    daemons = standalone(mps(section=PER_GPU), gpus).daemons
    assert [daemon.device_name for daemon in daemons] == [*uuids[:2], "1a2b3c4d"]


@pytest.mark.parametrize("gpus", ["33xt4", "t4,p100"])
def test_a_daemon_per_gpu_serves_what_one_daemon_cannot(gpus):
    assert "daemonPerGpu" in refusal(standalone, mps(), gpus)
    assert len(standalone(mps(section=PER_GPU), gpus).daemons) == len(gpus_of(gpus))


def test_a_tiered_daemon_holds_the_most_of_each_limit():
    wide = "rename: a, replicas: 1, activeThreadPercentage: 90, priority: low"
    deep = "rename: b, replicas: 3, pinnedDeviceMemoryLimit: 12Gi"
    result = standalone(mps(tiered(wide, deep)), "a100")
    (daemon,) = result.daemons
    assert (daemon.resource, daemon.replicas, daemon.priority) == ("nvidia.com/a", 4, "normal")
    assert (daemon.active_thread_percentage, daemon.gpus[0].memory_limit_mib) == (90, 12288)
    a, b = (offer.devices[0] for offer in result.offers)
    assert (a.memory_limit_mib, a.threads_by_variable, a.memory_by_variable) == (10240, False, True)
    assert (b.active_thread_percentage, b.threads_by_variable, b.memory_by_variable) == (
        25,
        True,
        False,
    )
    free = "rename: b, replicas: 1, pinnedDeviceMemoryLimit: none, priority: low"
    (daemon,) = standalone(mps(tiered(wide, free)), "a100").daemons
    assert (daemon.gpus[0].memory_limit_mib, daemon.priority) == (None, "low")


@pytest.mark.parametrize(
    ("text", "holder"),
    [
        (mps(tiered(devices=1)), "large"),
        (mps(tiered(devices=1)), "small"),
        (mps(entry(rename="a", devices=1), section=PER_GPU), "a"),
        (beside(mps(entry(rename="a", devices=1)), entry(rename="b", devices=2)), "a"),
    ],
)
def test_a_count_keeps_its_gpus(text, holder):
    gpus = gpus_of("3xt4")
    (daemon,) = standalone(text, gpus, held={gpus[1].uuid: f"nvidia.com/{holder}"}).daemons
    assert daemon.uuids == (gpus[1].uuid,)


@pytest.mark.parametrize(("name", "strategy"), [(SLICE, "mixed"), ("gpu", "single")])
def test_each_slice_has_its_daemon_and_divides_its_own_memory(name, strategy):
    (gpu,) = gpus_of("a100:2x3g.20gb")
    result = standalone(mps(entry(name=name)), [gpu._replace(numa_node=1)], strategy)
    assert [(daemon.device_name, *daemon.gpus) for daemon in result.daemons] == [
        (piece.uuid[:12], (0, piece.uuid, piece.memory_mib // 4, gpu.uuid))
        for piece in gpu.mig_devices
    ]
    assert ([s.numa_node for s in result.offers[0].devices], result.warnings) == ([1, 1], ())


@pytest.mark.parametrize(
    ("gpus", "driver", "most"),
    [
        ("a100:1g.5gb", "", 6),
        ("a100:1g.10gb", "", 6),
        ("a100:3g.20gb", "", 20),
        ("a100:3g.20gb", "590.1", 25),
        ("a100:7g.40gb", "", 48),
        ("a30:1g.6gb", "", 12),
        ("rtxpro6000:2g.48gb", "", 24),
    ],
)
def test_the_client_limit_is_scaled_to_the_slice(gpus, driver, most):
    assert standalone(mps(entry(most)), gpus, "single", driver_version=driver).daemons
    said = refusal(standalone, mps(entry(most + 1)), gpus, "single", driver_version=driver)
    assert f"at most {most} clients on slice 0:0" in said


TWO_CUT = gpus_of("2xa100:2x3g.20gb")
ABSENT = "MIG-99999999-0000-4000-8000-000000000000"


@pytest.mark.parametrize(("name", "strategy"), [(SLICE, "mixed"), ("gpu", "single")])
@pytest.mark.parametrize(
    ("devices", "expected", "warned"),
    [
        (["1:1", TWO_CUT[0].mig_devices[0].uuid], "0:0 1:1", False),
        ([1], "1:0 1:1", False),
        (3, "0:0 0:1 1:0", False),
        (5, "0:0 0:1 1:0 1:1", True),
        (["0:1", "0:5", ABSENT], "0:1", True),
    ],
)
def test_devices_picks_among_slices(name, strategy, devices, expected, warned):
    result = standalone(mps(entry(name=name, rename="a", devices=devices)), TWO_CUT, strategy)
    assert f"a mps x4 {expected}" in offers(result)
    assert bool(result.warnings) == warned


@pytest.mark.parametrize(
    ("keys", "gpus", "strategy", "said"),
    [
        ({"name": SLICE}, "a100", "mixed", "until there are slices"),
        ({"name": SLICE, "devices": 2}, "a100:mig", "mixed", "until there are slices"),
        ({"name": SLICE}, "a100:7x1g.5gb", "mixed", "this node has nvidia.com/mig-1g.5gb"),
        ({"name": SLICE, "devices": [ABSENT]}, "a100:3g.20gb", "mixed", "no such slice"),
        ({"name": SLICE}, "a100", "none", "use the strategy mixed"),
        ({}, "a100:mig", "single", "no slices yet"),
        ({"devices": [0]}, "a100:mig,t4", "single", "no such slice"),
    ],
)
def test_slices_that_are_not_there_are_a_warning(keys, gpus, strategy, said):
    result = standalone(mps(entry(**keys)), gpus, strategy)
    assert not result.daemons
    assert said in "\n".join(result.warnings)


def test_a_gpu_that_is_not_there_is_still_refused_beside_slices():
    with pytest.raises(MissingGpuError, match="devices lists 9"):
        standalone(mps(entry(devices=[9])), TWO_CUT, "single")


def test_unlike_slices_under_one_name_are_a_warning():
    (warning,) = standalone(mps(), "a100:3g.20gb:1g.5gb", "single").warnings
    assert "1g.5gb and 3g.20gb share a name" in warning


@pytest.mark.parametrize("text", ["", sliced()])
def test_standalone_offers_no_gpu_that_mig_mode_makes_useless(text):
    (offer,) = standalone(text, "a100:mig,t4", "none").offers
    assert [share.index for share in offer.devices] == [1]


def test_time_slicing_beside_mps_counts_only_with_devices():
    text = beside(mps(entry(rename="a", devices=[0])), entry(rename="b"), entry(devices=[1]))
    result = standalone(text)
    assert offers(result) == ["a mps x4 0", "gpu time-slicing x4 1"]
    (warning,) = result.warnings
    assert "f:8: sharing.timeSlicing.resources[0]: has no effect beside" in warning
    assert offers(standalone(beside(mps(), entry(devices="all")))) == ["gpu mps x4 0 1"]


def test_the_rest_is_not_offered_whole_under_the_name_of_shares():
    result = standalone(mps(entry(devices=[0])))
    assert (offers(result), result.warnings) == (["gpu mps x4 0"], ())
    assert "no offer has GPU 1" in result.notes[0]


ENTRY = "f:5: sharing.mps.resources[0]"
TIER = "rename: a, replicas: 25"


@pytest.mark.parametrize(
    ("text", "where", "fix"),
    [
        (mps(tiered(TIER, "rename: b, replicas: 24")), ENTRY, "give them 48 or fewer in all"),
        (mps(tiered(replicas=5)), f"{ENTRY}.replicas", "set it in each tier"),
        (mps(tiered(rename="a")), f"{ENTRY}.rename", "set it in each tier"),
        (mps(tiered(priority="low")), f"{ENTRY}.priority", "set it in each tier"),
        (mps(tiered("replicas: 2")), f"{ENTRY}.tiers[0]", "add `rename:"),
        (mps(tiered("rename: a, replica: 2")), f"{ENTRY}.tiers[0].replica", "mean 'replicas'"),
        (mps(tiered("rename: a, replicas: 0")), f"{ENTRY}.tiers[0].replicas", "1 or more"),
        (mps(tiered(TIER, TIER)), f"{ENTRY}.tiers[1].rename", "its own name"),
        (mps(tiered("rename: a, replicas: 1")), f"{ENTRY}.tiers", "write, say"),
        (mps("name: gpu, tiers: []"), f"{ENTRY}.tiers", "write, say"),
        (mps("name: gpu, tiers: ~"), f"{ENTRY}.tiers", "indent the tiers"),
        (mps(entry(priority="high")), f"{ENTRY}.priority", "normal or low"),
        (mps(section="daemonPerGpu: 2"), "f:4: sharing.mps.daemonPerGpu", "true or false"),
        (
            mps(entry(rename="small", devices=[0]), tiered(devices=[1])),
            "f:6: sharing.mps.resources[1].tiers[1]",
            "its own `rename`",
        ),
        (mps(entry(), tiered(devices=[1])), "f:6: sharing.mps.resources[1]", "its own `devices`"),
        (
            beside(mps(entry(devices=[0])), entry(devices=[1])),
            "f:8: sharing.timeSlicing.resources[0]",
            "one kind of offer; give this entry its own `rename`",
        ),
        (
            beside(mps(), entry(rename="a", devices=[1])),
            "f:8: sharing.timeSlicing.resources[0]",
            "its own `devices`",
        ),
    ],
)
def test_a_refusal_has_file_line_key_and_fix(text, where, fix):
    said = refusal(standalone, text)
    assert said.startswith(f"{where}: ")
    assert fix in said


def test_a_plan_is_still_a_pair_and_keeps_its_offers():
    whole = plan("")
    assert tuple(whole) == ((), ())
    assert whole != Plan()
    assert whole._replace(warnings=("x",)) == Plan((), ("x",), whole.offers)


def test_a_uuid_without_dashes_names_its_gpu():
    uuid = gpus_of("2xa100")[1].uuid
    (daemon,) = standalone(mps(entry(devices=f"[GPU-{uuid[4:].replace('-', '')}]"))).daemons
    assert daemon.uuids == (uuid,)


@pytest.mark.parametrize(
    "text",
    [
        mps(section=PER_GPU),
        mps(entry(rename="other")),
        mps(entry(devices=[1])),
        mps(tiered("rename: a, replicas: 1", "rename: b, replicas: 3")),
        mps() + "resources: {gpus: [{pattern: '*T4*', name: small}]}",
        beside(mps(), entry(name="mig-1g.5gb", devices=[0])),
    ],
)
def test_a_key_that_is_said_to_need_standalone_changes_nothing_without_it(text):
    result, plain = plan(text, "a100,t4"), plan(mps(), "a100,t4")
    assert any("pass --standalone" in warning for warning in result.warnings)
    assert (result.daemons, result.offers) == (plain.daemons, plain.offers)
