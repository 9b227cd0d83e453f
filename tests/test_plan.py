import pytest

from mpsd.plan.limits import has_multi_user
from tests.configs import GPU, SHARED, entry, gpus_of, limits, mps, plan, refusal, sliced

A100 = gpus_of("a100.40gb")[0]


def node(count, memory_mib, major):
    gpu = A100._replace(memory_mib=memory_mib, compute_major=major)
    return [gpu._replace(index=index, uuid=f"GPU-{index}") for index in range(count)]


@pytest.mark.parametrize(
    ("gpus", "total_mib", "major", "replicas", "threads", "share_mib"),
    [
        (1, 40960, 8, 2, 50, 20480),
        (1, 40960, 8, 4, 25, 10240),
        (1, 40960, 8, 16, 6, 2560),
        (1, 40960, 8, 17, 5, 2409),
        (8, 16384, 7, 2, 50, 8192),
        (8, 16384, 7, 4, 25, 4096),
        (8, 16384, 7, 17, 5, 963),
        (8, 16384, 7, 24, 4, 682),
        (8, 16384, 7, 48, 2, 341),
        (1, 15360, 7, 48, 2, 320),
        (12, 15360, 7, 2, 50, 7680),
        (1, 23028, 8, 7, 14, 3289),
        (4, 23034, 8, 3, 33, 7678),
        (1, 183359, 10, 48, 2, 3819),
        (32, 16384, 7, 2, 50, 8192),
    ],
)
def test_each_replica_gets_an_equal_share(gpus, total_mib, major, replicas, threads, share_mib):
    result = plan(mps(entry(replicas)), node(gpus, total_mib, major))
    assert limits(result) == {GPU: (threads, dict.fromkeys(range(gpus), share_mib))}
    assert result.warnings == ()


def test_each_gpu_is_divided_by_its_own_memory():
    assert limits(plan(mps(entry(24)), "a100.40gb,v100.16gb")) == {GPU: (4, {0: 1706, 1: 682})}


@pytest.mark.parametrize(
    ("text", "resource"),
    [
        (mps(section="renameByDefault: true"), SHARED),
        (mps(entry(name="gpu"), section="renameByDefault: true"), SHARED),
        (mps(entry(rename=SHARED, devices="all"), section="renameByDefault: true"), SHARED),
        (mps(section="renameByDefault: false"), GPU),
        (mps(section="failRequestsGreaterThanOne: true"), GPU),
        (mps(entry(), entry()), GPU),
    ],
)
def test_the_resources_name(text, resource):
    assert (limits(plan(text)), plan(text).warnings) == ({resource: (25, {0: 10240})}, ())


@pytest.mark.parametrize(
    ("text", "resource", "said"),
    [
        (mps(entry(rename="mine")), GPU, ".rename: has no effect"),
        (mps(entry(rename="mine"), section="renameByDefault: true"), SHARED, f"offers {SHARED}"),
        (mps(entry(devices="[0]")), GPU, ".devices: has no effect"),
        (mps(entry(devices="[9]")), GPU, "pass --standalone"),
        (mps() + "resources: {gpus: [{pattern: '*', name: a}]}", GPU, "resources.gpus: has no"),
        (mps(entry(2), entry(4)), GPU, "f:5: sharing.mps.resources[0]: has no effect"),
        (mps(entry(4), entry(2)), GPU, "f:6: sharing.mps.resources[1]: has no effect"),
        (mps(entry(), entry(name="other")), GPU, "no whole GPU is called nvidia.com/other"),
        (mps(entry(), entry(name="mig-1g.5gb")), GPU, "cannot share MIG slices"),
        (sliced(entry(8)) + mps().partition("sharing:\n")[2], GPU, "beside sharing.mps"),
    ],
)
def test_what_the_plugin_ignores_is_ignored_with_a_warning(text, resource, said):
    result = plan(text, "2xa100.40gb")
    assert limits(result) == {resource: (25, {0: 10240, 1: 10240})}
    (warning,) = result.warnings
    assert said in warning


@pytest.mark.parametrize("text", ["", "version: v1", sliced()])
@pytest.mark.parametrize("gpus", [(), "a100:mig"])
def test_without_mps_there_is_nothing_to_plan(text, gpus):
    assert plan(text, gpus, mig_strategy="single") == ((), ())


