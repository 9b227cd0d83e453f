"""`mpsd mig` on mig-parted's layouts, through the real pynvml, on the C stand-in."""

import json
import re
import shlex
import signal
import sys
import textwrap

import pytest

from integration.mig_rig import apply, assert_converged, configure, job, status
from integration.rig import MPSD, sharing, standalone
from integration.waiting import eventually, wait_gone
from mpsd.host import config_file


def layouts(**named):
    """Each layout is a list of (selection, slices), where no slices is MIG off."""
    lines = ["version: v1", "mig-configs:"]
    for name, rules in named.items():
        lines.append(f"  {name}:")
        for selection, slices in rules:
            what = "false" if slices is None else f"true, mig-devices: {json.dumps(slices)}"
            lines.append(f"  - {{{selection}, mig-enabled: {what}}}")
    return "\n".join(lines) + "\n"


def on_all(slices):
    return [("devices: all", slices)]


def set_up(node, gpus, rules):
    configure(node, gpus, {})
    node.configure(layouts(only=rules))


def slices(node):
    return [sorted(piece["profile"] for piece in gpu["slices"]) for gpu in status(node)]


def test_each_gpu_gets_the_layout_that_selects_it(node):
    gpus = "h100:7g.80gb,h100:1g.10gb,rtxpro6000,h200:2g.35gb,t4"
    rules = [
        # In this order, first come, first served would leave no place for the 4g.
        ('devices: all, device-filter: "0x233010DE"', {"3g.40gb": 1, "4g.40gb": 1}),
        ("devices: [1, 4]", None),
        ("devices: [2]", {"1g.24gb-me": 2, "2g.48gb+me.all": 1}),
    ]
    set_up(node, gpus, rules)
    real = node.mpsd("mig", "plan", "--json")
    assert real.stdout == node.mpsd("mig", "plan", "--json", "--simulate", gpus).stdout
    assert "no item of the layout selects GPU 3" in apply(node).stderr
    assert slices(node) == [
        ["3g.40gb", "4g.40gb"],
        [],
        ["1g.24gb-me", "1g.24gb-me", "2g.48gb+me.all"],
        ["2g.35gb"],
        [],
    ]
    assert node.nvml.mig_mode(1) == (False, False)
    assert_converged(node)


def test_slices_that_fit_are_kept(node):
    set_up(node, "h100:2g.20gb:2g.20gb:1g.10gb", on_all({"2g.20gb": 2, "3g.40gb": 1}))
    before = [piece["uuid"] for piece in status(node)[0]["slices"]]
    apply(node)
    assert [piece["uuid"] for piece in status(node)[0]["slices"]][:2] == before[:2]
    assert len(node.nvml.calls("nvmlGpuInstanceDestroy")) == 1
    assert slices(node) == [["2g.20gb", "2g.20gb", "3g.40gb"]]


def test_an_impossible_layout_exits_2_before_any_gpu_is_touched(node):
    rules = [("devices: [0]", {"1g.10gb": 7}), ("devices: [1]", {"3g.40gb": 2, "1g.10gb": 1})]
    set_up(node, "2xh100", rules)
    assert re.search(r"config.yaml:5: .*GPU 1 .* has no room", apply(node, code=2).stderr)
    assert node.nvml.changing_calls() == []


def test_a_layout_waits_for_the_reset_and_for_the_jobs(node):
    set_up(node, "a100,a100:7g.40gb", on_all({"3g.20gb": 1, "1g.5gb": 3, "1g.5gb+me": 1}))
    user = job(node, 1, instance=1)
    assert f"in use by pid {user.pid}" in apply(node, code=1).stderr
    assert [gpu["state"] for gpu in status(node)] == ["needs-reset", "differs"]
    user.finish()
    node.nvml.reset()
    apply(node)
    assert slices(node) == [["1g.5gb"] * 3 + ["1g.5gb+me", "3g.20gb"]] * 2


