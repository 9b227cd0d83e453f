"""mpsd.host.selinux against the kernel's own verdicts."""

import shlex

import pytest

from mpsd.host.selinux import DEFAULT_LABEL

pytestmark = pytest.mark.vm

BEFORE = "system_u:object_r:tmpfs_t:s0"
ENSURE = """
import pathlib, sys
from mpsd.errors import HostError
from mpsd.host.selinux import ensure_label
try:
    ensure_label(pathlib.Path(sys.argv[1]), sys.argv[2], recursive=True)
except HostError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def label(guest):
    """Label /mnt/pipe, a directory on a tmpfs of its own."""
    guest.run(f"mount -t tmpfs none /mnt; mkdir /mnt/pipe; chcon {BEFORE} /mnt/pipe")
    yield lambda value: guest.attempt(shlex.join(["python3", "-c", ENSURE, "/mnt/pipe", value]))
    guest.run("setenforce 1; busybox umount /mnt/pipe || :; busybox umount /mnt")


def test_sockets_and_fifos_are_labelled_and_link_targets_are_not(guest, label):
    guest.run(f"""cd /mnt/pipe; mkfifo log; touch ../secret; chcon {BEFORE} ../secret
        ln -s ../secret soft; ln ../secret hard
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("control")'""")
    assert label(DEFAULT_LABEL) == (0, "")
    labels = guest.run("cd /mnt/pipe; stat -c %C . log control ../secret").split()
    assert labels == [DEFAULT_LABEL] * 3 + [BEFORE]


def test_another_spelling_of_a_label_reads_back_as_right(guest, label):
    assert label(f"{DEFAULT_LABEL}:c2,c0,c1") == (0, "")
    assert guest.run("stat -c %C /mnt/pipe") == f"{DEFAULT_LABEL}:c0.c2"


@pytest.mark.parametrize("enforcing", [1, 0])
def test_an_unknown_type_is_refused_even_where_the_kernel_would_take_it(guest, label, enforcing):
    guest.run(f"setenforce {enforcing}")
    code, message = label("system_u:object_r:no_such_t:s0")
    assert code == 1
    assert f"policy does not know that label (its label is {BEFORE})" in message
    assert guest.run("stat -c %C /mnt/pipe") == BEFORE


def test_a_context_mount_is_named_unless_its_label_is_the_right_one(guest, label):
    guest.run(f"busybox mount -t tmpfs -o context={DEFAULT_LABEL} none /mnt/pipe")
    assert label(DEFAULT_LABEL) == (0, "")
    code, message = label(f"{DEFAULT_LABEL}:c1")
    assert code == 1
    assert "mounted with context=" in message
    assert f"its label is {DEFAULT_LABEL})" in message
