import io
import json
import os

import pytest

from mpsd.cli.main import main
from mpsd.gpu.model import Node
from mpsd.nvidia import MIG_STRATEGIES
from mpsd.status import Status
from tests.configs import GPU, TWO_MODELS, entry, gpus_of, mps, settings, sliced, tiered


@pytest.fixture
def mpsd(capsys, monkeypatch):
    """Run a command with this config on standard input."""

    def run(config, *words):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(config.encode())))
        code = main([*map(str, words), "--config-file", "-"])
        return code, *capsys.readouterr()

    return run


def test_the_table_shows_the_overcommit(mpsd):
    config = mps(entry(activeThreadPercentage=50, pinnedDeviceMemoryLimit="10Gi"))
    assert mpsd(config, "plan", "--simulate", "2xa100,t4", "--strict") == (
        0,
        "RESOURCE        GPUS  MODEL                  REPLICAS  THREADS  MEMORY     OVERCOMMIT\n"
        "nvidia.com/gpu  0,1   NVIDIA A100-SXM4-40GB  4         50%      10240 MiB  threads 2x\n"
        "nvidia.com/gpu  2     Tesla T4               4         50%      10240 MiB  threads 2x, "
        "memory 2.67x\n",
        "",
    )


@pytest.mark.parametrize("command", ["plan", "labels"])
def test_the_simulated_driver_is_not_held_against_a_config(mpsd, command):
    code, _, said = mpsd(mps(section="multiUser: true"), command, "--simulate", "a100")
    assert (code, said) == (0, "")


def test_json(mpsd):
    _, out, _ = mpsd(mps() + "flags: {mpsRoot: /m}", "plan", "--simulate", "t4", "--json")
    gpu = {"index": 0, "uuid": gpus_of("t4")[0].uuid, "memory_limit_mib": 3840}
    daemon = {"resource": GPU, "replicas": 4, "active_thread_percentage": 25, "multi_user": False}
    daemon |= {"pipe_dir": "/m/nvidia.com/gpu/pipe", "thread_overcommit": 1}
    daemon |= {"limits_enforced": True, "name": GPU, "priority": "normal"}
    daemon |= {"gpus": [gpu | {"memory_overcommit": 1}]}
    found = json.loads(out)
    assert (found["daemons"], found["warnings"]) == ([daemon], [])
    assert [(offer["resource"], offer["kind"]) for offer in found["offers"]] == [(GPU, "mps")]


def test_tiers_show_what_holds_each_limit_and_their_overcommit_together(mpsd):
    words = "plan", "--simulate", "2xt4", "--standalone", "--strict"
    code, out, _ = mpsd(mps(tiered(devices=1)), *words)
    rows = [" ".join(line.split()).removeprefix("nvidia.com/") for line in out.splitlines()]
    assert (code, *rows[1:4]) == (
        0,
        "large mps 0 Tesla T4 1 100% (daemon) 7680 MiB (daemon) normal threads 1.8x, memory 1.3x",
        "small mps 0 Tesla T4 4 20% (variable) 3072 MiB (variable) low threads 1.8x, memory 1.3x",
        "gpu whole 1 Tesla T4 1 - - - -",
    )
    assert "shed the memory limit" in out
    (daemon,) = json.loads(mpsd(mps(tiered(devices=1)), *words, "--json")[1])["daemons"]
    assert daemon["name"] == f"devices/{gpus_of('t4')[0].uuid[:12]}"
    assert daemon["pipe_dir"] == f"/run/nvidia/mps/{daemon['name']}/pipe"
    assert (daemon["thread_overcommit"], daemon["gpus"][0]["memory_overcommit"]) == (1.8, 1.3)


@pytest.mark.parametrize(
    ("config", "shows_offers"),
    [
        (mps(entry(devices=1, rename="a")), False),
        (mps(entry(priority="low")), True),
        (mps(section="daemonPerGpu: true"), True),
        (sliced(entry(devices=1, rename="a")), True),
    ],
)
def test_offers_are_shown_where_daemons_would_not_tell_all(mpsd, config, shows_offers):
    assert ("KIND" in mpsd(config, "plan", "--simulate", "2xt4", "--standalone")[1]) == shows_offers


