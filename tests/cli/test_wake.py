"""What `mpsd wake` asks of systemd in each state. integration/vm has the races."""

import pytest

from mpsd.cli.main import main
from mpsd.host.config_file import digest
from mpsd.status import Phase, Reload, ReloadResult, Status
from mpsd.systemd import manager

NOW, OLD = b"version: v1\n", b""


@pytest.mark.parametrize(
    ("active", "main_pid", "phase", "pid", "last_read", "outcome"),
    [
        ("active", 0, Phase.IDLE, None, NOW, "done"),
        ("active", 0, Phase.IDLE, None, OLD, "try-restart"),
        ("reloading", 0, Phase.DETACHED, None, NOW, "try-restart"),
        ("failed", 0, Phase.IDLE, None, NOW, "start"),  # a refused start publishes nothing
        ("inactive", 0, Phase.STOPPED, None, OLD, "done"),
        ("activating", 0, Phase.STOPPED, None, OLD, "done"),  # the next supervisor reads it
        ("deactivating", 0, Phase.STOPPED, None, NOW, "waits"),
        ("active", 7, Phase.RUNNING, 7, NOW, "done"),
        ("active", 7, Phase.RUNNING, 7, OLD, "waits"),
        ("active", 7, Phase.IDLE, None, OLD, "waits"),  # about to exit
        ("reloading", 7, Phase.DETACHED, 7, NOW, "waits"),
        ("activating", 7, Phase.STOPPED, None, NOW, "waits"),  # its predecessor read it
    ],
)
def test_outcome(tmp_path, monkeypatch, active, main_pid, phase, pid, last_read, outcome):
    (config := tmp_path / "config.yaml").write_bytes(NOW)
    last = Reload(ReloadResult.APPLIED, "", 0.0, digest(last_read))
    status, verbs = Status(ready=True, phase=phase, pid=pid, last_reload=last), []
    monkeypatch.setattr("mpsd.agent.wake.read_status", lambda _: status)
    monkeypatch.setattr(manager, "state_of", lambda _: manager.UnitState(active, main_pid))
    monkeypatch.setattr(manager, "systemctl", lambda _flag, verb, _unit: verbs.append(verb))
    code = main(["wake", f"--root={tmp_path}", f"--config-file={config}", "--timeout=0"])
    assert (verbs or [{0: "done", 1: "waits"}[code]]) == [outcome]
