import re

import pytest

from integration.rig import CHECKOUT
from integration.vm.guest import Guest
from integration.vm.image import build_image
from integration.vm.software import NVML_DIR, driver_files, mpsd_files

PACKAGES = ("munge", "openmpi-bin", "slurm-client", "slurmctld", "slurmd")

# The manual's lines are added to this. The guest has one processor, and is slow.
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=guest
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
MessageTimeout=100
BatchStartTimeout=200
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectTypeParameters=CR_CPU
PartitionName=all Nodes=guest Default=YES State=UP
"""

# Prints its daemon's pid and limits, and its own variables. `probe FILE N` then stays until N have.
PROBE = """\
#!/bin/sh
ask() { echo "$1" | nvidia-cuda-mps-control 2>/dev/null | grep .; }
until threads=$(ask get_default_active_thread_percentage); do sleep 0.3; done
pid=$(cat "$CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid")
echo "probe $pid $threads $CUDA_VISIBLE_DEVICES $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" \\
    "$CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
echo >>"$1"
until [ "$(wc -l <"$1")" -ge "$2" ]; do sleep 1; done
"""

SET_UP = f"""
useradd --create-home ann; useradd --create-home bob
chmod -R a+rwX {NVML_DIR}
mknod -m 666 /dev/nvidia0 c 195 0; mknod -m 666 /dev/nvidia1 c 195 1
# Slurm and Open MPI want an interface besides the loopback. This one leads nowhere.
modprobe dummy numdummies=1
busybox ip address add 10.0.0.1/24 dev dummy0; busybox ip link set dummy0 up
systemctl restart munge slurmctld slurmd
"""


def from_the_manual(name):
    page = (CHECKOUT / "docs/hpc.md").read_text()
    return re.search(rf"```ini\n# {name}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One node with two A100s, set up as docs/hpc.md says, and the users ann and bob."""
    scratch = tmp_path_factory.mktemp("software")
    ours = from_the_manual("slurm.conf").replace("gpu[01-16]", "guest CPUs=8")
    files = {
        **driver_files(scratch),
        **mpsd_files(scratch),
        "/usr/share/mpsd/slurm": CHECKOUT / "deploy/slurm",
        "/usr/local/bin/probe": PROBE,
        "/etc/default/mpsd-slurm": f"FAKE_NVML_DIR={NVML_DIR}\n",
        "/etc/slurm/slurm.conf": ours + SLURM_CONF,
        "/etc/slurm/gres.conf": from_the_manual("gres.conf"),
        "/etc/slurm/cgroup.conf": "ConstrainDevices=yes\n",
    }
    with Guest(build_image(packages=PACKAGES), selinux="off") as guest:
        guest.put(files)
        guest.run(SET_UP)
        guest.wait_until("sinfo --noheader --format=%T | grep -x idle")
        yield guest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (guest := getattr(item, "funcargs", {}).get("cluster")):
        logs = "sinfo -R; squeue; journalctl --boot --lines=60; tail /run/mpsd-slurm/*.log"
        report.sections.append(("the guest's logs", guest.attempt(logs).output))
    return report
