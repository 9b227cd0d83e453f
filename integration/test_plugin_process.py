"""Finding the device plugin and signalling it, with small processes that count SIGHUP."""

import os
import signal
import subprocess
import sys
import uuid

import pytest

from mpsd.errors import ConfigError, HostError
from mpsd.host import procfs
from mpsd.stock_plugin import process as plugin_process
from mpsd.stock_plugin.process import Plugin, signal_plugin

MPS = "sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}\n"

LISTENER = """
import os, signal, sys, time
os.setuid(int(sys.argv[1]))
if sys.argv[2] == "True":
    signal.signal(signal.SIGHUP, lambda *_: print(time.clock_gettime(time.CLOCK_BOOTTIME)))
print("listening")
sys.stdin.read()
"""


class Listener:
    def __init__(self, name, *, uid=None, handler=True, env=(("MPS_ROOT", "/mps"),), flag=""):
        self.process = subprocess.Popen(
            [name, "-uc", LISTENER, str(uid or os.getuid()), str(handler), flag],
            executable=sys.executable,
            env={**os.environ, "PYTHONEXECUTABLE": sys.executable, **dict(env)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.pid = self.process.pid
        self.started_at = procfs.stat(self.pid).started_at
        assert self.process.stdout.readline() == "listening\n"

    def ages_when_signalled(self):
        """Ends it."""
        output, _ = self.process.communicate(timeout=30)
        assert self.process.returncode == 0
        return [float(line) - self.started_at for line in output.split()]


@pytest.fixture
def listen():
    listeners = []

    def start(*args, **options):
        listeners.append(Listener(*args, **options))
        return listeners[-1]

    yield start
    for listener in listeners:
        with listener.process:
            listener.process.kill()


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "config.yaml").write_text(MPS)
    return Plugin(None, f"plugin-{uuid.uuid4()}", tmp_path / "config.yaml")


@pytest.fixture
def systemctl(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "systemctl").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
        (tmp_path / "systemctl").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


def test_a_young_plugin_is_signalled_once_it_is_a_second_old(plugin, listen):
    listener = listen(f"/usr/bin/{plugin.process_name}")
    assert signal_plugin(plugin) == [listener.pid]
    (age_s,) = listener.ages_when_signalled()
    assert age_s >= 1


def test_no_plugin_is_no_error_whatever_its_file(plugin):
    plugin.config_file.unlink()
    assert signal_plugin(plugin) == []


def test_every_process_of_that_name_is_signalled_and_no_other(plugin, listen):
    name = plugin.process_name
    others = [listen(f"{name}-2"), listen(f"/{name}/x"), listen(name, handler=False)]
    matches = [listen(name), listen(name)]
    assert sorted(signal_plugin(plugin)) == sorted(match.pid for match in matches)
    assert [len(each.ages_when_signalled()) for each in others + matches] == [0, 0, 0, 1, 1]


@pytest.mark.root
def test_another_users_process_is_not_the_plugin(plugin, listen):
    listen(plugin.process_name, uid=4242)
    assert signal_plugin(plugin) == []


def test_a_pid_that_has_changed_owner_is_left_alone(plugin, listen):
    listener = listen(plugin.process_name)
    (found,) = plugin_process.search(plugin).result()
    earlier_owner = found._replace(stat=found.stat._replace(start_ticks=1))
    assert not plugin_process.hang_up(earlier_owner)
    assert listener.ages_when_signalled() == []


@pytest.mark.parametrize(
    ("text", "strategy", "cause"),
    [
        (None, None, "No such file"),
        ("sharing: [", None, "config.yaml"),
        (MPS.replace("4", "1"), None, "replicas"),
        (MPS.replace("4", "'4'"), None, "replicas"),
        (MPS, "mixed", "mixed"),
        (MPS + "flags: {migStrategy: mixed}", None, "mixed"),
    ],
)
def test_a_plugin_is_not_made_to_read_what_it_refuses(plugin, listen, text, strategy, cause):
    listener = listen(plugin.process_name)
    if text is None:
        plugin.config_file.unlink()
    else:
        plugin.config_file.write_text(text)
    with pytest.raises(ConfigError, match=f"not signalled.*{cause}"):
        signal_plugin(plugin._replace(mig_strategy=strategy))
    assert listener.ages_when_signalled() == []


def test_the_plugins_flag_beats_the_strategy_in_its_file(plugin, listen):
    listener = listen(plugin.process_name)
    plugin.config_file.write_text(MPS + "flags: {migStrategy: mixed}")
    assert signal_plugin(plugin._replace(mig_strategy="none")) == [listener.pid]


def test_a_plugin_with_no_mps_root_is_spared_unless_its_file_has_one(plugin, listen):
    rootless = listen(plugin.process_name, env={})
    listen(plugin.process_name, env={"MPS_ROOT": ""})  # which beats the file
    listen(plugin.process_name, flag="-mps-root=")  # which beats the variable
    with pytest.raises(ConfigError, match=r"not signalled.*add flags\.mpsRoot"):
        signal_plugin(plugin)
    flagged = listen(plugin.process_name, env={}, flag="--mps-root=/mps")
    assert signal_plugin(plugin) == [flagged.pid]
    plugin.config_file.write_text(MPS + "flags: {mpsRoot: /mps}")
    assert set(signal_plugin(plugin)) == {rootless.pid, flagged.pid}


def test_a_denied_signal_names_its_fix(plugin, listen, monkeypatch):
    def deny(_pidfd, signum):
        if signum == signal.SIGHUP:
            raise PermissionError(1, "Operation not permitted")

    listener = listen(plugin.process_name)
    monkeypatch.setattr("mpsd.host.linux.pidfd_send_signal", deny)
    with pytest.raises(HostError, match=rf"pid {listener.pid}.*not permitted.*CAP_KILL"):
        signal_plugin(plugin)


def test_a_unit_is_found_by_its_main_pid(plugin, listen, systemctl):
    listener = listen("any-name")
    systemctl(f'[ "$*" = "show --property=MainPID --value -- -a b" ] && echo {listener.pid}')
    assert signal_plugin(plugin._replace(unit="-a b")) == [listener.pid]
    assert len(listener.ages_when_signalled()) == 1


def test_a_unit_that_is_not_running_is_no_error(plugin, systemctl):
    systemctl("echo 0")
    assert signal_plugin(plugin._replace(unit="plugin.service")) == []


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "No such file"),
        ("echo Failed to connect to bus >&2; exit 1", "Failed to connect to bus"),
        ("true", "not a service"),
        ("exec sleep 600", "answer within"),
    ],
)
def test_trouble_with_systemctl_is_named(plugin, systemctl, script, cause):
    if script:
        systemctl(script)
    with pytest.raises(HostError, match=cause):
        signal_plugin(plugin._replace(unit="plugin.service"))
