"""Set the `node` fixture up for `mpsd mig`, and run it there."""

import json
import os
import subprocess
import tempfile

from integration.rig import CHECKOUT

IN_A_CONTAINER = ("unshare", "--pid", "--fork", "--kill-child")  # as far as pids go
_SYSTEMCTL = '#!/bin/sh\necho "$*" >> "$0.calls"\nexit "${SYSTEMCTL_EXIT:-0}"\n'


def settings(profiles):
    table = "settings.kubelet-device-plugins.nvidia"
    entries = "".join(f'"{model}" = "{value}"\n' for model, value in profiles.items())
    return f'[{table}]\ndevice-partitioning-strategy = "mig"\n[{table}.mig.profile]\n{entries}'


def configure(node, gpus, profiles):
    """The first `systemctl` on PATH only records its calls, in bin/systemctl.calls."""
    node.nvml.set_gpus(gpus)
    node.configure(settings(profiles))
    systemctl = node.base / "bin/systemctl"
    systemctl.parent.mkdir(exist_ok=True)
    systemctl.write_text(_SYSTEMCTL)
    systemctl.chmod(0o755)
    systemctl.with_suffix(".calls").touch()
    # In the checkout, since /tmp may be a tmpfs, and mpsd will not reboot on the strength of one.
    node.mig_state = tempfile.TemporaryDirectory(prefix="mig-", dir=CHECKOUT / ".cache")
    node.env |= {
        "PATH": f"{systemctl.parent}:{os.environ['PATH']}",
        "MPSD_STATE_DIR": node.mig_state.name,
    }


def apply(node, *flags, code=0):
    result = node.mpsd("mig", "apply", *flags)
    assert result.returncode == code, result.stdout + result.stderr
    return result


def status(node):
    return json.loads(node.mpsd("mig", "status", "--json").stdout)["gpus"]


def job(node, gpu, instance=None):
    process = node.spawn("cat", stdin=subprocess.PIPE)
    node.nvml.add_process(gpu, process.pid, instance=instance)
    return process


def assert_converged(node):
    node.nvml.clear_calls()
    assert "Nothing to change" in apply(node).stdout
    assert node.nvml.changing_calls() == []
    assert node.mpsd("mig", "status").returncode == 0
