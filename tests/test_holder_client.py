"""How long the supervisor waits for the holder."""

import pytest

from mpsd.holder import messages
from mpsd.holder.client import HolderClient
from mpsd.root.layout import Layout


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
