"""The drop-in for the device plugin's unit, and --plugin-unit."""

import pytest

from integration.vm.service import OFF, UNITS, write
from integration.vm.software import NVML_DIR
from mpsd.systemd.units import PLUGIN_UNIT

pytestmark = pytest.mark.vm

BREAK_DRIVER = f"echo 9 > {NVML_DIR}/fault.nvmlInit"
MEND_DRIVER = f"rm {NVML_DIR}/fault.nvmlInit"


@pytest.fixture(autouse=True)
def rare_probes(guest, service):
    """The plugin asks only once, and an emulated probe keeps the daemon busy for long."""
    guest.run("echo MPSD_PROBE_INTERVAL=10m >> /etc/default/mpsd")


def first_answer(guest):
    return guest.wait_until("grep -m1 . /run/plugin.log")


def test_it_starts_after_the_limits_are_set_and_is_told_of_each_change(guest, service):
    guest.run(f"{write(4)}; systemctl start {PLUGIN_UNIT}")
    plugin = service.show("MainPID", unit=PLUGIN_UNIT)
    assert first_answer(guest) == "start 25.0"
    for command, answer in [
        (write(2), "50.0"),
        (write(OFF), "nothing"),
        (write(5), "20.0"),
        ("systemctl restart mpsd; systemctl stop mpsd", "nothing"),
    ]:
        guest.run(command)
        guest.wait_until(f"cat /run/plugin.log; tail -1 /run/plugin.log | grep -x 'hup {answer}'")
    assert service.show("MainPID", unit=PLUGIN_UNIT) == plugin


def test_it_starts_with_mps_off(guest, service):
    guest.run(f"systemctl start {PLUGIN_UNIT}")
    assert first_answer(guest) == "start nothing"


def test_readiness_for_the_previous_config_does_not_start_it(guest, service):
    guest.run("echo MPSD_NO_WATCH=true >> /etc/default/mpsd")
    service.start(4)
    guest.run(f"{write(2)}; systemctl --no-block start {PLUGIN_UNIT}")
    service.await_state("start-pre", unit=PLUGIN_UNIT)
    (waiter,) = service.show("ControlPID", unit=PLUGIN_UNIT)
    guest.wait_until(f"grep -E 'nanosleep' /proc/{waiter}/wchan")  # it has looked, and waits
    guest.run("systemctl reload mpsd")
    assert first_answer(guest) == "start 50.0"


def test_a_failing_mpsd_lets_the_boot_finish_and_the_plugin_follows_its_recovery(guest, service):
    """With the units' own deadlines."""
    guest.run(f"""{write(4)}; {BREAK_DRIVER}; systemctl enable mpsd {PLUGIN_UNIT}
        for file in {UNITS}/*.d/patient.conf; do mv $file $file.off; done""")
    try:
        guest.reboot()
        guest.run("systemctl is-active multi-user.target")
        guest.wait_until("systemctl show -p StatusText mpsd | grep -i driver")
        assert service.show("SubState", "NRestarts") == ["start", "0"]
        assert service.show("SubState", unit=PLUGIN_UNIT) == ["start-pre"]

        guest.run(MEND_DRIVER)
        assert first_answer(guest) == "start 25.0"
        service.await_serving(4)
    finally:
        guest.run(f"""for file in {UNITS}/*.d/patient.conf.off; do mv $file ${{file%.off}}; done
            systemctl disable mpsd {PLUGIN_UNIT}""")
