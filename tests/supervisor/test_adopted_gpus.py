"""The GPUs of a daemon that another program has started."""

from unittest.mock import Mock

import pytest

from mpsd.control.identity import Identity
from mpsd.spec import found_spec
from mpsd.supervisor.daemon_run import DaemonRun
from mpsd.supervisor.state import DaemonRecord
from tests.configs import gpus_of


def adopted(gpus, *words):
    record = DaemonRecord(Identity(7, 1, 7, "pipe"), found_spec("train", words, multi_user=False))
    run = DaemonRun(Mock(), Mock(gpus=gpus), record, None, adopted=True)
    run.learn_its_gpus()
    return run.record


@pytest.mark.parametrize(("node", "version"), [("2xt4", ""), ("t4,a100", "unknown")])
def test_a_number_is_trusted_only_among_like_gpus(node, version):
    record = adopted(gpus := gpus_of(node), "0")
    assert (record.spec.uuids, record.driver_version) == ((gpus[0].uuid,), version)


def test_an_abbreviated_slice_is_not_taken_for_the_whole_gpus():
    gpus = gpus_of("t4,a100:2x3g.20gb")
    uuid = gpus[1].mig_devices[1].uuid
    assert adopted(gpus, uuid[:-1]).spec.uuids == (uuid,)
