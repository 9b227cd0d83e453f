import pytest

from mpsd.control import commands
from mpsd.spec import DaemonSpec, GpuShare


def spec(*limits_mib):
    gpus = tuple(GpuShare(at + 4, f"GPU-{at}", limit) for at, limit in enumerate(limits_mib))
    return DaemonSpec("nvidia.com/gpu", 4, 25, gpus)


def test_limits_go_by_position_and_no_limit_clears():
    assert commands.set_defaults(spec(4096, None)) == [
        "set_default_device_pinned_mem_limit 0 4096M",
        "set_default_device_pinned_mem_limit 1 0M",
        "set_default_active_thread_percentage 25",
    ]


@pytest.mark.parametrize(
    ("mib", "text"), [(512, "512M"), (1023, "1023M"), (1024, "1G"), (2047, "1G"), (81559, "79G")]
)
def test_memory_reads_back_as_the_daemon_rounds_it(mib, text):
    assert commands.interpret(spec(mib), [text, "25.0"]).mismatch == ""


@pytest.mark.parametrize(
    ("limits", "reply", "complaint"),
    [
        ((4096, 512), ["4G", "512M", "100.0"], "100.0 % of threads, not 25"),
        ((4096, 512), ["512M", "4G", "25.0"], "[512M 4G], not [4G 512M]"),
        ((4096, 4096), ["4G", "25.0"], "[4G], not [4G 4G]"),
        ((4096, None), ["25.0", "4G", "25.0"], "not [4G none]"),  # it moved to the other GPU
        ((4096,), ["Insufficient privileges for UID 7.", "100.0"], "Insufficient privileges"),
    ],
)
def test_any_other_limit_is_a_mismatch(limits, reply, complaint):
    assert complaint in commands.interpret(spec(*limits), reply).mismatch


def test_the_echo_of_a_set_and_the_servers_are_told_from_the_limits():
    reading = commands.interpret(spec(4096, None), ["25.0", "4G", "25.0", "77", "78 79", "25.0"])
    assert reading == commands.Reading("", (77, 78, 79))


def test_a_pid_in_a_sentence_is_no_client():
    assert commands.pids_in(["Server 77 not found", "25.0"]) == ()


@pytest.mark.parametrize("reply", [[], ["4G"], ["Cannot send command to MPS control daemon"]])
def test_a_reply_without_the_sentinel_is_no_reply(reply):
    assert not commands.is_complete(reply)
