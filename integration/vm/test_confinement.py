"""The service's sandbox, and its clients under SELinux."""

import re

import pytest

from integration.vm.service import PIPE_DIR, UNITS, write
from mpsd.host.selinux import DEFAULT_LABEL
from mpsd.nvidia import CONTROL_BINARY
from mpsd.systemd.units import PLUGIN_UNIT

pytestmark = pytest.mark.vm

CONFINED_CLIENT = f"""echo get_default_active_thread_percentage |
    CUDA_MPS_PIPE_DIRECTORY={PIPE_DIR} runcon -t container_t /usr/bin/{CONTROL_BINARY}"""

# Runs in place of mpsd, and says what came of each thing that it tries.
SANDBOX_PROBE = """#!/usr/bin/python3
import errno, os, subprocess
attempts = {
    "root": lambda: open("/run/nvidia/mps/probe", "w"),
    "shm": lambda: open("/dev/shm/probe", "w"),
    "etc": lambda: open("/etc/probe", "w"),
    "run": lambda: open("/run/probe", "w"),
    "home": lambda: open("/root/probe", "w"),
    "sysctl": lambda: open("/proc/sys/kernel/core_pattern", "a"),
    "disk": lambda: open("/dev/nvme0n1", "r+b"),
    "gpu": lambda: (os.mknod("/dev/nvidia0", 0o20666, os.makedev(195, 0)), open("/dev/nvidia0")),
    "server": lambda: subprocess.run("true", user=1000, group=1000, extra_groups=[], check=True),
}
with open("/run/nvidia/mps/findings", "w") as findings:
    for name, attempt in attempts.items():
        try:
            attempt()
            print(name, "ok", file=findings)
        except OSError as error:
            print(name, errno.errorcode[error.errno], file=findings)
"""


def test_systemd_analyze_finds_no_fault_and_little_exposure(guest, service):
    units = f"{UNITS}/mpsd*.{{service,path}} {UNITS}/*.mount {UNITS}/{PLUGIN_UNIT}"
    assert guest.run(f"systemd-analyze verify {units}") == ""
    verdict = guest.run("systemd-analyze security mpsd.service").splitlines()[-1]
    assert float(re.search(r"mpsd.service: ([\d.]+)", verdict)[1]) <= 5.0


def test_the_sandbox_lets_through_what_mps_needs_and_no_write_elsewhere(guest, service):
    guest.put({"/usr/bin/probe": SANDBOX_PROBE})
    service.override(
        "mpsd.service",
        "[Service]\nType=oneshot\nRestart=no\nRestartForceExitStatus=\nExecStart=\nExecStart=probe\n",
    )
    guest.run("systemctl start mpsd; rm /dev/nvidia0 /run/nvidia/mps/shm/probe")
    assert dict(map(str.split, guest.read("/run/nvidia/mps/findings").splitlines())) == {
        "root": "ok",
        "shm": "ok",
        "etc": "EROFS",
        "run": "EROFS",
        "home": "EROFS",
        "sysctl": "EROFS",
        "disk": "EPERM",
        "gpu": "ENXIO",  # past the device filter, to a driver that the guest lacks
        "server": "ok",
    }


def test_a_confined_client_is_denied_without_the_label_and_answered_with_it(guest, service):
    guest.run("echo MPSD_SELINUX_LABEL=off >> /etc/default/mpsd")
    service.start(4)
    assert service.threads() == 25
    assert "Cannot find MPS control daemon" in guest.attempt(CONFINED_CLIENT).output

    guest.run("sed -i /SELINUX/d /etc/default/mpsd; systemctl stop mpsd; systemctl start mpsd")
    assert guest.wait_until(CONFINED_CLIENT) == "25.0"
    assert guest.run("stat -c %C /run/nvidia/mps/shm") == DEFAULT_LABEL


def test_a_denial_is_named_and_mpsd_recovers_when_the_policy_allows(guest, service):
    label = "system_u:object_r:guarded_file_t:s0"
    guest.run(f"""echo MPSD_SELINUX_LABEL={label} >> /etc/default/mpsd
        {write(4)}; systemctl --no-block start mpsd""")
    status = guest.wait_until("systemctl show -p StatusText mpsd | grep 'policy denies'")
    assert re.search(r"its label is system_u:object_r:\w+:s0\).*--selinux-label off", status)
    assert (service.show("SubState"), service.status()["ready"]) == (["start"], False)
    supervisor = service.show("MainPID")
    try:
        guest.run("setsebool allow_guarded on")
        service.await_serving(4)
        assert guest.run(f"stat -c %C {PIPE_DIR}/control") == label
        assert service.show("MainPID") == supervisor
    finally:
        guest.run(f"setsebool allow_guarded off; chcon {DEFAULT_LABEL} /run/nvidia/mps/shm")
