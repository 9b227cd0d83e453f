"""Debian's Podman on the CDI file, and `mpsd exec` under systemd's device filter."""

import pytest

from integration.shares_rig import tiers
from integration.vm.service import CONFIG
from integration.vm.software import NVML_DIR
from mpsd.nvidia import CONTROL_BINARY

pytestmark = pytest.mark.vm

# The guest has no image and no network, so a container is its own /usr, read-only.
_PODMAN = (
    "podman --root=/run/store --storage-driver=vfs --cgroup-manager=cgroupfs --events-backend=none "
    "run --rm "
    "--network=none --cgroups=disabled --security-opt=label=disable "
    "--security-opt=seccomp=unconfined --volume=/usr:/usr:ro"
)
_SMALL = f"{_PODMAN} --device=mpsd.local/share=small-1 --shm-size=3m --rootfs /run/rootfs"
_FIND_SHARE = f"""sh -c 'env | grep ^CUDA_; df -k --output=size /dev/shm
    echo get_default_active_thread_percentage | {CONTROL_BINARY}'"""


@pytest.fixture
def tiered(service, guest):
    """Two tiers on each GPU, under driver 580."""
    driver = guest.read(f"{NVML_DIR}/driver_version")
    guest.put({CONFIG: tiers()})
    guest.run(f"""echo 580.178.04 > {NVML_DIR}/driver_version
        printf '%s\\n' MPSD_STANDALONE=true MPSD_CDI_DIR=/etc/cdi >> /etc/default/mpsd
        mkdir -p /etc/cdi /run/rootfs; ln -sf usr/bin usr/lib usr/lib64 /run/rootfs""")
    service.override("mpsd.service", "[Service]\nReadWritePaths=/etc/cdi\nWatchdogSec=0\n")
    guest.run("systemctl start mpsd")
    yield service
    guest.run(f"""systemctl stop mpsd; echo {driver} > {NVML_DIR}/driver_version
        rm -rf /etc/cdi /run/rootfs /run/store /dev/nvidia?""")


def uuid(guest, gpu):
    return guest.read(f"{NVML_DIR}/gpu{gpu}/uuid")


def test_a_container_finds_its_share_and_does_not_start_without_it(tiered, guest):
    found = guest.run(f"{_SMALL} {_FIND_SHARE}").split()
    assert {
        f"CUDA_VISIBLE_DEVICES={uuid(guest, 1)}",
        f"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT={uuid(guest, 1)}=2048M",
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=10",
    } <= set(found)
    assert found[-2:] == ["3072", "60.0"]  # its own /dev/shm, and the daemon's answer

    # mpsd is frozen, so the status still says ready, and only the daemon's lock tells.
    daemon = next(each for each in tiered.status()["daemons"] if each["device"] == "GPU 1")
    (supervisor,) = tiered.show("MainPID")
    guest.run(f"kill -STOP {supervisor}; kill -KILL {daemon['pid']}")
    code, said = guest.attempt(f"{_SMALL} echo STARTED")
    guest.run(f"kill -CONT {supervisor}")
    assert code != 0 and "STARTED" not in said
    assert "error executing hook `/bin/sh` (exit code: 1)" in said


def test_under_a_device_cgroup_gpu_0_is_the_callers(tiered, guest):
    guest.run("mknod -m 666 /dev/nvidia0 c 195 0; mknod -m 666 /dev/nvidia1 c 195 1")
    step = "systemd-run --quiet --scope -p DevicePolicy=closed -p 'DeviceAllow=/dev/nvidia1 rw'"
    show = "mpsd exec --resource small printenv CUDA_VISIBLE_DEVICES"
    assert guest.run(f"CUDA_VISIBLE_DEVICES=0 {show}") == uuid(guest, 0)
    confined = guest.run(f"{step} sh -ec '{show}; CUDA_VISIBLE_DEVICES=0 {show}'")
    assert confined.split() == [uuid(guest, 1)] * 2
