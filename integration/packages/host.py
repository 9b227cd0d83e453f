"""What the tests put on the guest, and what they ask of it."""

from integration.vm.service import CONFIG, MODES_BEFORE, UNITS, patient_flags, patient_unit, write
from integration.vm.software import NVML_DIR

LIBCUDA = "/usr/local/lib/cuda/libcuda.so.1"
OWN_PYTHON = "/opt/own/python"

# Debian's rpm knows of no glibc.
INSTALL = {"deb": "dpkg --install", "rpm": "rpm --upgrade --oldpackage --nodeps"}
REMOVE = {"deb": "dpkg --remove mpsd", "rpm": "rpm --erase mpsd"}


def configure(guest, *flags):
    """Four replicas, with deadlines that an emulated machine can keep."""
    deadlines = patient_flags(MPSD_PROBE_TIMEOUT=60, MPSD_PROBE_INTERVAL=30)
    guest.put(
        {
            f"{UNITS}/mpsd.service.d/patient.conf": patient_unit(minutes=10),
            "/etc/default/mpsd": deadlines + "".join(f"{flag}\n" for flag in flags),
        }
    )
    guest.run(f"""mkdir -p $(dirname {CONFIG}); {write(4)}
        echo {MODES_BEFORE[1]} > {NVML_DIR}/gpu1/compute_mode""")


def install(guest, kind, name):
    return guest.run(f"{INSTALL[kind]} /opt/packages/{name}.{kind}", timeout_s=900)


def traces(guest):
    """Every file, mount and running unit that could be mpsd's."""
    return guest.run("""find /etc /usr/bin /usr/lib/systemd /usr/share/{doc,man,zsh,bash*,mps[d]} \
            /tmp /usr/lib/mps[d] /run/nvidi[a] -ipath '*mps*' 2>/dev/null | sort || :
        grep mps /proc/mounts || :
        systemctl list-units --plain --no-legend '*mps*'""").splitlines()
