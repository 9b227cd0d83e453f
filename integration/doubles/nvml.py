"""Build and steer the C stand-in for NVML (libnvml/). Needs only the standard library.

    nvml = FakeNvml.create(tmp_path / "nvml", "2xa100.40gb")
    subprocess.run([...], env=os.environ | nvml.env)

The directory holds the library, `nvidia-smi` and all the state, so it can be copied to a guest
and steered there with `FakeNvml(directory)`, or with `echo`. Each file is a line of text:

    driver_version          absent while the driver is not loaded
    gpu_count, init_delay_ms, pause_after, profiles_need_mig_mode
    calls                   the log: pid, function, GPU, argument
    [gpuN/]fault.FUNCTION   an error number, or "hang"
    gpuN/name, uuid, memory_mib, compute_major, compute_minor, compute_mode, lost
    gpuN/xids               a line each: Xid, and optionally event type, GPU and compute instance
    gpuN/recovery_action    absent on a driver that is too old to say
    gpuN/minor, pci_device_id, utilization
    gpuN/processes, mps_clients, graphics    a line each: pid, MiB, GPU instance (-1 for none)
    gpuN/mig_mode, mig_pending     absent on a GPU without MIG
    gpuN/mig_activation     what a change of mode reports; 0 lets it take effect at once
    gpuN/mig_profiles       a line each: the fields of a Shape, MiB, name
    gpuN/mig_instances      a line each: id, profile id, start, the slices of 8 compute instances

A function is named without its version suffix, and `nvmlInit` stands for all its forms.

As on a real GPU, the compute list holds the MPS clients too, and every list is empty outside the
host's PID namespace. With `env`, the host's is that of the tests, which may run in a container.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections import namedtuple
from enum import IntEnum
from pathlib import Path

from mpsd.gpu.model import ComputeMode, Node
from mpsd.host import pid_namespace
from mpsd.sim.gpus import DRIVER_VERSION, model_of, parse_node, partitions_of

SOURCES = Path(__file__).with_name("libnvml")
CACHE = Path(__file__).parents[2] / ".cache" / "libnvml"
LIBRARY = "libnvidia-ml.so.1"

Call = namedtuple("Call", "pid function gpu argument")  # the last two may be None


class Error(IntEnum):
    NOT_SUPPORTED = 3
    NO_PERMISSION = 4
    NOT_FOUND = 6
    DRIVER_NOT_LOADED = 9
    FUNCTION_NOT_FOUND = 13
    GPU_IS_LOST = 15
    RESET_REQUIRED = 16
    OPERATING_SYSTEM = 17
    VERSION_MISMATCH = 18
    IN_USE = 19
    INSUFFICIENT_RESOURCES = 23
    UNKNOWN = 999


def build():
    """The directory with the library and nvidia-smi, compiled once for each state of the source."""
    sources = sorted(SOURCES.iterdir())
    built = CACHE / hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]
    built.mkdir(parents=True, exist_ok=True)
    with open(built / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (built / "done").exists():
            cc = ["cc", "-std=gnu11", "-Wall", "-Wextra", "-Werror", "-fPIC", "-fvisibility=hidden"]
            cc += [path for path in sources if path.suffix == ".c" and path.name != "smi.c"]
            # Symbolic: a Go program's own lazy stubs must not capture calls inside the library.
            shared = ["-shared", f"-Wl,-Bsymbolic,-soname,{LIBRARY}"]
            subprocess.run([*cc, *shared, "-o", built / LIBRARY], check=True)
            subprocess.run([*cc, SOURCES / "smi.c", "-o", built / "nvidia-smi"], check=True)
            (built / "done").touch()
    return built


class FakeNvml:
    """GPUs are named by index."""

    def __init__(self, directory):
        """Steer a stand-in that exists."""
        self.directory = Path(directory)
        self.lib_dir = self.directory / "lib"
        self.bin_dir = self.directory / "bin"

    @classmethod
    def create(cls, directory, gpus="a100.40gb"):
        """`gpus` is a --simulate string, a Node, or Gpu values."""
        nvml, built = cls(directory), build()
        for target in (nvml.lib_dir / LIBRARY, nvml.bin_dir / "nvidia-smi"):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(built / target.name, target)
        nvml.directory.chmod(0o777)  # for callers under any uid
        node = parse_node(gpus) if isinstance(gpus, str) else gpus
        nvml.set_gpus(node.gpus if isinstance(node, Node) else node)
        nvml.load_driver(node.driver_version if isinstance(node, Node) else DRIVER_VERSION)
        nvml.clear_calls()
        return nvml

    @property
    def env(self):
        """What to add to a child's environment. For nvidia-smi, put `bin_dir` on PATH too."""
        host = str(os.stat("/proc/self/ns/pid").st_ino)
        return {
            "FAKE_NVML_DIR": str(self.directory),
            "LD_LIBRARY_PATH": str(self.lib_dir),
            "FAKE_NVML_PID_NAMESPACE": host,
            pid_namespace.VARIABLE: host,
        }

    # The driver

    def load_driver(self, version=DRIVER_VERSION):
        """Also changes the version of a driver that is loaded."""
        self._write(None, "driver_version", version)

    def unload_driver(self):
        self._write(None, "driver_version", None)

    def set_init_delay(self, seconds):
        self._write(None, "init_delay_ms", round(seconds * 1000))

    def fail(self, function, error, gpu=None):
        self._write(gpu, f"fault.{function}", int(error))

    def hang(self, function, gpu=None):
        """Calls block until `heal`."""
        self._write(gpu, f"fault.{function}", "hang")

    def heal(self, function="*"):
        """Undo `fail` and `hang`, on every GPU."""
        for path in self.directory.glob(f"**/fault.{function}"):
            path.unlink()

    def calls(self, function=None):
        """Every call that has begun, in order."""
        rows = map(str.split, self._path(None, "calls").read_text().split("\n")[:-1])
        return [
            Call(int(pid), name, *(None if word == "-1" else int(word) for word in rest))
            for pid, name, *rest in rows
            if function in (None, name)
        ]

    def changing_calls(self):
        verbs = ("DeviceSet", "DeviceCreate", "InstanceCreate", "Destroy")
        return [call for call in self.calls() if any(verb in call.function for verb in verbs)]

    def clear_calls(self):
        self._write(None, "calls", "")

    # GPUs

    def set_gpus(self, gpus):
        """Replace the node's GPUs, with a --simulate string or Gpu values."""
        gpus = parse_node(gpus).gpus if isinstance(gpus, str) else gpus
        for index, gpu in enumerate(gpus):
            self._path(index, "").mkdir(exist_ok=True)
            self._path(index, "").chmod(0o777)
            for field in ("name", "uuid", "memory_mib", "compute_major", "compute_minor"):
                self._write(index, field, getattr(gpu, field))
            self._write(index, "minor", gpu.minor)
            self._write(index, "pci_device_id", gpu.pci_device_id)
            self.set_compute_mode(index, gpu.compute_mode)
            for field in ("processes", "mps_clients"):
                self._write(index, field, "")
                for process in getattr(gpu, field) or ():
                    self._register(index, field, *process, None)
            self._set_up_mig(index, gpu)
        self._write(None, "gpu_count", len(gpus))

    @property
    def uuids(self):
        return [self._read(gpu, "uuid") for gpu in self._indices()]

    def compute_modes(self):
        return [ComputeMode(int(self._read(gpu, "compute_mode"))) for gpu in self._indices()]

    def set_compute_mode(self, gpu, mode):
        self._write(gpu, "compute_mode", int(mode))

    def ignore_compute_mode(self, gpu):
        """Setting the mode succeeds and changes nothing."""
        self._write(gpu, "ignores_compute_mode", 1)

    def lose(self, gpu):
        """It is still counted, but every call on it fails, and so does any look-up by UUID."""
        self._write(gpu, "lost", 1)

    def recover(self, gpu):
        self._write(gpu, "lost", None)

    def raise_xid(self, gpu, xid=79, instance=None, compute=None):
        """For those who have registered for the GPU's events."""
        self._register(gpu, "xids", xid, 8, instance, compute)

    def raise_ecc_error(self, gpu, bits):
        self._register(gpu, "xids", 0, bits)  # the event types happen to be 1 and 2

    def set_recovery_action(self, gpu, action):
        """0 is none, 1 a reset, 2 a reboot."""
        self._write(gpu, "recovery_action", action)

    def add_process(self, gpu, pid, memory_mib=None, instance=None):
        """A job or an MPS server, listed while the pid is alive. `instance` is a GPU instance."""
        self._register(gpu, "processes", pid, memory_mib, instance)

    def add_mps_client(self, gpu, pid, memory_mib=None, instance=None):
        self._register(gpu, "mps_clients", pid, memory_mib, instance)

    def set_mps_clients(self, gpu, memory_mib_by_pid):
        lines = (f"{pid} {mib} -1\n" for pid, mib in memory_mib_by_pid.items())
        self._write(gpu, "mps_clients", "".join(lines))

    def set_utilization(self, gpu, percent):
        self._write(gpu, "utilization", percent)

    def add_graphics_process(self, gpu, pid):
        self._register(gpu, "graphics", pid, None, None)

    # MIG

    def mig_mode(self, gpu):
        """Whether it is on, and whether it will be after a reset."""
        return self._read(gpu, "mig_mode") == "1", self._read(gpu, "mig_pending") == "1"

    def slices(self, gpu):
        """The profile of each GPU instance that has a compute instance."""
        profiles = map(str.split, self._read(gpu, "mig_profiles").splitlines())
        names = {row[1]: row[-1] for row in profiles}
        instances = map(str.split, self._read(gpu, "mig_instances").splitlines())
        return [names[profile] for _, profile, _, compute in instances if int(compute)]

    def add_mig_profile(self, gpu, shape, memory_mib):
        self._append(gpu, "mig_profiles", f"{' '.join(map(str, shape))} {memory_mib} added")

    def set_mig_activation(self, gpu, error):
        """Leave changes of mode pending, with this status. With 0 they take effect at once."""
        self._write(gpu, "mig_activation", int(error))

    def hide_profiles_until_mig_is_on(self):
        self._write(None, "profiles_need_mig_mode", 1)

    def pause_after(self, changes):
        """Block the caller once so many MIG changes are made, and log "paused". None resumes."""
        self._write(None, "pause_after", changes)

    def proc_driver_dir(self):
        """What the kernel driver has in /proc/driver: a device minor for each possible instance."""
        names = (
            f"gpu{gpu}/gi{instance}{compute}/access"
            for gpu in self._indices()
            for instance in range(16)
            for compute in ("", *(f"/ci{each}" for each in range(8)))
        )
        minors = self.directory / "proc-driver/nvidia-caps/mig-minors"
        minors.parent.mkdir(parents=True, exist_ok=True)
        minors.write_text("".join(f"{name} {minor}\n" for minor, name in enumerate(names, 3)))
        return minors.parents[1]

    def reset(self):
        """What a reboot does: pending modes take effect, instances and compute modes are lost."""
        for gpu in self._indices():
            self._write(gpu, "mig_instances", "")
            self._write(gpu, "mig_mode", self._read(gpu, "mig_pending") or None)
            self.set_compute_mode(gpu, ComputeMode.DEFAULT)

    def _set_up_mig(self, index, gpu):
        for name in ("mig_mode", "mig_pending"):
            self._write(index, name, int(gpu.mig_enabled) if gpu.mig_capable else None)
        self.set_mig_activation(index, Error.RESET_REQUIRED if gpu.compute_major == 8 else 0)
        profiles = (
            f"{' '.join(map(str, shape))} {profile.memory_mib} {profile.name}\n"
            for profile, shape in model_of(gpu).profiles().items()
        )
        self._write(index, "mig_profiles", "".join(profiles))
        instances = (
            f"{each.id} {each.profile.id} {each.start} {each.profile.slices}0000000\n"
            for each in partitions_of(gpu).instances
        )
        self._write(index, "mig_instances", "".join(instances))

    def _register(self, gpu, name, *numbers):
        self._append(gpu, name, " ".join(str(-1 if each is None else each) for each in numbers))

    def _indices(self):
        return range(int(self._read(None, "gpu_count")))

    def _path(self, gpu, name):
        return self.directory / ("" if gpu is None else f"gpu{gpu}") / name

    def _read(self, gpu, name):
        path = self._path(gpu, name)
        return path.read_text().strip() if path.exists() else ""

    def _append(self, gpu, name, line):
        with open(self._path(gpu, name), "a") as file:
            file.write(f"{line}\n")

    def _write(self, gpu, name, value):
        """None removes the file."""
        path = self._path(gpu, name)
        if value is None:
            path.unlink(missing_ok=True)
            return
        scratch = path.with_name(f".{name}.{os.getpid()}")
        scratch.write_text(str(value))
        scratch.chmod(0o666)
        scratch.replace(path)