def test_time_slicing_beside_mps_is_shown_however_it_picks_its_gpus(mpsd):
    config = """
version: v1
resources: {gpus: [{pattern: '*T4*', name: t4}]}
sharing:
  mps: {resources: [{name: gpu, replicas: 2}]}
  timeSlicing: {resources: [{name: t4, replicas: 4, devices: all}]}
"""
    assert "nvidia.com/t4" in mpsd(config, "plan", "--simulate", "a100,t4", "--standalone")[1]


def test_a_gpu_that_is_in_no_offer_is_a_note(mpsd):
    code, _, err = mpsd(
        mps(entry(devices=1)), "plan", "--simulate=2xt4", "--standalone", "--strict"
    )
    assert (code, err.startswith("mpsd: note: no offer has GPU 1")) == (0, True)


def test_the_path_that_must_fit_is_the_daemons_own(mpsd):
    words = "plan", "--simulate", "t4", "--standalone", "--root", "/" + "r" * 64
    assert mpsd(mps(), *words)[0] == 0
    code, _, err = mpsd(mps(section="daemonPerGpu: true"), *words)
    assert (code, "87 bytes" in err) == (2, True)


def test_no_limit_is_promised_before_volta(mpsd):
    _, out, _ = mpsd(mps(), "plan", "--simulate", "p100")
    assert out.endswith("no limit  no limit  threads 4x, memory 4x\n")
    (daemon,) = json.loads(mpsd(mps(), "plan", "--simulate", "p100", "--json")[1])["daemons"]
    assert (daemon["limits_enforced"], daemon["thread_overcommit"]) == (False, 4)
    assert "replica-memory" not in mpsd(mps(), "labels", "--simulate", "p100")[1]


def test_strict_fails_on_a_warning(mpsd):
    code, _, err = mpsd(mps() + "extra: 1", "plan", "--simulate", "t4")
    assert code == 0
    assert err.startswith("mpsd: warning: standard input:6: extra: ")
    code, out, _ = mpsd(mps() + "extra: 1", "plan", "--simulate", "t4", "--strict", "--json")
    assert (code, len(json.loads(out)["warnings"])) == (2, 1)


def test_a_root_too_long_for_the_daemon_is_refused(mpsd):
    code, out, err = mpsd(mps(), "plan", "--simulate", "t4", "--root", "/" + "r" * 70)
    assert (code, out) == (2, "")
    assert "87 bytes" in err


@pytest.mark.parametrize("faults", [(), ("cannot reach GPU 2",)])
@pytest.mark.parametrize("gpus", [TWO_MODELS, gpus_of("a100:mig,t4")])
@pytest.mark.parametrize("strategy", MIG_STRATEGIES)
def test_no_warning_is_lost_by_not_asking_the_driver(mpsd, monkeypatch, strategy, gpus, faults):
    monkeypatch.setattr("mpsd.cli.offline.survey", lambda *_: Node("580.1", tuple(gpus), faults))
    words = sliced(), "plan", "--strict", "--mig-strategy", strategy
    assert mpsd(*words)[0] == mpsd(*words, "--json")[0]


def test_without_mps_the_driver_is_not_asked(mpsd, monkeypatch):
    monkeypatch.delattr("mpsd.cli.offline.survey")
    assert mpsd(sliced(), "plan")[:2] == (
        0,
        "No MPS daemon: the config uses time-slicing (nvidia.com/gpu at 4 replicas).\n",
    )


@pytest.mark.parametrize("command", [["render"], ["labels", "--simulate", "t4"]])
def test_the_output_is_replaced_only_when_it_differs(mpsd, tmp_path, command):
    path = tmp_path / "new" / "output"
    mpsd(settings(), *command, "--output", path)
    assert path.read_text() == mpsd(settings(), *command)[1]
    with path.open() as first:
        assert "unchanged" in mpsd("# edited\n" + settings(), *command, "--output", path)[2]
        assert mpsd("version: v2", *command, "--output", path)[0] == 2
        assert os.path.samestat(os.fstat(first.fileno()), path.stat())
        mpsd(mps(), *command, "--output", path)
        assert "mps" in path.read_text()
        assert first.read() == mpsd(settings(), *command)[1]
    assert os.listdir(path.parent) == ["output"]


def test_a_link_is_followed_and_a_special_file_left_alone(mpsd, tmp_path):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("target")
    os.mkfifo(pipe)
    assert mpsd("", "render", "--output", link)[0] == 0
    assert (tmp_path / "target").read_text() == "version: v1\n"
    code, _, err = mpsd("", "render", "--output", pipe)
    assert code == 1
    assert "not a regular file" in err
    assert pipe.is_fifo()


