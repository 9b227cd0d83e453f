import pytest

from mpsd.control import identity
from mpsd.gpu import visible
from tests.configs import gpus_of


def test_a_slice_is_named_in_either_letter_case_as_a_gpu_is():
    (gpu,) = gpus = gpus_of("a100:2x3g.20gb")
    first, second = (piece.uuid for piece in gpu.mig_devices)
    assert visible.devices_seen((first.lower(),), gpus) == {first}
    assert visible.devices_seen((gpu.uuid.lower(),), gpus) == {gpu.uuid, first, second}


def test_multi_user_mode_has_two_flags():
    flags = ("-M", "-multiuser-server", "-d")
    assert [identity.is_multi_user(["control", flag]) for flag in flags] == [True, True, False]


def test_only_whole_uuids_name_a_daemons_gpus_for_certain():
    uuid = gpus_of("t4")[0].uuid
    whole = [uuid, uuid.removeprefix("GPU-"), f"MIG-{uuid}/1/0"]
    assert visible.are_uuids(tuple(whole))
    assert not any(visible.are_uuids((uuid, word)) for word in (uuid[:-1], "0", "", f"{uuid},0"))


@pytest.mark.parametrize(
    ("words", "devices", "is_sure"),
    [
        (["second", "first"], ["second", "first"], True),
        (["slice"], ["slice"], True),
        (["0"], ["first"], False),
        (["first", "GPU-dead"], ["first"], False),
        ([], [], False),
    ],
)
def test_what_another_programs_daemon_was_given(words, devices, is_sure):
    gpus = gpus_of("2xt4,a100:2x3g.20gb")
    uuids = {"first": gpus[0].uuid, "second": gpus[1].uuid, "slice": gpus[2].mig_devices[1].uuid}
    guess = visible.guess_devices(tuple(uuids.get(word, word) for word in words), gpus)
    assert [uuid for _, uuid in guess.devices] == [uuids[each] for each in devices]
    assert guess.is_sure == is_sure