@pytest.mark.parametrize("standalone", [False, True])
def test_a_node_without_gpus_is_a_warning(standalone):
    result = plan(mps(), (), standalone=standalone)
    assert not result.daemons
    assert "no GPU" in result.warnings[0]


@pytest.mark.parametrize(
    ("text", "gpus", "said"),
    [
        (mps(entry(49)), "a100", "f:5: sharing.mps.resources[0]: 49 replicas, but MPS takes at"),
        (mps(entry(17)), [A100, node(2, 16384, 6)[1]], "at most 16 clients on GPU 1"),
        (mps(), "33xt4", "one daemon takes at most 32"),
        (mps(entry(name="foo")), "a100", "MPS would serve nothing"),
        (mps(entry(name=SHARED)), "a100", "`renameByDefault: true`"),
        (mps(), "a100,a100:mig", "MPS cannot share GPU 1"),
        (mps() + "flags: {migStrategy: single}", "a100:mig", "the MIG strategy is single"),
    ],
)
def test_refusals(text, gpus, said):
    assert said in refusal(plan, text, gpus)


@pytest.mark.parametrize(
    ("strategy", "gpus", "shared", "said"),
    [
        ("single", "2xa100", [0, 1], []),
        ("mixed", "2xa100", [0, 1], ["plugin exits"]),
        ("mixed", "a100:mig", [], ["plugin exits", "no slices"]),
        ("mixed", "a100:mig,a100", [1], ["plugin exits", "no slices"]),
        ("mixed", "a100:7g.40gb,a100", [1], ["plugin exits", "MPS leaves it out"]),
    ],
)
def test_mig_strategies(strategy, gpus, shared, said):
    result = plan(mps() + "flags: {migStrategy: none}", gpus, mig_strategy=strategy)
    assert [gpu.index for daemon in result.daemons for gpu in daemon.gpus] == shared
    assert all(part in warning for part, warning in zip(said, result.warnings, strict=True))


def test_a_mig_gpu_without_slices_is_a_warning_under_mixed_without_mps_too():
    assert "no slices" in plan("", "a100:mig", mig_strategy="mixed").warnings[0]


@pytest.mark.parametrize(
    ("limit", "a100_mib", "t4_mib"),
    [
        ("12Gi", 12288, 12288),
        ("1.5Gi", 1536, 1536),
        ("8000M", 7629, 7629),
        ("512MiB", 512, 512),
        ("50%", 20480, 7680),
        ("12.5%", 5120, 1920),
        ("none", None, None),
    ],
)
def test_limits_apart_from_the_replica_count(limit, a100_mib, t4_mib):
    result = plan(mps(entry(activeThreadPercentage=80, pinnedDeviceMemoryLimit=limit)), "a100,t4")
    assert (limits(result), result.warnings) == ({GPU: (80, {0: a100_mib, 1: t4_mib})}, ())


@pytest.mark.parametrize(
    ("text", "total_mib", "share_mib", "said"),
    [
        (mps(entry(pinnedDeviceMemoryLimit="100Mi")), 16384, 100, "too small to hold a CUDA"),
        (mps(entry(48)), 2048, 42, "too small to hold a CUDA context (about 59 MiB at 2 %"),
        (mps(entry(pinnedDeviceMemoryLimit="20Gi")), 16384, 16384, "more than the memory"),
        (mps(), None, None, "no memory limit on GPU 0"),
        (mps(entry(pinnedDeviceMemoryLimit="50%")), None, None, "no memory limit on GPU 0"),
    ],
)
def test_doubtful_memory_limits(text, total_mib, share_mib, said):
    (daemon,), (warning,) = plan(text, node(1, total_mib, 8))
    assert daemon.gpus[0].memory_limit_mib == share_mib
    assert said in warning


def test_a_size_applies_to_a_gpu_that_cannot_report_its_memory():
    result = plan(mps(entry(pinnedDeviceMemoryLimit="1Gi")), node(1, None, 8))
    assert (limits(result), result.warnings) == ({GPU: (25, {0: 1024})}, ())


