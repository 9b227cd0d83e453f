"""NvmlDriver through the real pynvml, on the C stand-in."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from integration.doubles.nvml import Error, FakeNvml
from integration.mig_rig import IN_A_CONTAINER
from mpsd.errors import HostError
from mpsd.gpu.model import ComputeMode, GpuProcess
from mpsd.sim.gpus import parse_node
from mpsd.sim.models import MODELS

EXCLUSIVE, DEFAULT = ComputeMode.EXCLUSIVE_PROCESS, ComputeMode.DEFAULT

# The loader reads LD_LIBRARY_PATH once, so each call needs a new interpreter.
CALLER = """
import pickle, sys
from mpsd.errors import HostError
from mpsd.gpu.calls import call_driver
from mpsd.gpu.nvml import NvmlDriver
method, arguments, timeout_s = pickle.load(sys.stdin.buffer)
try:
    outcome = call_driver(lambda: getattr(NvmlDriver(), method)(*arguments), timeout_s).result()
except HostError as error:
    outcome = error
assert "pynvml" not in sys.modules
pickle.dump(outcome, sys.stdout.buffer)
"""


def call(nvml, method, *arguments, timeout_s=60, launcher=()):
    output = subprocess.check_output(
        [*launcher, sys.executable, "-c", CALLER],
        input=pickle.dumps((method, arguments, timeout_s)),
        env=os.environ | nvml.env,
        cwd=Path(__file__).parents[1],
    )
    outcome = pickle.loads(output)
    if isinstance(outcome, HostError):
        raise outcome
    return outcome


@pytest.fixture
def nvml(tmp_path):
    return FakeNvml.create(tmp_path / "nvml", "2xa100.40gb")


def test_the_survey_agrees_with_the_simulator_and_changes_nothing(nvml):
    models = ",".join(key for key in MODELS if key != "p100.16gb")
    node = parse_node(f"{models},h200:mig,h200:3g.71gb:2x2g.35gb,a100:1g.5gb+me:1g.10gb")
    nvml.set_gpus(node.gpus)
    assert call(nvml, "survey") == node
    assert nvml.changing_calls() == []
    assert nvml.calls()[-1].function == "nvmlShutdown"


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (Error.DRIVER_NOT_LOADED, "modprobe nvidia"),
        (Error.VERSION_MISMATCH, "different versions.*reboot"),
        (Error.NO_PERMISSION, "run as root"),
        (Error.OPERATING_SYSTEM, "device cgroup"),
        (Error.UNKNOWN, "error 999.*dmesg"),
    ],
)
def test_a_driver_that_does_not_open_names_the_fix(nvml, error, fix):
    nvml.fail("nvmlInit", error)
    with pytest.raises(HostError, match=fix):
        call(nvml, "survey")


def test_a_library_that_does_not_load_names_the_fix(nvml):
    (nvml.lib_dir / "libnvidia-ml.so.1").write_bytes(b"")  # hides a real one too
    with pytest.raises(HostError, match=r"libnvidia-ml\.so\.1.*LD_LIBRARY_PATH"):
        call(nvml, "survey")


def test_a_driver_that_comes_later_is_found(nvml):
    nvml.unload_driver()
    with pytest.raises(HostError, match="not loaded"):
        call(nvml, "set_compute_modes", {nvml.uuids[0]: EXCLUSIVE})
    nvml.load_driver("580.1")
    assert call(nvml, "survey").driver_version == "580.1"


def test_a_hung_call_ends_at_the_deadline(nvml):
    nvml.hang("nvmlDeviceGetName", gpu=1)
    with pytest.raises(HostError, match="did not answer"):
        call(nvml, "survey", timeout_s=0.5)


def test_a_lost_gpu_is_a_fault_and_the_others_keep_their_index(nvml):
    nvml.lose(0)
    node = call(nvml, "survey")
    assert [gpu.index for gpu in node.gpus] == [1]
    (fault,) = node.faults
    assert "GPU 0" in fault and "fallen off the bus" in fault
    nvml.recover(0)
    assert call(nvml, "survey").faults == ()


def test_what_a_gpu_cannot_tell_is_none(nvml):
    nvml.set_gpus("a100,p100")
    nvml.fail("nvmlDeviceGetMemoryInfo", Error.NOT_SUPPORTED, gpu=0)
    nvml.fail("nvmlDeviceGetComputeRunningProcesses", Error.NO_PERMISSION, gpu=0)
    nvml.fail("nvmlDeviceGetMPSComputeRunningProcesses", Error.FUNCTION_NOT_FOUND, gpu=0)
    first, pascal = call(nvml, "survey").gpus
    assert (first.memory_mib, first.processes, first.mps_clients) == (None, None, None)
    assert (pascal.memory_mib, pascal.processes, pascal.mps_clients) == (16384, (), None)


def test_slices_are_named_without_privileges(nvml):
    nvml.set_gpus("a100:3g.20gb:1g.5gb")
    for function in ("MemoryInfo", "GpuInstanceById", "GpuInstanceProfileInfo"):
        nvml.fail(f"nvmlDeviceGet{function}", Error.NO_PERMISSION)
    (gpu,) = call(nvml, "survey").gpus
    assert [device.profile for device in gpu.mig_devices] == ["3g.20gb", "1g.5gb"]


def test_processes_are_listed_while_they_live(nvml):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        nvml.add_process(0, job.pid, 300)
        nvml.add_mps_client(1, job.pid)
        nvml.add_mps_client(1, job.pid, 20)  # a second entry shows a wrong size of struct
        first, second = call(nvml, "survey").gpus
    assert (first.processes, first.mps_clients) == ((GpuProcess(job.pid, 300),), ())
    assert (second.processes, second.mps_clients) == ((), ((job.pid, None), (job.pid, 20)))
    assert call(nvml, "survey") == parse_node("2xa100.40gb")


def test_an_mps_client_has_no_context_of_its_own(nvml):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        nvml.add_process(0, os.getpid(), 70)
        nvml.add_mps_client(0, client.pid, 500)
        gpu = call(nvml, "survey").gpus[0]
    assert (gpu.processes, gpu.mps_clients) == (((os.getpid(), 70),), ((client.pid, 500),))


@pytest.mark.root
def test_outside_the_hosts_pid_namespace_the_processes_are_unknown(nvml):
    nvml.add_mps_client(0, os.getpid())
    gpus = call(nvml, "survey", launcher=IN_A_CONTAINER).gpus
    assert [(gpu.processes, gpu.mps_clients) for gpu in gpus] == [(None, None)] * 2


@pytest.mark.root
def test_a_node_that_is_a_container_can_say_so(nvml):
    declare = 'MPSD_HOST_PID_NAMESPACE=$(stat -Lc %i /proc/self/ns/pid) exec "$@"'
    node = call(nvml, "survey", launcher=(*IN_A_CONTAINER, "sh", "-c", declare, "sh"))
    assert node.gpus[0].processes == ()


@pytest.mark.root
def test_where_a_gpu_is(nvml, tmp_path):
    nvml.set_gpus([gpu._replace(minor=3 - gpu.index) for gpu in parse_node("a100,3xt4").gpus])
    for bus, numa_node in (("80", "1"), ("81", "0"), ("82", "-1")):
        (device := tmp_path / f"pci/devices/fa4e:{bus}:00.0").mkdir(parents=True)
        (device / "numa_node").write_text(f"{numa_node}\n")
    for function in ("PciInfo", "MinorNumber"):  # as on a Jetson
        nvml.fail(f"nvmlDeviceGet{function}", Error.NOT_SUPPORTED, gpu=3)
    bind = ("unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /sys/bus; exec "$@"', tmp_path)
    gpus = call(nvml, "survey", launcher=bind).gpus
    assert [(gpu.numa_node, gpu.pci_device_id, gpu.minor) for gpu in gpus] == [
        (1, 0x20B010DE, 3),
        (0, 0x1EB810DE, 2),
        (None, 0x1EB810DE, 1),
        (None, None, None),
    ]


def test_a_lost_gpu_keeps_no_other_from_its_mode(nvml):
    nvml.lose(0)
    assert call(nvml, "set_compute_modes", {nvml.uuids[1]: EXCLUSIVE}) == {}
    assert nvml.compute_modes() == [DEFAULT, EXCLUSIVE]


def test_each_slice_has_its_own_processes(nvml):
    def lists():
        devices = call(nvml, "survey").gpus[0].mig_devices
        return [(device.processes, device.mps_clients) for device in devices]

    nvml.set_gpus("a100:2x3g.20gb")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        nvml.add_process(0, os.getpid(), 70, instance=2)
        nvml.add_mps_client(0, client.pid, 500, instance=2)
        assert lists() == [((), ()), (((os.getpid(), 70),), ((client.pid, 500),))]
        nvml.add_mps_client(0, client.pid)  # on a slice that the driver does not name
        assert lists() == [(None, None)] * 2


def test_only_a_mode_that_differs_is_set(nvml):
    nvml.set_compute_mode(0, EXCLUSIVE)
    assert call(nvml, "set_compute_modes", dict.fromkeys(nvml.uuids, EXCLUSIVE)) == {}
    assert nvml.compute_modes() == [EXCLUSIVE, EXCLUSIVE]
    assert [each.gpu for each in nvml.changing_calls()] == [1]


def test_each_gpu_that_refuses_a_mode_has_its_own_cause(nvml):
    nvml.set_gpus("a100:mig,4xt4")
    nvml.fail("nvmlDeviceSetComputeMode", Error.NO_PERMISSION, gpu=1)
    nvml.lose(2)
    nvml.ignore_compute_mode(3)
    uuids = [*nvml.uuids[:4], "GPU-gone"]
    failures = call(nvml, "set_compute_modes", dict.fromkeys([*uuids, nvml.uuids[4]], EXCLUSIVE))
    causes = ["--compute-mode keep", "root", "off the bus", "reads back as DEFAULT", "not list"]
    assert list(failures) == uuids
    assert all(cause in failures[uuid] for uuid, cause in zip(uuids, causes, strict=True))
    assert nvml.compute_modes() == [DEFAULT] * 4 + [EXCLUSIVE]


def test_a_denied_mode_names_both_ways_out(nvml):
    nvml.fail("nvmlDeviceSetComputeMode", Error.NO_PERMISSION)
    (cause,) = call(nvml, "set_compute_modes", {nvml.uuids[0]: EXCLUSIVE}).values()
    assert "run as root" in cause
    assert "--compute-mode keep" in cause


def test_nvidia_smi_shares_the_state(nvml):
    command = [nvml.bin_dir / "nvidia-smi", "-i", nvml.uuids[1], "-c", "EXCLUSIVE_PROCESS"]
    subprocess.run(command, env=nvml.env, check=True)
    assert nvml.compute_modes() == [DEFAULT, EXCLUSIVE]
