"""A holder beside a node's supervisor, each as if in a container of its own."""

import json
import os

import pytest

from integration.rig import MPSD
from integration.waiting import DEADLINE_S
from mpsd.holder.messages import new_socket, socket_path

NO_HOLDER = "no holder is running"


def needs_mounts():
    """`root`, and the right to make a mount namespace."""
    if os.geteuid() or os.system("unshare --mount true"):
        pytest.skip("needs root, with the right to mount")


def launch_holder(node, *flags, command=(*MPSD, "hold"), **options):
    needs_mounts()
    node.layout.shm.mkdir(parents=True, exist_ok=True)
    return node.spawn(*command, *flags, name="holder", **options)


def start_holder(node, *flags, **options):
    holder = launch_holder(node, *flags, **options)
    holder.wait_log("holds the daemons")
    return holder


def call(node):
    connection = new_socket()
    connection.settimeout(DEADLINE_S)
    connection.connect(str(socket_path(node.layout)))
    return connection


def say(node, message):
    """The holder's reply to these bytes, or to this value as JSON."""
    with call(node) as connection:
        connection.send(message if isinstance(message, bytes) else json.dumps(message).encode())
        return json.loads(connection.recv(1 << 16))


def wait_holder(node, **fields):
    """Until the status has these for the holder."""

    def matches(status):
        return status.holder and fields.items() <= status.holder._asdict().items()

    return node.wait_status(matches, f"a holder with {fields}").holder


def children(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        return sorted(map(int, file.read().split()))