@pytest.mark.parametrize(
    ("threads", "mib", "warned"),
    [(2, 59, False), (12, 170, False), (50, 256, True), (50, 512, False), (100, 512, True)],
)
def test_a_context_costs_memory_by_its_thread_share(threads, mib, warned):
    text = mps(entry(activeThreadPercentage=threads, pinnedDeviceMemoryLimit=f"{mib}Mi"))
    assert bool(plan(text).warnings) == warned


def test_before_volta_the_daemon_has_the_plugins_limits_and_they_bind_nobody():
    result = plan(mps(entry(16)), "p100")
    assert limits(result) == {GPU: (6, {0: 1024})}
    assert not result.daemons[0].limits_enforced
    (warning,) = result.warnings
    assert "no thread or memory limits before Volta" in warning
    assert plan(mps(), "v100").daemons[0].limits_enforced


def test_gpus_from_before_volta_need_a_daemon_apart_from_newer_ones():
    assert "GPU 1 (Tesla P100-PCIE-16GB), from before Volta" in refusal(plan, mps(), "t4,p100")
    apart = mps(entry(devices=[0]), entry(devices=[1], rename="old"))
    assert [d.limits_enforced for d in standalone(apart, "t4,p100").daemons] == [True, False]


@pytest.mark.parametrize("driver", ["590.44.01", "615.71.09", "1000.1"])
def test_sixty_clients_from_driver_590(driver):
    assert plan(mps(entry(60)), driver_version=driver).daemons[0].replicas == 60
    assert "at most 60 clients" in refusal(plan, mps(entry(61)), driver_version=driver)
    assert "at most 16 clients" in refusal(plan, mps(entry(17)), "p100", driver_version=driver)


@pytest.mark.parametrize("driver", ["", "unknown", "580.178.04"])
def test_the_driver_that_more_replicas_need_is_named(driver):
    assert "49 to 60 replicas need driver 590" in refusal(
        plan, mps(entry(49)), driver_version=driver
    )
    assert "590" not in refusal(plan, mps(entry(61)), driver_version=driver)


@pytest.mark.parametrize("prefix", ["", "GPU-"])
def test_a_jetsons_uuid_is_found_with_or_without_the_prefix(prefix):
    jetson = A100._replace(uuid=A100.uuid.removeprefix("GPU-"))
    text = mps(entry(devices=[prefix + jetson.uuid]))
    result = standalone(text, [jetson])
    assert (result.daemons[0].uuids, result.warnings) == ((jetson.uuid,), ())
    assert any("will refuse" in line for line in plan(text, [jetson]).warnings) == (not prefix)


@pytest.mark.parametrize(
    ("text", "gpus", "said"),
    [
        (mps(entry(34)), "t4", "leave 32 % of the GPU unused; set `activeThreadPercentage: 3`"),
        (mps(entry(26)), "t4", "26 replicas get 3 % of threads each"),
        (
            mps(section="failRequestsGreaterThanOne: false"),
            "t4",
            "f:4: sharing.mps.failRequestsGreaterThanOne: a container may ask for several "
            "replicas, but a process with two replicas still gets one share",
        ),
        (mps(entry(devices=[1])), "2xt4", "`mpsd device-plugin`"),
    ],
)
def test_a_plan_that_will_disappoint_is_a_warning(text, gpus, said):
    (warning,) = plan(text, gpus).warnings
    assert said in warning


@pytest.mark.parametrize(
    "text",
    [
        mps(entry(34, activeThreadPercentage=2)),
        sliced(entry(34), section="failRequestsGreaterThanOne: false"),
    ],
)
def test_what_was_meant_is_no_disappointment(text):
    assert plan(text).warnings == ()


def test_slices_need_standalone():
    said = refusal(plan, mps(entry(name="mig-3g.20gb")), "a100:2x3g.20gb", mig_strategy="mixed")
    assert "slices need --standalone" in said
    assert "name: nvidia.com/gpu" not in said
    assert "slices need --standalone" in refusal(plan, mps(), "a100:7g.40gb", mig_strategy="single")


def test_multi_user():
    text = mps(section="multiUser: true")
    assert plan(text).daemons[0].multi_user
    assert not plan(mps()).daemons[0].multi_user


