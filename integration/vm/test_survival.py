"""What keeps the control daemon, and what ends it."""

import pytest

from integration.vm.service import EXCLUSIVE, MODES_BEFORE, STATUS_FILE

pytestmark = pytest.mark.vm


def replace_supervisor(guest, service, command):
    """Run a command that ends the supervisor, and see the next one adopt the same daemon."""
    daemon, (supervisor,) = service.daemon_pid(), service.show("MainPID")
    guest.run(command.replace("PID", supervisor))
    guest.wait_until(f"""! grep '"pid": {supervisor},' {STATUS_FILE}""")
    service.await_serving(4)
    (adopted,) = service.status()["daemons"]
    assert (adopted["pid"], adopted["adopted"], service.daemon_pid()) == (daemon, True, daemon)
    assert service.modes() == EXCLUSIVE


def assert_nothing_is_left(guest, service):
    assert (service.processes(), service.modes()) == ("", MODES_BEFORE)
    guest.run("! test -e /run/nvidia/mps/.ready")


def test_a_restart_a_crash_and_an_outside_sigterm_keep_it_and_a_stop_does_not(guest, service):
    service.start(4)
    guest.run("echo kept > /run/nvidia/mps/shm/job")
    for command in ("systemctl restart mpsd", "kill -KILL PID", "kill -TERM PID"):
        replace_supervisor(guest, service, command)
    guest.run("systemctl stop mpsd")
    assert_nothing_is_left(guest, service)
    assert service.show("ActiveState", "Result") == ["inactive", "success"]
    assert guest.read("/run/nvidia/mps/shm/job") == "kept"


def test_a_missed_watchdog_keeps_it(guest, service):
    service.override("mpsd.service", "[Service]\nWatchdogSec=20\n")
    service.start(4)
    (supervisor,) = service.show("MainPID")
    replace_supervisor(guest, service, "kill -STOP PID")
    guest.run(f"journalctl -u mpsd | grep 'Killing process {supervisor} .* SIGABRT'")


def test_sigterm_during_a_reload_leaves_no_active_unit_without_a_supervisor(guest, service):
    service.start(4)
    script = """kill -STOP PID; systemctl --no-block reload mpsd
        until [ $(systemctl is-active mpsd) = reloading ]; do :; done
        kill -TERM PID; kill -CONT PID"""
    replace_supervisor(guest, service, script)


def test_a_stop_between_two_supervisors_cleans_up(guest, service):
    service.override("mpsd.service", "[Service]\nRestartSec=1h\n")
    service.start(4)
    guest.run("systemctl kill --kill-who=main --signal=KILL mpsd")
    service.await_state("auto-restart")
    guest.run("systemctl stop mpsd")
    service.await_state("dead", unit="mpsd-cleanup")
    assert_nothing_is_left(guest, service)


def test_a_mistyped_flag_costs_no_daemon_until_the_unit_is_stopped(guest, service):
    service.start(4)
    daemon = service.daemon_pid()
    guest.run("echo MPSD_LOG_FORMAT=xml >> /etc/default/mpsd")  # `mpsd stop` reads it too
    assert guest.attempt("systemctl restart mpsd").code == 1
    assert service.show("ActiveState", "Job", unit="mpsd-cleanup") == ["active", ""]
    assert (service.show("ActiveState"), service.daemon_pid()) == (["failed"], daemon)
    guest.run("systemctl stop mpsd")
    service.await_state("dead", unit="mpsd-cleanup")
    assert_nothing_is_left(guest, service)


def test_mpsd_stop_leaves_the_unit_inactive(guest, service):
    service.start(4)
    guest.run("mpsd stop --stop-timeout 4m")
    service.await_state("dead")
    assert service.show("Result", "NRestarts") == ["success", "0"]
    assert_nothing_is_left(guest, service)