@pytest.mark.parametrize("changes", [1, 3, 4, 5])
def test_compute_instances_are_made_even_after_a_kill(node, changes):
    wanted = {"1c.3g.40gb": 1, "2c.3g.40gb": 1, "2c.4g.40gb": 2}
    set_up(node, "h100:3g.40gb", on_all(wanted))
    node.nvml.pause_after(changes)
    killed = node.spawn(*MPSD, "mig", "apply")
    (paused,) = eventually(lambda: node.nvml.calls("paused"))
    killed.stop(signal.SIGKILL)
    wait_gone(paused.pid)
    node.nvml.pause_after(None)
    apply(node)
    assert slices(node) == [["1c.3g.40gb", "2c.3g.40gb", "2c.4g.40gb", "2c.4g.40gb"]]


def test_a_driver_that_lists_profiles_only_in_mig_mode_gets_its_layout(node):
    set_up(node, "h100", on_all({"1g.10gb": 1, "4g.40gb": 1}))
    node.nvml.hide_profiles_until_mig_is_on()
    apply(node)
    assert slices(node) == [["1g.10gb", "4g.40gb"]]


def test_watch_takes_a_layout(node):
    set_up(node, "h100", on_all({"1g.10gb": 2, "3g.40gb": 1}))
    labels = node.base / "labels"
    flags = ("--interval=0.2", "--mig-strategy=mixed", "--labels-file", labels)
    node.spawn(*MPSD, "mig", "watch", *flags).wait_log("MIG is off")
    apply(node)
    eventually(lambda: "nvidia.com/mig-1g.10gb.count=2" in labels.read_text())


