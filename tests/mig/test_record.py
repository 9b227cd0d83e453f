from hypothesis import given
from hypothesis import strategies as st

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
