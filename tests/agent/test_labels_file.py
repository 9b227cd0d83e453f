from types import SimpleNamespace

import pytest

from mpsd.agent import mig_follow
from mpsd.agent.labels_file import LabelsFile, LabelsService
from mpsd.agent.options import Options
from mpsd.agent.planning import unchecked_plan
from mpsd.root.layout import Layout
from mpsd.service import Snapshot
from mpsd.sim.gpus import parse_node
from mpsd.status import DaemonStatus, State, Status
from tests.configs import GPU, entry, mps, read, sliced

READY = Status(ready=True, daemons=(DaemonStatus(GPU, State.READY),))


@pytest.fixture
def rig(tmp_path):
    rig = SimpleNamespace(config=read(mps()), node=parse_node("2xa100"), notes={}, now=0.0)
    rig.note = rig.notes.__setitem__
    rig.file = LabelsFile(tmp_path / "mpsd", None, added_only=False)
    announcer = LabelsService(rig.file, rig, tick_s=5, clock=lambda: rig.now)

    def announce(status=READY):
        announcer.update(Snapshot(status, rig.config, node=rig.node))
        return rig.file.path.read_text()

    rig.announce = announce
    return rig


def test_the_expiry_is_renewed_well_ahead_and_no_more_often(rig):
    for rig.now, expiry in [(0, "01:00"), (15, "01:00"), (20, "01:20"), (5, "01:05")]:
        live = f"# +expiry-time=1970-01-01T00:{expiry}Z\nnvidia.com/mps.ready=true\n"
        assert rig.announce().endswith(live)


@pytest.mark.parametrize("status", [READY._replace(ready=False), Status(ready=True)])
def test_ready_needs_a_daemon_that_serves(rig, status):
    rig.announce()
    text = rig.announce(status)
    assert text.endswith("nvidia.com/mps.ready=false\n")
    assert "expiry" not in text


def test_a_lost_gpu_changes_no_label(rig):
    before = rig.announce()
    rig.node = parse_node("a100")._replace(faults=("GPU 1 is lost",))
    assert rig.announce() == before


def test_gpus_that_no_longer_suit_the_config_leave_the_labels_and_a_note(rig):
    before = rig.announce()
    rig.node = parse_node("2xa100:mig")
    assert rig.announce() == before
    assert "MIG mode is on" in rig.notes["labels"]


def test_a_supervisor_that_has_yet_to_see_the_gpus_keeps_the_last_ones_labels(rig):
    rig.file.path.write_text("nvidia.com/gpu.count=8\nnvidia.com/mps.ready=true\n")
    rig.node = None
    assert rig.announce(Status(False)) == "nvidia.com/gpu.count=8\nnvidia.com/mps.ready=false\n"


def test_a_removed_file_comes_back(rig):
    before = rig.announce()
    rig.file.path.unlink()
    assert rig.announce() == before


def test_two_writers_do_not_undo_each_other(rig):
    rig.announce()
    assert not rig.file.update(rig.config, rig.node)
    assert rig.file.update(rig.config, parse_node("4xa100"))
    shared = rig.file.path.read_text()
    assert "gpu.count=4\n" in shared
    assert "mps.ready=true\n" in shared
    assert rig.announce() == shared


@pytest.mark.parametrize("faults", [("GPU 1 is lost",), ()])
def test_a_gpu_that_was_lost_before_a_restart_changes_no_label(rig, faults):
    before = rig.announce()
    left = rig.node._replace(gpus=rig.node.gpus[:1], faults=faults)
    snapshot = Snapshot(READY, rig.config, node=left, gpus=rig.node.gpus)
    LabelsService(rig.file, rig, tick_s=5, clock=lambda: rig.now).update(snapshot)
    assert rig.file.path.read_text() == before


@pytest.mark.parametrize(("was_seen", "count"), [(True, 2), (False, 1)])
def test_while_a_gpu_is_lost_only_run_writes_the_labels(rig, monkeypatch, was_seen, count):
    before, known = rig.announce(), rig.node.gpus if was_seen else ()
    left = rig.node._replace(gpus=rig.node.gpus[:1], faults=("GPU 1 is lost",))
    monkeypatch.setattr(mig_follow, "peek_state", lambda _: SimpleNamespace(gpus=known))
    options, layout = Options(labels_file=rig.file.path), Layout(rig.file.path.parent)
    follower = mig_follow.Follower(options, layout, rig.config)
    assert (follower.follow(left), rig.file.path.read_text()) == ([], before)
    service = LabelsService(rig.file, rig, tick_s=5, clock=lambda: rig.now)
    service.update(Snapshot(READY, rig.config, node=left, gpus=known))
    assert f"gpu.count={count}\n" in (written := rig.file.path.read_text())
    assert (follower.follow(left), rig.file.path.read_text()) == ([], written)


@pytest.mark.parametrize("kind", [mps, sliced])
def test_a_count_is_described_by_the_gpus_that_it_has_kept(tmp_path, kind):
    node, file = parse_node("t4,l4"), LabelsFile(tmp_path / "mpsd", None, False, standalone=True)
    status = Status(ready=True, held={node.gpus[1].uuid: "nvidia.com/dev"})
    config = read(kind(entry(rename="dev", devices=1)))
    service = LabelsService(file, SimpleNamespace(note=lambda *_: None), tick_s=5)
    service.update(Snapshot(status, config, node=node))
    assert "nvidia.com/dev.product=NVIDIA-L4\n" in file.path.read_text()


def test_every_flag_that_a_plan_reads_reaches_the_labels_and_a_suggested_command():
    class Spy:
        def __getattr__(self, flag):
            asked.add(flag)
            return getattr(Options(), flag)

    asked = set()
    unchecked_plan(Spy(), read(mps()), parse_node("t4"))
    assert asked and asked <= set(LabelsFile._fields)
    assert all(Options(**{flag: True}).plan_flags() for flag in asked)