def test_the_output_never_replaces_the_config(tmp_path):
    path = tmp_path / "user-data.toml"
    path.write_text(settings())
    assert main(["render", f"--config-file={path}", f"--output={path}"]) == 2
    assert path.read_text() == settings()


def partitioned(*lines):
    return settings('device-partitioning-strategy = "mig"', *(f"mig.profile.{x}" for x in lines))


def test_a_gpu_that_every_mig_entry_misses_is_a_warning(mpsd):
    def warnings(*lines):
        return mpsd(partitioned(*lines), "mig", "plan", "--simulate", "2xa100.80gb")[2].splitlines()

    (warning,) = warnings("a100-40gb = 7")
    assert "NVIDIA A100-SXM4-80GB, so it gets one whole-GPU instance" in warning
    assert warnings() == warnings("a100-40gb = 7", "a100-80gb = 1") == []


@pytest.mark.parametrize(
    ("line", "node", "code", "said"),
    [
        ("a100-40gb = 7", "2xa100.40gb", 0, "the config uses MIG"),
        ('a100-40gb = "1g.6gb"', "a100.40gb", 2, "has no profile 1g.6gb"),
        ("a100-40gb = 7", "a100.40gb,t4", 2, "use the strategy mixed"),
    ],
)
def test_strict_checks_the_mig_settings_too(mpsd, line, node, code, said):
    result, out, err = mpsd(partitioned(line), "plan", "--simulate", node, "--strict")
    assert (result, said in out + err) == (code, True)


@pytest.mark.parametrize(
    ("config", "flags", "why"),
    [
        (sliced(entry(name="foo")), ["--simulate=t4"], "time-slicing (of no device of this node)"),
        (sliced(entry(name="foo"), entry()), [], "time-slicing (nvidia.com/gpu at 4 replicas)"),
        (sliced(entry(name="mig-1g.5gb")), [], "(of no device of this node)"),
        (mps(), ["--simulate=a100:mig", "--standalone", "--mig-strategy=single"], "no such slice"),
        (
            sliced(entry(name="mig-1g.5gb")),
            ["--simulate=a100:7x1g.5gb", "--standalone"],
            "(of no device of this node)",
        ),
    ],
)
def test_why_there_is_no_daemon_agrees_with_the_plan(mpsd, config, flags, why):
    assert why in mpsd(config, "plan", *flags)[1]


def test_why_there_is_no_daemon_goes_by_the_supervisors_strategy(mpsd, monkeypatch, tmp_path):
    status = Status(ready=True, pid=os.getpid(), config_file="/f", mig_strategy="mixed")
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    _, out, _ = mpsd(sliced(entry(name="mig-1g.5gb")), "plan", "--live", "--root", tmp_path)
    assert "nvidia.com/mig-1g.5gb at 4 replicas" in out


@pytest.mark.parametrize("name", ["mig-1g.5gb", "t4"])
@pytest.mark.parametrize("node", [[], ["--simulate=a100:7x1g.5gb"]])
def test_a_name_that_no_node_has_is_a_warning_with_or_without_a_driver(mpsd, name, node):
    code, out, err = mpsd(sliced(entry(name=name)), "plan", "--standalone", "--strict", *node)
    assert (code, name in out, err.count("has no effect")) == (2, False, 1)


@pytest.mark.parametrize("command", [["plan"], ["mig", "plan"]])
@pytest.mark.parametrize(
    ("strategy", "flags", "replicas", "said"),
    [
        ("single", [], 4, "MPS cannot share GPU 0"),
        ("none", ["--standalone"], 4, "MPS cannot share GPU 0"),
        ("single", ["--standalone"], 12, "MPS takes at most 6 clients on slice 0:0"),
        ("mixed", ["--standalone"], 4, "there is no whole GPU"),
        ("single", ["--standalone"], 4, ""),
    ],
)
def test_a_layout_that_would_end_mps_is_a_warning(mpsd, command, strategy, flags, replicas, said):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 7}}]}"
    config = f"{mps(entry(replicas))}flags: {{migStrategy: {strategy}}}\n{layout}\n"
    code, _, err = mpsd(config, *command, "--simulate=a100", *flags)
    assert (code, "once the layout is applied" in err, said in err) == (0, bool(said), True)


