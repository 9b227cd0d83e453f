"""`mpsd install` beside a package, and with --default-pipe. integration/packages runs the units."""

import pytest

from mpsd.cli.main import main
from mpsd.host import files
from mpsd.systemd import unit_files, units
from tests.cli.installed import tree

MOUNT = r"tmp-nvidia\x2dmps.mount"


@pytest.fixture(autouse=True)
def own_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "PACKAGE_DIRECTORY", tmp_path / "packaged")
    monkeypatch.setattr(files, "lock_holder_at", lambda _: None)


def test_the_default_pipe_is_mounted_only_on_request(run, dest):
    run()
    plain = tree(dest)
    run("--default-pipe=gpu.shared", "--root=/run/a %b")
    written = tree(dest)
    assert "What=/run/a %%b/nvidia.com/gpu.shared/pipe\nWhere=/tmp/nvidia-mps\n" in written[MOUNT]
    assert f"Requires={MOUNT}\n" in written["mpsd.service.d/default-pipe.conf"]
    run()
    assert tree(dest) == plain
    assert not any("nvidia-mps\n" in text for text in plain.values())


@pytest.mark.parametrize(
    "name", ["..", "../../etc", "nvidia.com/..", "a/b", "gpu\n", "/etc", "", "GPU"]
)
def test_only_a_resource_can_be_mounted(run, dest, name):
    assert run(f"--default-pipe={name}") == 2
    assert not dest.exists()


def test_a_daemon_that_serves_the_default_path_is_not_hidden(systemd, dest, monkeypatch, capsys):
    monkeypatch.setattr(files, "lock_holder_at", lambda _: 0)
    assert main(["install", "--default-pipe=gpu"]) == 1
    assert "would hide it" in capsys.readouterr().err
    assert not dest.exists()


@pytest.mark.parametrize(("flags", "verb"), [([], "stop"), (["--default-pipe=other"], "restart")])
def test_the_default_pipe_can_change_under_running_daemons(systemd, capsys, flags, verb):
    main(["install", "--default-pipe=gpu"])
    systemd["show"] = "ActiveState=active\n"
    assert main(["install", *flags]) == 0
    assert f"`systemctl {verb} /tmp/nvidia-mps`" in capsys.readouterr().out


def test_a_service_on_the_packages_units_keeps_its_root(systemd, dest, capsys):
    main(["install", f"--dest={units.PACKAGE_DIRECTORY}"])
    systemd["show"] = "ActiveState=active\n"
    assert main(["install", "--root=/run/other"]) == 1
    assert main(["install", "--host-shm"]) == 0
    assert "running daemons keep their /dev/shm" in capsys.readouterr().out


def test_an_upgrade_can_write_the_same_units_again(run, dest):
    assert units.recorded(dest) is None
    run("--root=/run/é %h", "--config-file=/etc/a b", "--host-shm", "--default-pipe=gpu")
    assert unit_files.synchronise(dest, units.render(setup := units.recorded(dest))) == []
    record = dest / units.CLEAN_UP
    record.write_text(record.read_text().replace('{"', '{"of_a_later_release": 1, "'))
    assert units.recorded(dest) == setup
