"""Start a device plugin, NVIDIA's or the stand-in, against a `Kubelet` and an MPS root.

@pytest.mark.parametrize("kind", KINDS)
def test_it(kind, node):
    with Kubelet() as kubelet, DevicePlugin.on(node, kind, kubelet) as plugin:
        plugin.start()
        node.start("--plugin-process", plugin.name)
        kubelet.wait_for({"nvidia.com/gpu": 8})
"""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from integration.doubles import container, plugin_api
from integration.doubles.nvml import FakeNvml

KINDS = ["stand-in", pytest.param("stock", marks=pytest.mark.stock)]
REPOSITORY = Path(__file__).parents[2]


def stock_program(name: str) -> Path:
    return Path(os.environ["NVIDIA_PLUGIN_BIN"], name).absolute()


class DevicePlugin:
    """A context manager. `env` must select an NVML library, and have the control binary on PATH.

    It may also hold the plugin's own variables, such as MIG_STRATEGY.
    """

    def __init__(self, kind, kubelet, root, config_file, env):
        self._scratch = Path(tempfile.mkdtemp(prefix="device-plugin-"))
        self.name = self._scratch.name  # cmdline[0], which no other process has
        self.process = None
        self._kind, self._root = kind, Path(root)
        self._mounts = {"/mps": root, plugin_api.DIRECTORY: kubelet.directory}
        if kind == "stock" and "FAKE_NVML_DIR" in env:  # it looks MIG slices up there
            self._mounts["/proc/driver"] = FakeNvml(env["FAKE_NVML_DIR"]).proc_driver_dir()
        self.env = {"CONFIG_FILE": str(config_file), "MPS_ROOT": str(root), **env}
        self._log = self._scratch / "log"
        self._log.touch()

    @classmethod
    def on(cls, node, kind, kubelet, config_file=None):
        """The plugin of an `integration.rig.Node`. It reads mpsd's config unless told."""
        env = node.nvml.env | {"PATH": f"{node.control.path.parent}:{os.defpath}"}
        return cls(kind, kubelet, node.root, config_file or node.config_file, env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        events = [line for line in self.log.splitlines() if line[:1] not in " {}"]
        print(*events[-40:], sep="\n")  # pytest shows this after a failure
        shutil.rmtree(self._scratch)

    def start(self):
        """Returns once it is executed, which is well before it is safe to signal."""
        if self._kind == "stock":
            executable = stock_program("nvidia-device-plugin")
            argv = [self.name, "--device-discovery-strategy=nvml"]
        else:
            executable = sys.executable
            argv = [executable, "-m", "integration.doubles.plugin_main", "--name", self.name]
        self._root.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self.process = container.start(
                argv,
                self._mounts,
                self._scratch,
                executable=executable,
                env=self.env,
                cwd=REPOSITORY,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def stop(self):
        """Kill it, with any front end that it waits for. It can be started again."""
        if self.alive:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def clear_log(self):
        """Count `sighups` and `failed_starts` from here."""
        self._log.write_text("")

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def sighups(self) -> int:
        """How many it has acted on, over all its starts."""
        return self.log.count("Received SIGHUP")

    @property
    def failed_starts(self) -> int:
        """How often it has found no daemon, or no kubelet, and settled down to wait 30 s."""
        return self.log.count("Retrying in 30s")