def test_a_layout_that_keeps_the_slice_of_mps_is_no_warning(mpsd):
    node = "a100:3g.20gb"
    shared = mps(entry(2, name="mig-3g.20gb", devices=[gpus_of(node)[0].mig_devices[0].uuid]))
    layout = "[{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 2, 3g.20gb: 1}}]"
    config = f"{shared}flags: {{migStrategy: mixed}}\nmig-configs: {{x: {layout}}}\n"
    assert mpsd(config, "plan", "--standalone", "--strict", "--simulate", node)[::2] == (0, "")


def test_a_pattern_may_give_a_name_like_a_slices(mpsd):
    config = sliced(entry(name="mig-t4")) + "resources: {gpus: [{pattern: '*T4*', name: mig-t4}]}"
    assert (
        "this node has nvidia.com/gpu" in mpsd(config, "plan", "--standalone", "--simulate=a100")[2]
    )


def test_disabling_mig_under_mps_on_slices_is_a_warning(mpsd):
    flags = ("--disable", "--standalone", "--mig-strategy=mixed", "--simulate=a100:7x1g.5gb")
    _, _, err = mpsd(mps(entry(2, name="mig-1g.5gb")), "mig", "plan", *flags)
    assert ("MPS will serve nothing" in err, "keep the slices" in err) == (True, True)


def test_a_layout_that_keeps_only_another_slice_is_a_warning(mpsd):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {2g.10gb: 3}}]}"
    config = f"{mps(entry(2, name='mig-3g.20gb'))}flags: {{migStrategy: mixed}}\n{layout}"
    _, _, err = mpsd(config, "plan", "--standalone", "--simulate=a100:3g.20gb:2g.10gb")
    assert "MPS will serve nothing" in err


def test_an_empty_simulation_is_refused_even_with_mps_off(mpsd):
    assert mpsd("", "plan", "--simulate=")[0] == mpsd("", "labels", "--simulate=")[0] == 2


def test_nobody_is_told_to_keep_slices_that_are_not_there(mpsd):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {}}]}"
    config = f"{mps(entry(2))}flags: {{migStrategy: single}}\n{layout}"
    assert "whole, or make the" in mpsd(config, "plan", "--standalone", "--simulate=a100")[2]


@pytest.mark.parametrize("command", [("plan",), ("mig", "plan")])
def test_a_root_that_is_too_long_for_slices_alone_is_foreseen(mpsd, command):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 7}}]}"
    config = f"{mps(entry(2))}flags: {{migStrategy: single}}\n{layout}"
    _, _, err = mpsd(config, *command, "--standalone", "--simulate=a100", f"--root=/{'r' * 63}")
    assert "once the layout is applied: the pipe directory" in err


@pytest.mark.parametrize(("length", "fits"), [(60, True), (61, False)])
def test_the_longest_root_is_the_same_before_and_after_the_slices_are_made(mpsd, length, fits):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 7}}]}"
    config = f"{mps(entry(2))}flags: {{migStrategy: single}}\n{layout}"
    for node in ("a100", "a100:7x1g.5gb"):
        flags = ("--standalone", f"--simulate={node}", f"--root=/{'r' * length}")
        assert ("the pipe directory" not in mpsd(config, "plan", *flags)[2]) == fits


@pytest.mark.parametrize("other", ["a100", "h100:7x1g.10gb"])
def test_a_node_on_which_the_plugin_offers_nothing_fails_strict(mpsd, other):
    flags = ("--strict", "--mig-strategy=single", f"--simulate=a100:7x1g.5gb,{other}")
    code, _, err = mpsd("", "plan", *flags)
    assert (code, "the device plugin will exit" in err) == (2, True)


def test_plan_judges_the_slices_as_they_are_even_if_a_layout_would_cure_them(mpsd):
    layout = "mig-configs: {x: [{devices: all, mig-enabled: true, mig-devices: {1g.5gb: 7}}]}"
    flags = ("--mig-strategy=single", "--simulate=a100:7x1g.5gb,a100")
    assert "will exit" in mpsd(f"version: v1\n{layout}", "plan", *flags)[2]
    assert mpsd(f"version: v1\n{layout}", "mig", "plan", *flags)[2] == ""