class TestBesideSharingSettings:
    LAYOUTS = layouts(halves=on_all({"3g.40gb": 2}), whole=on_all(None))
    ON_SLICES = (
        "version: v1\nflags: {migStrategy: mixed}\n"
        "sharing: {mps: {resources: [{name: nvidia.com/mig-3g.40gb, replicas: 3}]}}\n"
    )

    @pytest.fixture(autouse=True)
    def an_h100(self, node):
        configure(node, "h100", {})
        self.file = node.base / "layouts.yaml"
        self.file.write_text(self.LAYOUTS)

    def test_the_unit_takes_a_file_of_its_own_from_its_environment(self, node):
        node.configure(self.ON_SLICES)
        units = node.base / "units"
        installed = node.mpsd("install", "--dest", units, "--executable", "/usr/bin/mpsd")
        assert installed.returncode == 0, installed.stderr
        start = re.search('"/usr/bin/mpsd" (.*)', (units / "mpsd-mig.service").read_text())[1]
        node.env |= {"MPSD_LAYOUT_FILE": str(self.file), "MPSD_LAYOUT_NAME": "halves"}
        (node.base / "bin/systemctl").write_text("#!/bin/sh\necho 0\n")  # the plugin is not up
        result = node.mpsd(*shlex.split(start))
        assert result.returncode == 0, result.stderr
        assert slices(node) == [["3g.40gb"] * 2]

    def test_the_daemons_are_found_by_the_root_of_the_sharing_settings(self, node):
        node.configure(sharing() + f"flags: {{mpsRoot: {node.root}}}\n")
        node.start_daemon()
        del node.env["MPSD_ROOT"]
        refused = apply(node, "--layout-file", self.file, "--layout-name=halves", code=1)
        assert "in use by the MPS daemon" in refused.stderr

    def test_an_idle_daemon_under_another_root_is_in_the_way(self, node):
        node.configure(sharing())
        node.start()
        node.wait_ready()
        layout = ("--layout-file", self.file, "--layout-name=halves")
        refused = apply(node, *layout, "--root", node.base / "elsewhere", code=1)
        assert "in use by another mpsd" in refused.stderr and "mpsd stop" not in refused.stderr

    def test_the_root_of_a_broken_config_is_still_looked_at(self, node):
        node.configure(sharing(replicas="many") + f"flags: {{mpsRoot: {node.root}}}\n")
        node.start_daemon()
        del node.env["MPSD_ROOT"]
        assert "MPS daemon" in node.mpsd("mig", "status").stdout

    @pytest.mark.parametrize(("names_it", "user"), [(True, "MPS daemon"), (False, "another mpsd")])
    def test_a_piped_config_names_the_root_as_a_file_does(self, node, names_it, user):
        node.configure(sharing() + f"flags: {{mpsRoot: {node.root}}}\n")
        node.start()
        node.wait_ready()
        del node.env["MPSD_ROOT"]
        root = node.root if names_it else node.base / "elsewhere"
        (path := node.base / "new.yaml").write_text(f"flags: {{mpsRoot: {root}}}")
        with path.open() as text:
            words = ("mig", "status", "--config-file", "-")
            piped = node.spawn(sys.executable, "-m", "mpsd", *words, stdin=text)
        piped.finish()
        assert user in piped.log
        assert piped.log == node.mpsd("mig", "status", "--config-file", path).stdout

    def test_the_labels_are_planned_for_the_driver_that_is_loaded(self, node):
        node.nvml.load_driver("590.44.01")  # an older one takes 20 clients on such a slice
        node.configure(self.ON_SLICES.replace("replicas: 3", "replicas: 24"))
        labels = node.base / "labels"
        layout = ("--layout-file", self.file, "--layout-name=halves")
        apply(node, *layout, "--standalone", "--labels-file", labels)
        assert "mig-3g.40gb.replicas=24\n" in labels.read_text()

    def test_one_values_file_holds_both(self, node):
        def held(key, text):
            return f"  config:\n    data:\n      {key}: |-\n{textwrap.indent(text, ' ' * 8)}"

        node.configure(
            f"devicePlugin:\n{held('shared', self.ON_SLICES)}"
            f"migManager:\n{held('config.yaml', self.LAYOUTS)}"
        )
        assert "pick one with --config-name: 'halves'" in apply(node, code=2).stderr
        apply(node, "--config-name=shared,halves")
        assert node.nvml.slices(0) == ["3g.40gb"] * 2

    def test_each_wrong_use_names_the_right_flag(self, node):
        node.configure(self.ON_SLICES)
        for flags, fix in (
            (("--layout-file", self.file), "pick one with --layout-name"),
            (("--layout-name=halves",), "needs --layout-file"),
            (("--layout-file", node.base / "absent"), "check --layout-file"),
            (("--layout-file", node.config_file), "holds no mig-parted layout"),
            (("--layout-file", self.file, "--layout-name=halves", "--disable"), "mig-enabled"),
        ):
            assert fix in apply(node, *flags, code=2).stderr
        assert node.nvml.changing_calls() == []


def test_apply_warns_as_plan_does_of_a_layout_that_ends_mps(node):
    configure(node, "h100", {})
    node.configure(sharing(2) + layouts(only=on_all({"1g.10gb": 7})).removeprefix("version: v1"))
    flags = ("--standalone", "--mig-strategy=mixed")
    assert "MPS will serve nothing" in node.mpsd("mig", "plan", *flags).stderr
    assert "MPS will serve nothing" in apply(node, *flags).stderr


def test_a_layout_is_foreseen_with_the_gpu_that_a_count_has_now(node):
    configure(node, "2xh100", {})
    node.configure(standalone(gpu=(2, [1])))
    node.start("--standalone")
    node.wait_status(lambda now: now.ready)
    by_count = standalone(gpu=(2, 1))
    node.configure(by_count)
    node.wait_status(lambda now: now.in_force(config_file.digest(by_count.encode())))
    (file := node.base / "layout.yaml").write_text(layouts(a=[("devices: [0]", {"1g.10gb": 7})]))
    done = node.mpsd("mig", "plan", "--standalone", "--layout-file", file)
    assert (done.returncode, "will refuse" in done.stderr) == (0, False), done.stderr
