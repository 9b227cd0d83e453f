"""Install, upgrade under a job, and remove. Only the stand-in daemon can have a job here."""

import pytest

from deploy.package.hooks import HOME, PYTHON
from integration.packages.host import OWN_PYTHON, REMOVE, configure, install, traces
from integration.rig import DOUBLES
from integration.vm.service import EXCLUSIVE, MODES_BEFORE, PIPE_DIR, STATUS_FILE, UNITS, Service
from mpsd.nvidia import CONTROL_BINARY
from mpsd.sim.control import launchers

pytestmark = pytest.mark.packages

STAND_IN = {
    f"/opt/stand-in/bin/{name}": text for name, text in launchers(f"{OWN_PYTHON} -IB").items()
}
# As `mpsd job` would: started before an upgrade, it imports after it.
LATE_IMPORT = "print(flush=True); open('/run/go').read(); import ssl, mpsd; print(mpsd.__version__)"


@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_install_upgrade_under_a_job_and_remove(guest, old, new, kind):
    service = Service(guest)
    guest.put({**STAND_IN, "/opt/client.py": DOUBLES / "client.py"})
    configure(guest, f"MPSD_CONTROL_BINARY=/opt/stand-in/bin/{CONTROL_BINARY}")
    before = traces(guest)

    assert "mpsd: " not in install(guest, kind, "old")
    assert guest.run("! command -v python3 && mpsd --version") == f"mpsd {old.version}"
    assert service.show("ActiveState", "UnitFileState") == ["inactive", "disabled"]
    assert (service.processes(), service.modes()) == ("", MODES_BEFORE)

    # One goes by the packaged units, and the other by those of `mpsd install`.
    if kind == "deb":
        guest.run("mpsd install --host-shm; systemctl daemon-reload")
    guest.run("systemctl enable --now mpsd", timeout_s=600)
    guest.run(f"""sleep infinity | {OWN_PYTHON} -IS /opt/client.py {PIPE_DIR} > /run/job 2>&1 &
        mkfifo /run/go; {PYTHON} -I -c "{LATE_IMPORT}" > /run/late 2>&1 &""")
    told = guest.wait_until("test -s /run/late && grep . /run/job")
    client = int(guest.run("pgrep -f '^[^ ]* -IS /opt/client.py'"))
    supervisor, (daemon,) = service.status()["pid"], service.status()["daemons"]

    assert "mpsd: " not in install(guest, kind, "new")
    guest.wait_until(f"""grep '"pid": {client},' {STATUS_FILE}""")
    status = service.status()
    (adopted,) = status["daemons"]
    assert (status["ready"], adopted["pid"], adopted["adopted"]) == (True, daemon["pid"], True)
    assert status["pid"] != supervisor
    assert f"-{new.version}-" in guest.run(f"readlink /proc/{status['pid']}/exe")
    assert (guest.read("/run/job"), service.modes()) == (told, EXCLUSIVE)
    guest.run("echo > /run/go; rm /run/go")
    assert guest.wait_until("grep . /run/late") == old.version
    if kind == "deb":
        assert service.show("Description", "BindPaths") == ["Later NVIDIA MPS supervisor", ""]

    assert "mpsd: " not in install(guest, kind, "old")  # a rollback
    assert service.status()["daemons"][0]["pid"] == daemon["pid"]
    assert guest.read("/run/job") == told
    assert len(guest.run(f"ls -d {HOME}/run-*").split()) <= 2  # the first has no process left

    assert "mpsd: " not in guest.run(REMOVE[kind], timeout_s=900)
    assert guest.read("/run/job") != told
    guest.run(f"kill {client}")
    assert (service.processes(), service.modes()) == ("", MODES_BEFORE)
    assert service.show("LoadState") == ["not-found"]
    assert traces(guest) == before


def test_the_units_and_the_root_of_another_mpsd_are_left_alone(guest):
    unit, marker = f"{UNITS}/mpsd.service", "/run/nvidia/mps/.mpsd/status.json"
    guest.put({unit: "[Service]\nExecStart=sleep infinity\n", marker: "{}"})
    guest.run("systemctl daemon-reload; systemctl start mpsd")
    pid, before = Service(guest).show("MainPID"), traces(guest)
    assert "are another mpsd's" in install(guest, "deb", "old")
    guest.run(REMOVE["deb"])
    assert (Service(guest).show("MainPID"), traces(guest)) == (pid, before)
    guest.run(f"systemctl stop mpsd; rm -r {unit} /run/nvidia/mps; systemctl daemon-reload")
