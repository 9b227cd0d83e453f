"""`mpsd install --device-plugin`: the supervisor and the plugin as units, beside a real kubelet."""

import pytest

from integration.doubles.nvml import LIBRARY
from integration.k8s.cluster import NVML, until
from integration.rig import sharing
from integration.vm.software import mpsd_files
from mpsd.gpu.model import ComputeMode

pytestmark = pytest.mark.k8s

CONFIG = "/etc/mpsd.yaml"
ENVIRONMENT = f"""\
FAKE_NVML_DIR={NVML}
PATH=/driver/usr/bin:/driver/usr/sbin:/usr/bin:/bin
MPSD_PROBE_TIMEOUT=90
MPSD_DRIVER_TIMEOUT=120
"""
MAY_WRITE = f"[Service]\nReadWritePaths={NVML}\n"


def test_the_units_offer_shares_and_then_whole_gpus(cluster, tmp_path):
    guest, library = cluster.guest, f"/usr/lib/x86_64-linux-gnu/{LIBRARY}"
    drop_ins = [
        f"/etc/systemd/system/{name}.service.d/nvml.conf" for name in ("mpsd", "mpsd-cleanup")
    ]
    settings = {CONFIG: sharing(4), "/etc/default/mpsd": ENVIRONMENT}
    guest.put({**mpsd_files(tmp_path), **settings, **dict.fromkeys(drop_ins, MAY_WRITE)})
    guest.run(f"cp {NVML}/lib/{LIBRARY} {library}")
    printed = guest.run(f"mpsd install --device-plugin --config-file {CONFIG}")
    try:
        guest.run(printed.rpartition("next: ")[2] + " --no-block")
        until(lambda: cluster.advertised() == 8)
        guest.run("mpsd device-plugin --check")
        guest.put({CONFIG: "version: v1\n"})
        until(lambda: cluster.advertised() == 2)
        assert cluster.compute_modes() == [ComputeMode.DEFAULT] * 2
        assert guest.run("systemctl show --value --property=NRestarts mpsd-device-plugin") == "0"
    finally:
        guest.run("systemctl disable --now mpsd mpsd-device-plugin; mpsd install --remove")
        guest.run(f"rm {library} {' '.join([*drop_ins, *settings])}; systemctl daemon-reload")
