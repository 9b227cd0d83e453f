"""What makes the plain guest a GPU node with mpsd on it, as files for `Guest.put`."""

import subprocess
import sys
from pathlib import Path

from integration.doubles.control import fetched
from integration.doubles.nvml import LIBRARY, FakeNvml
from integration.vm.image import Files
from mpsd.nvidia import CONTROL_BINARY, SERVER_BINARY

CHECKOUT = Path(__file__).parents[2]
# The stand-in's state; `integration.doubles.nvml` lists its files. Every service of the guest,
# the agent included, has it in FAKE_NVML_DIR.
NVML_DIR = "/var/lib/fake-nvml"
SITE_PACKAGES = "/usr/local/lib/python3.11/dist-packages"


def mpsd_files(scratch: Path) -> Files:
    """The checkout's wheel and its dependencies, byte-compiled, and /usr/local/bin/mpsd."""
    if sys.version_info[:2] != (3, 11):
        raise RuntimeError("the guest has Python 3.11, so run its tests with that version")
    target = scratch / "site-packages"
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--root-user-action=ignore"]
    subprocess.run([*pip, "--no-warn-conflicts", "--target", target, CHECKOUT], check=True)
    script = (target / "bin/mpsd").read_text()
    return {SITE_PACKAGES: target, "/usr/local/bin/mpsd": f"#!/usr/bin/python3\n{script}"}


def driver_files(scratch: Path, gpus: str = "2xa100.40gb") -> Files:
    """NVIDIA's own control binary (550), and the stand-in for NVML and nvidia-smi."""
    nvidia, nvml = fetched("550"), FakeNvml.create(scratch / "nvml", gpus)
    may_write = f"[Service]\nReadWritePaths={NVML_DIR}\n"
    return {
        f"/usr/bin/{CONTROL_BINARY}": nvidia / "usr/bin" / CONTROL_BINARY,
        f"/usr/sbin/{SERVER_BINARY}": nvidia / "usr/sbin" / SERVER_BINARY,
        f"/usr/lib/x86_64-linux-gnu/{LIBRARY}": nvml.lib_dir / LIBRARY,
        "/usr/bin/nvidia-smi": nvml.bin_dir / "nvidia-smi",
        NVML_DIR: nvml.directory,
        "/etc/systemd/system/mpsd.service.d/fake-nvml.conf": may_write,
        "/etc/systemd/system/mpsd-.service.d/fake-nvml.conf": may_write,
    }
