import pytest

from mpsd.errors import HostError
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.workloads import orders
from tests.statuses import status_with


def test_no_pid_is_sent_to_a_supervisor_in_a_container_below_us(tmp_path, monkeypatch):
    monkeypatch.setattr(orders, "read_status", lambda _: status_with())
    monkeypatch.setattr(procfs, "counts_pids_as_we_do", lambda _: False)
    with pytest.raises(HostError, match="another PID namespace"):
        orders.send(Layout(tmp_path), orders.Order(pid=77), 1)
