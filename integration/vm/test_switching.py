"""Turning MPS on, changing it and turning it off."""

import pytest

from integration.vm.service import CONFIG, EXCLUSIVE, OFF, write

pytestmark = pytest.mark.vm

GATE = "/run/nvidia/mps/gate"
HOLD = f"while touch {GATE}/reached; do sleep 0.3; done"  # for as long as the gate exists


def test_editing_the_file_is_enough(guest, service):
    guest.run("rmdir /etc/nvidia-k8s-device-plugin; systemctl start mpsd")
    service.await_state("exited")
    assert (service.show("ActiveState"), service.processes()) == (["active"], "")

    guest.run(f"mkdir /etc/nvidia-k8s-device-plugin; {write(4)}")
    service.await_serving(4)
    daemon = service.daemon_pid()
    assert service.modes() == EXCLUSIVE

    guest.run(f"{write(2, '/etc/new')}; mv /etc/new {CONFIG}")
    service.await_serving(2)
    assert service.daemon_pid() == daemon

    guest.run(write(OFF))
    service.await_serving(OFF)


def test_swapping_a_link_wakes_it(guest, service):
    guest.run(f"{write(OFF, '/run/off')}; {write(4, '/run/on')}; ln -s /run/off {CONFIG}")
    guest.run("systemctl start mpsd")
    service.await_state("exited")
    guest.run(f"ln -sfn /run/on {CONFIG}")
    service.await_serving(4)


@pytest.mark.parametrize("verb", ["reload", "restart", "try-restart"])
def test_systemctl_is_enough(guest, service, verb):
    service.override("mpsd-config.path", "[Unit]\nConditionPathExists=/nonexistent\n")
    guest.run("echo MPSD_NO_WATCH=true >> /etc/default/mpsd")
    service.start(OFF)
    service.await_state("exited")
    for replicas in (4, 2):
        guest.run(f"{write(replicas)}; systemctl {verb} mpsd")
        assert service.threads() == 100 // replicas  # as soon as systemctl returns
    guest.run(f"{write(OFF)}; systemctl {verb} mpsd")
    service.await_serving(OFF)
    assert service.show("Result", "NRestarts") == ["success", "0"]


def test_the_last_of_a_burst_of_edits_wins(guest, service):
    service.start(OFF)
    for last in (5, OFF):
        guest.run("; sleep 0.3; ".join(map(write, [2, OFF, 3, OFF, 4, OFF, OFF, 2, OFF, 3, last])))
        service.await_serving(last)
    assert guest.run("systemctl --failed --no-legend") == ""


def test_an_edit_is_not_lost_while_the_path_unit_is_busy(guest, service):
    service.override("mpsd-config.service", f"[Service]\nExecStart=sh -c '{HOLD}'\n")
    service.start(OFF)
    service.await_state("exited")
    guest.run(f"mkdir {GATE}; {write(OFF)}")
    guest.wait_until(f"test -e {GATE}/reached")
    service.await_state("dead", unit="mpsd-wake")  # so it is not this check that finds the edit
    guest.run(f"{write(4)}; rm -r {GATE}")
    service.await_serving(4)


def test_an_edit_is_not_lost_just_as_mpsd_exits(guest, service):
    """The process is held between its last look at the file and its end."""
    hook = f"import atexit, os; atexit.register(os.system, {HOLD!r})"
    guest.put({f"{GATE}/sitecustomize.py": hook})
    guest.run(f"echo PYTHONPATH={GATE} >> /etc/default/mpsd")
    service.start(OFF)
    guest.wait_until(f"test -e {GATE}/reached")
    guest.run(write(4))
    service.await_state("running", unit="mpsd-wake")
    assert guest.attempt("mpsd wake --timeout 0").code == 1  # a check now cannot be the last
    guest.run(f"rm -r {GATE}")
    service.await_serving(4)


def test_a_refused_config_is_reported_and_the_next_edit_is_taken(guest, service):
    service.start(OFF)
    guest.run(f"echo 'sharing: [' > {CONFIG}")
    service.await_state("failed")
    guest.wait_until(f"journalctl -u mpsd -n 8 | grep {CONFIG}")
    guest.run(write(4))
    service.await_serving(4)

    daemon = service.daemon_pid()
    assert guest.attempt(f"echo 'sharing: [' > {CONFIG}; systemctl reload mpsd").code == 1
    assert "config refused" in service.show("StatusText")[0]
    guest.run("systemctl restart mpsd")
    assert (service.daemon_pid(), service.threads()) == (daemon, 25)


def test_an_edit_does_not_start_a_unit_that_was_stopped(guest, service):
    service.start(OFF)
    guest.run(f"systemctl stop mpsd; {write(4)}; mpsd wake")
    assert service.show("ActiveState", "Job") == ["inactive", ""]
