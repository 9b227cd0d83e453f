from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpsd.errors import HostError
from mpsd.mig import reboot
from mpsd.mig.record import Modes, Record, StateDir
from mpsd.sim.gpus import parse_node, partitions_of

GPUS = parse_node("2xa100").gpus
# As each boot finds each GPU: in MIG mode, not in it, or missing.
boots = st.lists(st.tuples(*[st.sampled_from([True, False, None])] * len(GPUS)), max_size=12)


@given(boots)
def test_no_reboot_follows_another_without_a_boot_in_which_all_was_well(boots):
    record, spent = Record(), False
    for boot_id, modes in enumerate(boots):
        gpus = [
            partitions_of(gpu._replace(mig_enabled=mode))._replace(pending_enabled=True)
            for gpu, mode in zip(GPUS, modes, strict=True)
            if mode is not None
        ]
        pending = {seen.gpu.uuid: True for seen in gpus if not seen.gpu.mig_enabled}
        record = record.after_apply(gpus, pending, str(boot_id))
        assert record.resets_required(gpus, str(boot_id)) == pending
        assert record.resets_required(gpus, "another") == {}
        if pending and record.may_reboot(str(boot_id)):
            assert not spent
            record, spent = record._replace(rebooted_for=Modes(str(boot_id), pending)), True
        elif not pending and True in modes:
            spent = False
        if all(modes):
            assert record == Record()


def test_a_record_reads_back(tmp_path):
    state, record = (
        StateDir(tmp_path),
        Record(Modes("a", {"GPU-1": True}), Modes("b", {"2": False})),
    )
    assert state.load() == Record()
    state.save(record)
    assert state.load() == record


@pytest.mark.parametrize(
    ("kind", "options", "memory"),
    [
        ("overlay", "rw,lowerdir=/run/image,upperdir=/run/changes,workdir=/run/work", "tmpfs"),
        ("rootfs", "rw", "rootfs"),
        ("overlay", "rw,lowerdir=/run/image,upperdir=/disk/changes,workdir=/disk/work", None),
    ],
)
def test_a_record_must_not_be_kept_in_memory(tmp_path, monkeypatch, kind, options, memory):
    table = [("/", kind, options), ("/run", "tmpfs", "rw"), ("/disk", "ext4", "rw")]
    mounts = [SimpleNamespace(mountpoint=at, fstype=fs, opts=opts) for at, fs, opts in table]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    if memory is None:
        reboot.check_survives_reboot(StateDir(tmp_path))
    else:
        with pytest.raises(HostError, match=f"is on {memory}"):
            reboot.check_survives_reboot(StateDir(tmp_path))
