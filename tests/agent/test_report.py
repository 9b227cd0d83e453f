import os

from mpsd.agent.report import gather_report
from mpsd.root.layout import Layout
from tests.statuses import with_client


def test_the_driver_is_left_alone_while_mig_is_applied(tmp_path, monkeypatch):
    monkeypatch.setattr("mpsd.agent.report.being_partitioned", lambda _: ("GPU-aa",))
    report = gather_report(Layout(tmp_path), with_client(os.getpid()), driver=None)
    assert "mig apply" in report.clients_note
