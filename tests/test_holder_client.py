"""How long the supervisor waits for the holder."""

import pytest

from mpsd.holder import messages
from mpsd.holder.client import HolderClient
from mpsd.root.layout import Layout
from mpsd.status import State
from tests.statuses import status_with


@pytest.mark.parametrize(("probe_timeout_s", "wait_s"), [(0.2, 1), (2, 1), (90, 45)])
def test_a_starved_node_can_give_its_holder_longer(tmp_path_factory, probe_timeout_s, wait_s):
    layout = Layout(tmp_path_factory.mktemp("root"))
    path = messages.socket_path(layout)
    path.parent.mkdir(parents=True)
    client = HolderClient(layout, timeout_s=probe_timeout_s, interval_s=5)
    client._receive = lambda connection: connection.gettimeout()
    with messages.new_socket() as listener:
        listener.bind(str(path))
        listener.listen()
        with client.ask(messages.Request(messages.DESCRIBE)) as timeout_s:
            assert timeout_s == wait_s


@pytest.mark.parametrize(
    "facts",
    [
        {"state": State.DRAINING, "awaits_jobs": True},
        {"state": State.WAITING, "pid": None, "servers": (7,)},
    ],
)
def test_a_holder_is_not_idle_while_a_server_may_have_clients_that_nobody_lists(tmp_path, facts):
    client = HolderClient(Layout(tmp_path), timeout_s=1, interval_s=5)
    client._shares_held = False  # until it has looked, it takes them to be
    assert client.status(status_with(servers=(7,)).daemons).idle
    assert not client.status(status_with(**facts).daemons).idle
