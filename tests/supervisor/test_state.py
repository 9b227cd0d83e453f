import json

import pytest

from mpsd.gpu.model import ComputeMode
from mpsd.host import procfs
from mpsd.root.layout import Layout
from mpsd.supervisor.state import SavedState, StateFile, peek_state

# A file of format 1, as it was released. Every later mpsd must open it: never edit it.
SPEC = {
    "resource": "nvidia.com/gpu",
    "replicas": 4,
    "active_thread_percentage": 25,
    "gpus": [{"index": 0, "uuid": "GPU-a", "memory_limit_mib": 4096}],
}
IDENTITY = {"pid": 812, "start_ticks": 5150, "session": 812, "pipe_dir": "/mps/nvidia.com/gpu/pipe"}
FORMAT_1 = {
    "version": 1,
    "plan": [SPEC],
    "config_digest": "d1",
    "daemons": [{"identity": IDENTITY, "spec": SPEC, "verified": True, "driver_version": "550"}],
    "original_modes": {"GPU-a": 2},
    "driver_version": "550",
}


@pytest.fixture
def layout(tmp_path):
    (tmp_path / ".mpsd").mkdir()
    return Layout(tmp_path)


def load(layout, **changes):
    layout.state_file.write_text(json.dumps(FORMAT_1 | {"boot_id": procfs.boot_id()} | changes))
    return StateFile(layout).load()


def test_format_1_opens_whole_and_survives_a_round_trip(layout):
    state = load(layout)
    assert state.original_modes["GPU-a"] is ComputeMode.PROHIBITED
    assert state.daemons[0].identity._asdict() == IDENTITY
    assert state.daemons[0].spec == state.plan[0]
    assert state.plan[0].gpus[0].memory_limit_mib == 4096
    layout.state_file.unlink()
    StateFile(layout).save(state)
    assert StateFile(layout).load() == state


def test_a_later_releases_file_opens_after_a_rollback(layout):
    assert load(layout, version=7, novelty=[1], plan=[SPEC | {"novelty": {}}]) == load(layout)


def test_another_boots_state_is_ignored(layout):
    assert load(layout, boot_id="earlier") == peek_state(layout) == SavedState()


@pytest.mark.parametrize("change", [{"plan": 3}, {"original_modes": {"a": 9}}, {"daemons": [{}]}])
def test_a_file_of_the_wrong_shape_is_set_aside(layout, change):
    assert load(layout, **change) == SavedState(modes_unknown=True)
    assert [path.name for path in layout.own_dir.iterdir()] == ["state.json.unreadable"]


@pytest.mark.parametrize("text", [b"", b'{"boot', b"[]", b"null", b"\xff", b"[" * 100_000], ids=len)
def test_a_file_that_is_no_state_is_set_aside_with_a_warning(layout, text, caplog):
    layout.state_file.write_bytes(text)
    assert StateFile(layout).load().modes_unknown
    assert "set aside" in caplog.text


def test_a_deleted_file_is_written_again_and_an_empty_state_leaves_none(layout):
    store, state = StateFile(layout), load(layout)
    store.save(state)
    layout.state_file.unlink()
    store.save(state)
    assert store.load() == state
    store.save(SavedState())
    assert not layout.state_file.exists()
