import os
import signal
import time

import anyio
import pytest

from mpsd.errors import ConfigError, HostError
from mpsd.host import linux, procfs
from mpsd.host.child import ChildCall, WaitingCall
from mpsd.host.process import Process

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")  # pytest's threads


def call(function, timeout_s=60):
    return ChildCall(function, what="the thing", timeout_s=timeout_s, fix="mend it")


def refuse():
    raise ConfigError("no")


def test_a_result_of_any_size_comes_back_from_another_process():
    pid, data = anyio.run(call(lambda: (os.getpid(), b"x" * 5_000_000)).wait)
    assert (pid != os.getpid(), len(data), procfs.stat(pid)) == (True, 5_000_000, None)


@pytest.mark.parametrize(
    ("function", "kind", "text"),
    [
        (refuse, ConfigError, "^no$"),
        (lambda: 1 / 0, HostError, "the thing failed unexpectedly: ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), HostError, "killed by signal 9; mend it"),
    ],
)
def test_every_failure_comes_back_as_an_error_with_a_message(function, kind, text):
    with pytest.raises(kind, match=text):
        call(function).result()


def test_a_hang_ends_at_the_deadline_and_leaks_no_descriptor():
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(HostError, match=r"did not answer within 0\.05 s; mend it"):
        call(lambda: time.sleep(600), timeout_s=0.05).result()
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_parent_that_ignored_sigchld_changes_nothing():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert call(lambda: 7).result() == 7
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def test_a_pid_with_another_start_time_is_not_attached():
    ticks = procfs.stat(os.getpid()).start_ticks
    assert Process.attach(os.getpid(), ticks + 1) is None
    with Process.attach(os.getpid(), ticks) as process:
        assert not process.exited()


def test_a_python_built_without_pidfds_does_the_same(monkeypatch):
    for module, name in ((os, "pidfd_open"), (os, "memfd_create"), (signal, "pidfd_send_signal")):
        monkeypatch.delattr(module, name, raising=False)
    output = linux.memory_file()
    with Process.spawn(["sleep", "600"], os.environ, output=output) as process:
        process.kill()
        assert process.exited(within_s=60)
        assert process.describe_exit() == "was killed by signal 9"
    os.close(output)


def waiting(prepare, function, timeout_s=60):
    return WaitingCall(prepare, function, what="the thing", timeout_s=timeout_s, fix="mend it")


def test_a_waiting_call_is_prepared_first_and_gets_its_argument_later():
    steps = []
    spare = waiting(lambda: steps.append("prepared"), lambda word: [*steps, word[:6]])
    assert spare.go("called" + "." * 1000)  # longer than the result that is written over it
    assert (spare.result(), steps) == (["prepared", "called"], [])


def test_the_time_that_it_has_waited_does_not_count_against_its_deadline(monkeypatch):
    spare = waiting(lambda: None, str.upper)
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 3600)
    assert spare.go("late")
    assert spare.result() == "LATE"


def test_one_that_has_died_meanwhile_says_so():
    spare = waiting(lambda: 1 / 0, str.upper)
    assert spare.peek(60) is None
    assert not spare.go("anyone")
    spare.cancel()
