"""An unreadable record never passes for none. A link to itself stands for a failing disk."""

import pytest

from mpsd.errors import HostError
from mpsd.root.holds import DEVICE_PLUGIN, read_holds
from mpsd.root.layout import Layout
from mpsd.root.served import taken_by_others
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
    with pytest.raises(HostError, match=str(other)):
        prolog.epilog(SlurmState(tmp_path), job)
    assert not stopped
    other.unlink()
    prolog.epilog(SlurmState(tmp_path), job)
    assert stopped == [0]