@pytest.mark.parametrize("driver", ["550.163.01", "555.42.02"])
@pytest.mark.parametrize("compute_major", [6, 7])
def test_multi_user_is_warned_of_just_where_slurm_leaves_it_out(compute_major, driver):
    gpus = node(1, 16384, compute_major)
    said = plan(mps(section="multiUser: true"), gpus, driver_version=driver).warnings
    assert has_multi_user(gpus[0], driver) == (compute_major == 7 and driver > "555")
    assert has_multi_user(gpus[0], driver) != any("multiUser needs" in each for each in said)
    assert any("needs Volta" in each for each in said) == (compute_major == 6)


def test_multi_user_is_warned_of_where_the_driver_is_known_to_lack_it():
    text = mps(section="multiUser: true")
    assert plan(text).warnings == plan(text, driver_version="555.42.02").warnings == ()
    (warning,) = plan(text, driver_version="550.163.01").warnings
    assert "multiUser needs driver 555 or later, and this is 550.163.01" in warning


def standalone(text, gpus="2xa100,2xt4"):
    return plan(text, gpus, standalone=True)


PATTERNS = "resources: {gpus: [{pattern: '*T4', name: small}, {pattern: 'Tesla*', name: late}]}"
T4_UUID = gpus_of("2xa100,2xt4")[3].uuid


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            mps(entry(rename="a", devices="[1, 0]"), entry(2, rename="b", devices=[T4_UUID])),
            {"a": [0, 1], "b": [3]},
        ),
        (
            mps(entry(rename="a", devices=2), entry(rename="b", devices=[0])),
            {"a": [1, 2], "b": [0]},
        ),
        (mps(entry(devices=[2]), entry(devices=[0])), {"gpu": [0, 2]}),
        (
            mps(entry(), entry(name="small"), section="renameByDefault: true") + PATTERNS,
            {"gpu.shared": [0, 1], "small.shared": [2, 3]},
        ),
        (mps() + "resources: {gpus: [{pattern: 'Tesla T?', name: a}]}", {"gpu": [0, 1, 2, 3]}),
    ],
)
def test_standalone_resources_have_their_own_gpus(text, expected):
    result = standalone(text)
    found = {d.resource.partition("/")[2]: [g.index for g in d.gpus] for d in result.daemons}
    assert (found, result.warnings) == (expected, ())


def test_standalone_can_step_around_a_mig_gpu():
    assert limits(standalone(mps(entry(devices=[1])), "a100:mig,t4")) == {GPU: (25, {1: 3840})}


def test_standalone_gives_a_resource_listed_twice_the_larger_count():
    (daemon,), (warning,) = standalone(mps(entry(8), entry(2)))
    assert daemon.replicas == 8
    assert "listed again" in warning


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (mps(entry(rename="a"), entry(rename="b", devices=[1])), "nvidia.com/a already has it"),
        (mps(entry(devices=[9])), "devices lists 9, but the whole GPUs of nvidia.com/gpu are 0, 1"),
        (mps(entry(devices=[])), "devices lists nothing"),
        (mps(entry(devices=[2])) + PATTERNS, "devices lists 2"),
        (mps(entry(devices=5)), "asks for 5 GPUs"),
        (mps(entry(2, devices=[0]), entry(3, devices=[1])), "its own `rename`"),
        (mps(entry(name="late")) + PATTERNS, "MPS would serve nothing"),
    ],
)
def test_standalone_refusals(text, said):
    assert said in refusal(standalone, text)


def test_a_slice_has_a_name_of_its_own_only_under_mixed():
    text = sliced(entry(name="mig-1g.5gb")) + "flags: {migStrategy: single}"
    assert plan(sliced(entry(name="mig-1g.5gb")), "a100:mig") == ((), ())  # none is stated
    daemons, (warning,) = plan(text, "a100:7x1g.5gb")
    assert daemons == ()
    assert "the MIG strategy single offers only nvidia.com/gpu" in warning
    assert plan(text, "a100:7x1g.5gb", mig_strategy="mixed").warnings == ()


def test_two_spellings_of_one_memory_limit_are_one_limit():
    first, second = (
        entry(2, devices=[gpu], pinnedDeviceMemoryLimit=size)
        for gpu, size in enumerate(("8Gi", "8192Mi"))
    )
    assert standalone(mps(first, second)).daemons
