"""mpsd.service in the guest, handled as an operator would handle it."""

import json
import shlex

from integration.vm.guest import Guest
from integration.vm.software import NVML_DIR
from mpsd.host.config_file import DEFAULT_CONFIG_FILE, digest
from mpsd.nvidia import CONTROL_BINARY
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.systemd.units import PLUGIN_UNIT

CONFIG = str(DEFAULT_CONFIG_FILE)
PIPE_DIR = f"{DEFAULT_ROOT}/nvidia.com/gpu/pipe"
STATUS_FILE = f"{DEFAULT_ROOT}/.mpsd/status.json"
UNITS = "/etc/systemd/system"
OFF = 0  # as a number of replicas
MODES_BEFORE, EXCLUSIVE = ["0", "2"], ["3", "3"]  # DEFAULT and PROHIBITED; EXCLUSIVE_PROCESS

# The deadlines of a real machine are too short for an emulated one.
_PATIENT = {"MPSD_PROBE_TIMEOUT": 30, "MPSD_DRIVER_TIMEOUT": 120, "MPSD_STOP_TIMEOUT": 80}

# Like NVIDIA's, it asks the daemon under /mps at start and on SIGHUP. It notes each answer.
_PLUGIN = f"""#!/bin/bash
export CUDA_MPS_PIPE_DIRECTORY=/mps/nvidia.com/gpu/pipe
ask() (  # a subshell, so that a signal waits until the answer is noted
    answer=$(echo get_default_active_thread_percentage | {CONTROL_BINARY}) || answer=nothing
    echo "$1 $answer" >> /run/plugin.log
)
trap 'ask hup' HUP
ask start
sleep infinity &
while :; do wait; done
"""
_PLUGIN_SERVICE = "[Service]\nExecStart=/usr/bin/plugin\n[Install]\nWantedBy=multi-user.target\n"


def patient_unit(minutes: int = 5) -> str:
    """A drop-in that gives a unit's jobs time enough under emulation."""
    return f"[Unit]\nJobRunningTimeoutSec={minutes}min\n"


def patient_flags(**changes: int) -> str:
    """Lines for /etc/default/mpsd, with deadlines that an emulated machine can keep."""
    return "".join(f"{name}={seconds}\n" for name, seconds in (_PATIENT | changes).items())


def settings(replicas: int) -> str:
    sharing = f"sharing: {{mps: {{resources: [{{name: nvidia.com/gpu, replicas: {replicas}}}]}}}}\n"
    return "version: v1\n" + (sharing if replicas else "")


def write(replicas: int, path: str = CONFIG) -> str:
    """The shell command that edits the config in place."""
    return f"printf %s {shlex.quote(settings(replicas))} > {shlex.quote(path)}"


class Service:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def install(self) -> None:
        self.guest.put(
            {
                "/usr/bin/plugin": _PLUGIN,
                f"{UNITS}/{PLUGIN_UNIT}": _PLUGIN_SERVICE,
                f"{UNITS}/{PLUGIN_UNIT}.d/patient.conf": patient_unit(),
                f"{UNITS}/mpsd.service.d/patient.conf": patient_unit(),
            }
        )
        self.guest.run("mpsd install; systemctl daemon-reload")
        self.reset()

    def uninstall(self) -> None:
        self.guest.run(f"""mpsd install --remove
            rm -r {UNITS}/{PLUGIN_UNIT}* {UNITS}/mpsd.service.d/patient.conf /etc/default/mpsd
            systemctl daemon-reload; busybox umount {DEFAULT_ROOT}/shm || :; rm -rf {DEFAULT_ROOT}
            rm -r {DEFAULT_CONFIG_FILE.parent}; echo 0 > {NVML_DIR}/gpu1/compute_mode""")

    def reset(self) -> None:
        """Stopped, with no config, no fault and nothing that a test added."""
        self.guest.run(f"""rm -f {NVML_DIR}/fault.*
            systemctl stop {PLUGIN_UNIT} mpsd mpsd-wake mpsd-cleanup; systemctl reset-failed
            if rm -r /run/systemd/system/* 2>/dev/null; then systemctl daemon-reload; fi
            rm -rf {DEFAULT_CONFIG_FILE.parent} {DEFAULT_ROOT}/{{[!s]*,.mpsd,.ready}}
            mkdir {DEFAULT_CONFIG_FILE.parent}; : > /run/plugin.log
            printf %s '{patient_flags()}' > /etc/default/mpsd
            echo {MODES_BEFORE[0]} > {NVML_DIR}/gpu0/compute_mode
            echo {MODES_BEFORE[1]} > {NVML_DIR}/gpu1/compute_mode""")

    def override(self, unit: str, text: str) -> None:
        """Add a drop-in, until the next `reset`."""
        self.guest.put({f"/run/systemd/system/{unit}.d/test.conf": text})
        self.guest.run("systemctl daemon-reload")

    def start(self, replicas: int) -> None:
        self.guest.run(f"{write(replicas)}; systemctl start mpsd")

    def show(self, *properties: str, unit: str = "mpsd") -> list[str]:
        lines = self.guest.run(f"systemctl show -p {','.join(properties)} {unit}").splitlines()
        values = dict(line.split("=", 1) for line in lines)
        return [values[name] for name in properties]

    def await_state(self, state: str, *, unit: str = "mpsd") -> None:
        """By SubState, as in "running", "exited" or "dead"."""
        self.guest.wait_until(f"systemctl show -p SubState --value {unit} | grep -x {state}")

    def await_serving(self, replicas: int) -> None:
        """Not by `mpsd wait`, whose polling would take much of the guest's one processor."""
        in_force = f'"config_digest": "{digest(settings(replicas).encode())}"'
        self.guest.wait_until(f"grep '\"ready\": true.*{in_force}' {STATUS_FILE}")
        self.await_state("running" if replicas else "exited")
        if replicas:
            assert self.threads() == 100 // replicas
        else:
            assert (self.processes(), self.modes()) == ("", MODES_BEFORE)

    def threads(self, pipe_dir: str = PIPE_DIR) -> float:
        """What NVIDIA's daemon itself says."""
        ask = f"CUDA_MPS_PIPE_DIRECTORY={shlex.quote(pipe_dir)} {CONTROL_BINARY}"
        # The front end prints nothing while a probe has the daemon's one place for it.
        script = f"echo get_default_active_thread_percentage | {ask} | grep ."
        return float(self.guest.wait_until(script))

    def daemon_pid(self) -> int:
        return int(self.guest.run(f"pgrep -f '^/usr/bin/{CONTROL_BINARY} -f'"))

    def status(self) -> dict:
        return json.loads(self.guest.read(STATUS_FILE))

    def processes(self) -> str:
        """Every supervisor and control daemon of the guest."""
        return self.guest.attempt("pgrep -af '[m]psd run|[n]vidia-cuda-mps'").output

    def modes(self) -> list[str]:
        return self.guest.run(f"grep -h . {NVML_DIR}/gpu?/compute_mode").split()
