"""`mpsd run --plugin-config`."""

import os

import pytest

from integration.doubles.kubelet import Kubelet
from integration.doubles.plugin import KINDS, DevicePlugin
from integration.rig import GPU, sharing
from integration.waiting import wait_text
from mpsd.host import linux
from tests.configs import SHARED, settings

IN_MOVED_TO, IN_CREATE = 0x80, 0x100


def strategy(name, replicas=2):
    return settings(f'device-sharing-strategy = "{name}"', f"{name}.replicas = {replicas}")


@pytest.fixture
def rendered(node):
    return node.base / "plugin" / "config.yaml"


def test_the_strategy_of_the_flag_decides_whether_the_plugins_file_is_written(node, rendered):
    node.configure(sharing() + "flags: {migStrategy: mixed}")
    node.start("--plugin-config", rendered, "--mig-strategy", "none")
    assert "mixed" in wait_text(rendered, "replicas: 4")


@pytest.mark.parametrize("kind", KINDS)
def test_one_settings_file_drives_mps_and_the_plugin(node, rendered, kind):
    node.configure(strategy("mps"))
    with Kubelet() as kubelet, DevicePlugin.on(node, kind, kubelet, rendered) as plugin:
        node.start("--plugin-config", rendered, "--plugin-process", plugin.name, "--when-idle=wait")
        assert node.mpsd("wait", "--config-file", rendered, "--timeout=60").returncode == 0
        plugin.start()
        kubelet.wait_for({SHARED: 4})
        node.configure(strategy("mps", 4))
        kubelet.wait_for({SHARED: 8})
        assert node.limits(SHARED) == ["25.0", "4G", "4G"]
        node.configure(strategy("time-slicing", 5))
        kubelet.wait_for({SHARED: 10})
        node.configure(settings())
        kubelet.wait_for({GPU: 2})


def test_the_file_is_there_before_ready_is_said(node):
    node.configure(strategy("time-slicing"))
    node.root.mkdir()
    rendered = node.root / "plugin.yaml"
    with open(linux.libc("inotify_init1", os.O_CLOEXEC), "rb", buffering=0) as inotify:
        linux.libc("inotify_add_watch", inotify.fileno(), bytes(node.root), IN_CREATE | IN_MOVED_TO)
        assert node.start("--plugin-config", rendered).finish() == 0
        events = inotify.read(1 << 16)
    assert events.index(b"plugin.yaml\0") < events.index(b".ready\0")
    assert rendered.read_text().endswith(node.mpsd("render").stdout)


def test_the_file_outlasts_a_refused_config_and_is_put_back_if_edited(node, rendered):
    node.start("--plugin-config", rendered)
    good = wait_text(rendered, f"mpsRoot: {node.root}\n")
    node.wait_ready()
    node.configure(sharing(replicas=49))
    assert node.mpsd("reload").returncode == 2
    assert rendered.read_text() == good
    rendered.write_text("version: v1\n")
    wait_text(rendered, good)


def test_wait_does_not_take_a_file_rendered_from_an_earlier_config(node, rendered):
    node.start("--plugin-config", rendered)
    earlier = node.base / "earlier.yaml"
    earlier.write_text(wait_text(rendered, "replicas: 4"))
    assert node.mpsd("wait", "--config-file", earlier, "--timeout=60").returncode == 0
    node.configure(sharing(replicas=2))
    wait_text(rendered, "replicas: 2")
    assert node.mpsd("wait", "--config-file", rendered, "--timeout=60").returncode == 0
    assert node.limits() == ["50.0", "8G", "8G"]
    assert node.mpsd("wait", "--config-file", earlier, "--timeout=0").returncode == 1


def test_a_file_that_cannot_be_written_holds_back_the_plugin_but_not_mps(node, rendered):
    rendered.parent.touch()
    node.start("--plugin-config", rendered)
    node.wait_status(lambda status: status.ready and status.notes)
    result = node.mpsd("wait", "--timeout=0")
    assert result.returncode == 1
    assert f"cannot write {rendered}" in result.stderr
    rendered.parent.unlink()
    assert node.mpsd("wait", "--timeout=60").returncode == 0
    assert rendered.exists()


@pytest.mark.parametrize("flags", [[], ["--standalone"], ["--plugin-config=rendered.yaml"]])
def test_a_form_that_the_plugin_cannot_read_is_a_warning_without_the_flag(node, flags):
    node.configure(strategy("time-slicing"))
    assert ("pass --plugin-config" in node.mpsd("run", *flags).stderr) == (not flags)
