"""The record of incidents."""

import pytest

from mpsd.root.layout import Layout
from mpsd.workloads.incidents import MAX_FILE_BYTES, Incident, IncidentRecord, read_incidents
from mpsd.workloads.usage import Workload
from tests.statuses import HOSTILE, RESOURCE


@pytest.fixture
def layout(tmp_path):
    (tmp_path / ".mpsd").mkdir()
    return Layout(tmp_path)


def test_a_crash_loop_neither_grows_the_record_nor_buries_another_kind(layout):
    pods = (Workload("pod", HOSTILE, RESOURCE),) * 4
    for at in range(1000):
        record = IncidentRecord(layout)  # mpsd may be what keeps crashing
        record.add(Incident(at, "daemon-lost" if at else "fault", RESOURCE, None, HOSTILE, pods))
        record.flush()
    first, second, *_, last = read_incidents(layout)
    assert (first.kind, second.at > 500, last.at, last.workloads) == ("fault", True, 999, pods)
    assert sum(f.stat().st_size for f in layout.root.rglob("*.jsonl")) < 2.1 * MAX_FILE_BYTES


def test_a_line_that_a_full_disk_has_cut_off_costs_no_other(layout):
    record = IncidentRecord(layout)
    for at in (1, 2):
        record.add(Incident(at, "fault", RESOURCE, None, ""))
        record.flush()
        with next(layout.root.rglob("fault.jsonl")).open("a") as file:
            file.write('\n{"at": 3, "ki')
    assert [each.at for each in read_incidents(layout)] == [1, 2]


def test_a_file_that_is_rotated_away_during_a_read_hides_no_other_kind(layout):
    record = IncidentRecord(layout)
    record.add(Incident(1, "fault", RESOURCE, None, ""))
    record.flush()
    (layout.own_dir / "incidents/daemon-lost.jsonl").symlink_to("listed, and then gone")
    assert [each.kind for each in read_incidents(layout)] == ["fault"]
