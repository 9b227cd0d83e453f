"""An unreadable record never passes for none. A link to itself stands for a failing disk."""

import pytest

from mpsd.errors import HostError
from mpsd.root.holds import DEVICE_PLUGIN, holds_dir, read_holds, remove_claim_holds
from mpsd.root.layout import Layout
from mpsd.root.served import require_serving, served_dir, taken_by_others
from mpsd.root.xid_marks import read_marks
from mpsd.slurm import prolog, supervisors
from mpsd.slurm.jobs import SlurmState
from mpsd.workloads.incidents import read_incidents

READERS = {
    "holds": read_holds,
    "incidents": read_incidents,
    "served": lambda layout: taken_by_others(layout, DEVICE_PLUGIN),
    "xids": read_marks,
}


@pytest.mark.parametrize("inside", ["", "dra.json"])
@pytest.mark.parametrize("directory", READERS)
def test_a_reader_names_what_it_cannot_read(tmp_path, directory, inside):
    layout = Layout(tmp_path)
    assert not READERS[directory](layout)
    (path := layout.own_dir / directory / inside).parent.mkdir(parents=True)
    path.symlink_to(path)
    with pytest.raises(HostError, match=f"cannot .*{path}: "):
        READERS[directory](layout)


def test_an_epilog_stops_no_daemon_whose_jobs_it_cannot_read(tmp_path, monkeypatch):
    stopped = []
    monkeypatch.setattr(supervisors, "stop", lambda _, gpu: stopped.append(gpu))
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_UID": "0", "SLURM_JOB_GPUS": "0"}
    (other := tmp_path / "job2.json").symlink_to(other)
    (tmp_path / "gpu0").mkdir()
    with pytest.raises(HostError, match=str(other)):
        prolog.epilog(SlurmState(tmp_path), job)
    assert not stopped
    other.unlink()
    prolog.epilog(SlurmState(tmp_path), job)
    assert stopped == [0]


def test_a_job_on_a_gpu_without_mps_does_not_mind_another_jobs_record(tmp_path):
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_UID": "0", "SLURM_JOB_GPUS": "3"}
    (other := tmp_path / "job2.json").symlink_to(other)
    state = SlurmState(tmp_path)
    prolog.prolog(prolog.PrologOptions(state, 1, None, one_user=False, limit_memory=True), job)
    assert state.job(1)
    prolog.epilog(state, job)
    assert not state.job(1)


def test_a_servers_check_reads_only_its_own_record(tmp_path):
    layout = Layout(tmp_path)
    served_dir(layout).mkdir(parents=True)
    (other := served_dir(layout) / "dra.json").symlink_to(other)
    with pytest.raises(HostError, match="no plugin runs"):
        require_serving(layout, DEVICE_PLUGIN, "plugin")


def test_a_directory_among_the_holds_does_not_hinder_a_release(tmp_path):
    directory = holds_dir(Layout(tmp_path))
    (stray := directory / "dra,x,u1:0.json").mkdir(parents=True)
    (directory / "dra,x,u1:1.json").touch()
    remove_claim_holds(Layout(tmp_path), "u1")
    assert [*directory.iterdir()] == [stray]
