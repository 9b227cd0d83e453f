"""The MIG units under real systemd, with one real reboot."""

import pytest

from integration.mig_rig import settings
from integration.vm.software import NVML_DIR

pytestmark = pytest.mark.vm

UNITS = "/etc/systemd/system"
PLUGIN = "nvidia-k8s-device-plugin.service"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
FILES = {
    "/etc/mig.toml": settings({"a100.40gb": "1g.5gb"}),
    # A plugin that notes, at each start, how many instances GPU 0 has.
    f"{UNITS}/{PLUGIN}": f"""
[Service]
Type=oneshot
ExecStart=sh -c 'wc -l < {NVML_DIR}/gpu0/mig_instances >> /var/lib/plugin-starts'
[Install]
WantedBy=multi-user.target
""",
    # A boot resets GPU 0. GPU 1 is stuck, as in a VM whose host never resets it.
    f"{UNITS}/gpu-reset.service": f"""
[Unit]
Before=mpsd-mig.service
[Service]
Type=oneshot
ExecStart=cp {NVML_DIR}/gpu0/mig_pending {NVML_DIR}/gpu0/mig_mode
[Install]
WantedBy=multi-user.target
""",
}


@pytest.fixture
def node(guest):
    guest.put(FILES)
    guest.run(f"cp -a {NVML_DIR} {NVML_DIR}.before; mpsd install --config-file /etc/mig.toml")
    yield guest
    guest.run(f"""
        systemctl disable --now mpsd mpsd-mig mpsd-mig-reboot mpsd-mig-watch gpu-reset {PLUGIN}
        systemctl stop mpsd-cleanup run-nvidia-mps-shm.mount
        mpsd install --remove
        rm -rf {" ".join(FILES)} /var/lib/plugin-starts /var/lib/mpsd /run/nvidia/mps {NVML_DIR}
        mv {NVML_DIR}.before {NVML_DIR}
        systemctl daemon-reload
        systemctl reset-failed
    """)


def test_the_reboot_happens_once_and_only_when_required(node):
    assert node.attempt("systemctl is-enabled mpsd-mig mpsd-mig-reboot").output.split() == [
        "disabled",
        "disabled",
    ]
    first_boot = node.read(BOOT_ID)
    node.run(f"systemctl enable mpsd-mig-reboot gpu-reset {PLUGIN}")
    node.run(f"systemctl start --no-block mpsd-mig-reboot {PLUGIN}")  # together, as in a boot
    node.await_boot()
    second_boot = node.read(BOOT_ID)
    assert second_boot != first_boot
    # Not before the reboot, and after it only once the slices were there.
    assert node.wait_until("cat /var/lib/plugin-starts") == "7"
    assert "not rebooting again" in node.run("journalctl --boot --unit mpsd-mig-reboot")
    assert node.attempt("systemctl is-active mpsd-mig-reboot").output == "failed"

    node.run(f"cp {NVML_DIR}/gpu1/mig_pending {NVML_DIR}/gpu1/mig_mode")
    node.run("systemctl restart mpsd-mig mpsd-mig-reboot mpsd-mig-watch")
    node.wait_until("journalctl --boot --unit mpsd-mig-reboot | grep 'No reboot is required'")
    node.wait_until("journalctl --boot --unit mpsd-mig-watch | grep 'GPU 1.*7 x 1g.5gb'")
    assert node.read(BOOT_ID) == second_boot
