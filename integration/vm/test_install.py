"""From `mpsd install` to `mpsd install --remove`, with paths that systemd could misread."""

import shlex

import pytest

from integration.vm.service import UNITS, Service, write

pytestmark = pytest.mark.vm

PROGRAM, ROOT, CONFIG = "/usr/bin/a %u/mpsd", "/run/a b:%h-c", "/etc/a %n/m ps.yaml"


def test_install_run_and_remove(guest):
    service = Service(guest)
    listing = f"find {UNITS} | sort"
    before = guest.run(listing)
    program, root, config = map(shlex.quote, (PROGRAM, ROOT, CONFIG))
    guest.run(f"""install -D /usr/local/bin/mpsd {program}; install -D /dev/null {config}
        echo MPSD_PROBE_TIMEOUT=30 > /etc/default/mpsd""")
    printed = guest.run(f"{program} install --root {root} --config-file {config}")
    try:
        guest.run(printed.rpartition("next: ")[2])
        service.await_state("exited")
        guest.run(write(4, CONFIG))
        guest.run(f"mpsd wait --root {root} --config-file {config} --timeout 4m")
        assert service.threads(f"{ROOT}/nvidia.com/gpu/pipe") == 25
        assert guest.run(f"stat -c %a {root}/shm; mountpoint -q {root}/shm") == "1777"
        assert "systemctl disable --now mpsd" in guest.attempt("mpsd install --remove").output
    finally:
        printed = guest.run("systemctl disable --now mpsd; mpsd install --remove")
        guest.run(printed.rpartition("next: ")[2])
        guest.run(f"busybox umount {root}/shm; rm -r {root} {config} {program} /etc/default/mpsd")
    assert (guest.run(listing), service.processes()) == (before, "")
