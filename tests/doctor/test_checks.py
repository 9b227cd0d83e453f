"""What integration/test_doctor.py cannot stage on an ordinary machine. SELinux is simulated."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from mpsd.agent.options import Options
from mpsd.cli import options
from mpsd.cli.main import command_parser
from mpsd.config.reader import read_config
from mpsd.control.directories import closed_directories, open_command, prepare
from mpsd.doctor import check_node as node
from mpsd.doctor import check_paths as paths
from mpsd.doctor import examine as checks
from mpsd.doctor.check_node import check_mig
from mpsd.doctor.check_serving import check_client, check_supervisor
from mpsd.doctor.facts import DoctorOptions, NodeFacts
from mpsd.doctor.finding import Verdict, shell
from mpsd.doctor.observe import observe
from mpsd.gpu.model import Node
from mpsd.host import selinux
from mpsd.root.layout import DEFAULT_ROOT, Layout
from mpsd.spec import Offer, OfferKind, Share
from mpsd.status import HolderStatus, Phase, ReloadResult, State, Status
from mpsd.stock_plugin.process import Plugin
from mpsd.supervisor.state import SavedState
from tests.configs import entry, gpus_of, mps, read
from tests.statuses import HOSTILE, RESOURCE, status_with


@pytest.fixture
def scene(tmp_path):
    config_file = tmp_path / "config.yaml"
    plugin = Plugin(None, "absent", config_file)
    settings = DoctorOptions(config_file, False, None, selinux.DEFAULT_LABEL, plugin, False, 60)
    return NodeFacts(settings, Layout(tmp_path), status_with(), None, None, None, "", "")


@pytest.fixture
def labels(scene, monkeypatch):
    labels = dict.fromkeys(
        (scene.layout.of(RESOURCE).pipe_dir, scene.layout.shm), selinux.DEFAULT_LABEL
    )
    for directory in labels:
        directory.mkdir(parents=True)
    monkeypatch.setattr(selinux, "enabled", lambda: True)
    monkeypatch.setattr(selinux, "canonical", lambda label: label)
    monkeypatch.setattr(selinux, "label_of", labels.get)
    return labels


def test_a_wrong_label(scene, labels):
    assert list(paths.check_label(scene)) == []
    labels[scene.layout.shm] = "system_u:object_r:tmpfs_t:s0"
    (finding,) = paths.check_label(scene)
    assert finding.verdict is Verdict.FAIL
    assert finding.fix == f"chcon --no-dereference {selinux.DEFAULT_LABEL} {scene.layout.shm}"


def test_a_label_that_the_policy_lacks(scene, labels, monkeypatch):
    monkeypatch.setattr(selinux, "canonical", lambda label: None)
    (finding,) = paths.check_label(scene)
    assert (finding.verdict, "does not know" in finding.message) == (Verdict.FAIL, True)


def test_the_hosts_pid_namespace_is_quiet(scene, monkeypatch):
    monkeypatch.setenv("MPSD_HOST_PID_NAMESPACE", str(os.stat("/proc/self/ns/pid").st_ino))
    assert list(node.check_pid_namespace(scene)) == []


def test_a_check_that_hangs_is_given_up(scene, monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", {"stuck": checks.Check(lambda _: time.sleep(3600))})
    ((name, finding),) = checks.examine(
        scene._replace(settings=scene.settings._replace(timeout_s=0.05))
    )
    assert (name, finding.verdict) == ("stuck", Verdict.WARN)


@pytest.mark.parametrize("word", [HOSTILE, "a b", "$(id)", "it's", "é", "*", "", "#"])
def test_a_pasted_word_reaches_its_command_whole(word):
    command = shell("printf", "%s", word)
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]) == os.fsencode(word)


def test_the_manual_lists_every_check_in_order():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    section = manual.partition("\n## Doctor\n")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `([a-z-]+)` \|", section, re.MULTILINE) == list(checks.CHECKS)


@pytest.mark.parametrize(("planned", "verdict"), [(True, Verdict.WARN), (False, Verdict.FAIL)])
def test_a_wait_for_the_pods_of_an_earlier_config_is_no_failure(scene, planned, verdict):
    status = status_with(state=State.WAITING, awaits_holds=planned)
    (finding,) = check_supervisor(scene._replace(status=status))
    assert finding.verdict is verdict


def test_a_trial_client_takes_no_warm_servers_place(scene, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    warm = scene._replace(status=scene.status._replace(warm_server=1000))
    (finding,) = check_client(warm._replace(settings=scene.settings._replace(client=True)))
    assert "serves uid 1000" in finding.message


def test_any_user_can_try_a_multi_user_daemon(scene, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    monkeypatch.setattr(NodeFacts, "server_uids", lambda *_: {0})
    monkeypatch.setattr(NodeFacts, "is_multi_user", lambda *_: True)
    (finding,) = check_client(scene._replace(settings=scene.settings._replace(client=True)))
    assert f"a client of {RESOURCE} with uid 1001" in finding.message


def test_a_config_that_waits_for_the_driver_is_not_passed(scene):
    failed = scene.status.last_reload._replace(result=ReloadResult.FAILED)
    (finding,) = node.check_config(scene._replace(status=scene.status._replace(last_reload=failed)))
    assert finding.verdict is Verdict.FAIL


def test_a_holder_needs_shm_on_any_driver(scene):
    held = scene.status._replace(driver_version="580.1", holder=HolderStatus(7))
    (finding,) = paths.check_shm(scene._replace(status=held))
    assert finding.verdict is Verdict.FAIL


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_command_that_it_suggests_plans_as_the_node_does(scene, monkeypatch, is_plain):
    given = Options(Path("/a b"), "c", scene.layout.root, "mixed", standalone=True)
    given = Options(root=given.root) if is_plain else given
    status = given.as_status()._replace(pid=7, config_file=str(given.config_file or ""))
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    facts = observe(Options(root=given.root), client=False)
    (finding,) = node.check_config(facts._replace(config_error="broken"))
    _, command, *words = shlex.split(finding.fix, comments=True)
    assert options.of(command_parser(command).parse_args(words)) == given


def test_the_advice_to_start_it_keeps_the_modes_if_it_did(scene):
    last = scene.status._replace(pid=None, keeps_compute_modes=True, warm_server=0)
    last = last._replace(stays_for_offers=True)
    (finding,) = check_supervisor(scene._replace(status=last, config=read(mps())))
    assert "--compute-mode keep --warm-server 0 --when-idle wait" in finding.fix


def test_a_command_names_even_the_default_root(scene):
    usual = scene._replace(layout=Layout(DEFAULT_ROOT))
    assert usual.mpsd("stop") == f"mpsd stop --root {DEFAULT_ROOT}"


@pytest.mark.parametrize("tail", ["", "sharing: ["])
@pytest.mark.parametrize("is_piped", [False, True])
def test_advice_leaves_out_a_root_that_its_config_names(tmp_path, monkeypatch, is_piped, tail):
    (path := tmp_path / "config.yaml").write_text(f"{mps()}flags: {{mpsRoot: {tmp_path}}}\n{tail}")
    with open(path) as piped:
        monkeypatch.setattr("sys.stdin", piped)
        facts = observe(Options(Path("-") if is_piped else path), client=False)
    assert (facts.layout.root, bool(facts.config_error)) == (tmp_path, bool(tail))
    assert facts.settings.saved_as == (Path("FILE") if is_piped else None)
    assert facts.settings.plan_flags == ("--config-file", facts.settings.saved_as or path)


@pytest.mark.parametrize("mode", [0o700, 0o701, 0o710])
def test_the_advice_for_a_closed_directory_opens_it_to_group_and_others(tmp_path, mode):
    (path := tmp_path / "closed").mkdir(mode)
    assert path in dict(closed_directories([path]))
    subprocess.run(open_command(path), shell=True, check=True)
    assert path.stat().st_mode & 0o777 == 0o711


def test_a_start_opens_a_closed_directory_as_that_advice_does(tmp_path):
    (pipe_dir := Layout(tmp_path / "root").of("nvidia.com/gpu").pipe_dir).mkdir(0o700, True)
    prepare(Layout(tmp_path / "root"), "nvidia.com/gpu", None)
    assert pipe_dir.stat().st_mode & 0o011 == 0o011


def test_advice_names_a_root_that_the_supervisors_config_does_not(tmp_path, monkeypatch):
    (path := tmp_path / "config.yaml").write_text("flags: {mpsRoot: /elsewhere}")
    status = status_with()._replace(pid=None, config_file=str(path))
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    flags = observe(Options(), client=False).settings.plan_flags
    assert flags == ("--config-file", path, "--root", DEFAULT_ROOT)


def test_a_gpu_that_has_vanished_is_not_blamed_on_the_config(tmp_path, monkeypatch):
    (path := tmp_path / "config.yaml").write_text(mps(entry(devices=[1])))
    gpus = gpus_of("2xt4")
    monkeypatch.setattr("mpsd.doctor.observe.peek_state", lambda _: SavedState(gpus=gpus))
    survey = Mock(result=lambda: Node("550", gpus[:1]))
    monkeypatch.setattr("mpsd.doctor.observe.call_driver", lambda *_: survey)
    facts = observe(Options(path, root=Path("/absent"), standalone=True), client=False)
    assert (facts.config_error, facts.plan.daemons[0].uuids) == ("", (gpus[1].uuid,))
    assert facts.node.faults == (f"the driver no longer lists GPU 1 ({gpus[1].uuid})",)


def test_a_refused_config_of_slices_is_no_reason_to_destroy_them(scene):
    facts = scene._replace(
        settings=scene.settings._replace(standalone=True),
        status=Status(ready=False),
        config=read_config(mps(entry(40, name="gpu")).encode(), "f"),
        node=Node("550", gpus_of("a100:7x1g.5gb")),
    )
    (finding,) = check_mig(facts)
    assert ("GPU 0 is in MIG mode" in finding.message, "destroy" in finding.fix) == (True, False)
    (finding,) = check_mig(facts._replace(config=read(mps(entry(40, name="mig-1g.5gb")))))
    assert finding.verdict is Verdict.SKIP


@pytest.mark.parametrize(("stays", "verdict"), [(True, "fail"), (False, "skip")])
def test_offers_need_a_supervisor_even_without_mps(scene, stays, verdict):
    facts = scene._replace(status=Status(ready=False, phase=Phase.IDLE, stays_for_offers=stays))
    assert [finding.verdict.value for finding in check_supervisor(facts)] == [verdict]


def test_a_share_that_is_not_on_offer_is_named_once(scene):
    lost = Share(1, "GPU-1", healthy=False, reason="GPU 1 is lost")
    shares = (Share(0, "GPU-0", healthy=True), lost, lost)
    status = scene.status._replace(offers=(Offer("nvidia.com/gpu", OfferKind.MPS, shares),))
    (finding,) = check_supervisor(scene._replace(status=status))
    assert finding.message == "a share is not on offer: GPU 1 is lost"
    degraded = status.daemons[0]._replace(degraded=True, degraded_reason=lost.reason)
    for told in ({"daemons": (degraded,)}, {"notes": {"xids": lost.reason}}):
        (finding,) = check_supervisor(scene._replace(status=status._replace(**told)))
        assert "on offer" not in finding.message
