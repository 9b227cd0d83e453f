"""`mpsd install` as files. integration/vm runs the units."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mpsd.cli.main import command_parser, main
from mpsd.status import Status
from mpsd.systemd import manager, units
from tests.cli.installed import tree

DROP_IN = "nvidia-k8s-device-plugin.service.d/mpsd.conf"


def test_it_writes_the_units_once_and_says_what_is_next(run, dest, capsys):
    assert run() == 0
    written = tree(dest)
    assert {"mpsd.service", "mpsd-config.path", "run-nvidia-mps-shm.mount", DROP_IN} < set(written)
    assert "=nosuid,nodev,noexec,relatime,mode=1777," in written["run-nvidia-mps-shm.mount"]
    assert 'ExecStart="/usr/bin/mpsd" run --root="/run/nvidia/mps" ' in written["mpsd.service"]
    assert "next: systemctl enable mpsd" in capsys.readouterr().out
    assert run() == 0
    assert "nothing to change" in capsys.readouterr().out


def test_the_own_plugin_takes_the_place_of_the_stock_one_on_request(systemd, dest, capsys):
    assert main(["install", "--device-plugin"]) == 0
    written = tree(dest)
    assert 'device-plugin --root="/run/nvidia/mps"\n' in written[units.OWN_PLUGIN_UNIT]
    assert " --when-idle wait --standalone\n" in written["mpsd.service"]
    for unit in ("mpsd-mig.service", "mpsd-mig-watch.service"):  # they write the same labels
        assert " --standalone\n" in written[unit]
    assert DROP_IN not in written
    assert "enable --now mpsd mpsd-device-plugin" in capsys.readouterr().out
    assert main(["install"]) == 0
    assert DROP_IN in tree(dest) and units.OWN_PLUGIN_UNIT not in tree(dest)
    assert "systemctl stop mpsd-device-plugin" in capsys.readouterr().out


def test_the_default_config_is_not_named_to_run_so_that_it_may_be_absent(run, dest):
    run("--config-file=/etc/nvidia-k8s-device-plugin/settings.yaml")
    assert "--config-file" not in tree(dest)["mpsd.service"]


def test_the_root_comes_from_the_config(run, dest, tmp_path):
    (config := tmp_path / "config.yaml").write_text("version: v1\nflags: {mpsRoot: /run/a}\n")
    run(f"--config-file={config}")
    written = tree(dest)
    assert "Where=/run/a/shm\n" in written["run-a-shm.mount"]
    assert f"PathChanged={config}\n" in written["mpsd-config.path"]
    assert f'wait --root="/run/a" --config-file="{config}"' in written[DROP_IN]


def test_a_changed_root_counts_though_mpsd_still_runs_on_the_default(
    run, dest, tmp_path, monkeypatch
):
    (config := tmp_path / "config.yaml").write_text("flags: {mpsRoot: /run/a}\n")
    status = Status(ready=True, pid=7, config_file=str(config))
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    run(f"--config-file={config}")
    assert "run-a-shm.mount" in tree(dest)


def test_spaces_percent_signs_and_placeholders_stay_text(run, dest):
    run("--root=/run/a b/%h@config@")
    mount = tree(dest)[r"run-a\x20b-\x25h\x40config\x40-shm.mount"]
    assert "Where=/run/a b/%%h@config@/shm\n" in mount


@pytest.mark.parametrize(
    ("root", "name"),
    [("/.a/b-c", r"\x2ea-b\x2dc-shm.mount"), ("/é/x.y_z:", r"\xc3\xa9-x.y_z:-shm.mount")],
)
def test_the_mount_unit_is_named_as_systemd_escape_names_it(root, name):
    assert units.mount_unit(Path(root)) == name


@pytest.mark.parametrize(
    "flag",
    [
        "--root=/run/a\nExecStart=/bin/false",
        "--root=/run/$HOME",
        "--root=/run/\udcff",
        "--root=/",
        "--root=/" + "a b" * 50,
        '--config-file=/etc/a"b',
        "--config-file=/etc/a ",
        "--config-file=-",
        "--executable=/usr/bin/a\\",
        "--plugin-unit=../x",
        "--plugin-unit=mpsd",
        "--shm-size=1G,exec",
        "--shm-size=0",
    ],
)
def test_what_cannot_stay_text_is_refused_before_anything_is_written(run, dest, flag):
    assert run(flag) == 2
    assert not dest.exists()


def test_host_shm_drops_only_the_bind_mount(run, dest):
    run()
    before = set(tree(dest)["mpsd.service"].splitlines())
    run("--host-shm")
    after = set(tree(dest)["mpsd.service"].splitlines())
    assert before ^ after == {'BindPaths="/run/nvidia/mps/shm":/dev/shm'}


def test_new_flags_leave_nothing_of_the_old(run, dest, tmp_path):
    flags = ("--root=/run/other", "--plugin-unit=plugin")
    run()
    run(*flags)
    run(*flags, f"--dest={tmp_path / 'fresh'}")
    assert tree(dest) == tree(tmp_path / "fresh")
    assert "plugin.service.d/mpsd.conf" in tree(dest)


def test_remove_takes_its_own_files_and_links_and_no_others(run, dest):
    run("--root=/run/other")
    (dest / "multi-user.target.wants").mkdir()
    (dest / "multi-user.target.wants/mpsd.service").symlink_to(dest / "mpsd.service")
    (theirs := (dest / DROP_IN).with_name("override.conf")).write_text("[Service]\n")
    assert run("--remove") == 0
    assert set(dest.rglob("*")) == {theirs, theirs.parent}


def test_a_unit_of_someone_elses_is_not_overwritten(run, dest, capsys):
    dest.mkdir()
    (dest / "mpsd.service").write_text("theirs")
    assert run() == 2
    assert "move it away" in capsys.readouterr().err
    assert tree(dest) == {"mpsd.service": "theirs"}


def test_a_dest_that_cannot_be_written_is_named(run, dest, capsys):
    dest.touch()
    assert run() == 1
    assert str(dest) in capsys.readouterr().err


def test_the_units_name_the_program_that_wrote_them(dest, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    assert main(["install", f"--dest={dest}"]) == 2
    (tmp_path / "mpsd").touch(0o755)
    assert main(["install", f"--dest={dest}"]) == 0
    assert f'ExecStart="{tmp_path}/mpsd" run' in tree(dest)["mpsd.service"]


def test_a_running_service_keeps_its_units_and_its_root(systemd, dest, capsys):
    assert main(["install"]) == 0
    assert capsys.readouterr().out.endswith("systemctl enable --now mpsd\n")
    systemd["show"] = "ActiveState=active\n"
    before = tree(dest)
    assert main(["install", "--remove"]) == main(["install", "--root=/run/other"]) == 1
    assert tree(dest) == before
    assert main(["install", "--shm-size=1Gi"]) == 0
    assert capsys.readouterr().out.endswith("systemctl restart mpsd\n")


def test_a_systemd_that_would_end_jobs_at_a_restart_is_refused(systemd, dest):
    systemd["--version"] = "systemd 239 (239-82.el8)\n"
    assert main(["install"]) == 1
    assert not dest.exists()


def test_remove_waits_for_the_clean_up_that_follows_a_stop(systemd, dest, monkeypatch):
    main(["install"])
    states = iter(["deactivating", "deactivating", "inactive"])
    monkeypatch.setattr(manager, "state_of", lambda _: manager.UnitState(next(states), 0))
    assert main(["install", "--remove"]) == 0
    assert not tree(dest)


def test_after_a_failed_clean_up_remove_names_what_helps(systemd, capsys):
    main(["install"])
    systemd["show"] = "ActiveState=failed\n"
    assert main(["install", "--remove"]) == 1
    assert "`mpsd stop`, then `systemctl reset-failed mpsd-cleanup" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--host-shm", "`systemctl stop mpsd && systemctl start mpsd`"),
        ("--shm-size=1Gi", "`systemctl reload run-nvidia-mps-shm.mount`"),
    ],
)
def test_a_change_that_no_restart_applies_is_pointed_out(systemd, capsys, flag, advice):
    main(["install", flag])
    systemd["show"] = "ActiveState=active\n"
    main(["install", flag, "--plugin-unit=other"])
    assert "note:" not in capsys.readouterr().out
    for flags in ([], [flag]):
        main(["install", *flags])
        printed = capsys.readouterr().out
        assert (printed.count("note:"), advice in printed) == (1, True)


def variables_of_disable():
    (commands,) = (a for a in command_parser("mig")._actions if isinstance(a.choices, dict))
    apply = commands.choices["apply"]
    return apply.variables(apply._option_string_actions["--disable"])


@pytest.mark.parametrize("name", variables_of_disable())
def test_the_mig_unit_takes_disable_from_its_own_file_alone(run, dest, tmp_path, name):
    run()
    unit = tree(dest)["mpsd-mig.service"].replace("\\\n", " ").replace("$$", "$")
    line = unit.partition("\nExecStart=")[2].partition('"/usr/bin/mpsd"')[0]
    own = tmp_path / "mpsd-mig"
    argv = [*shlex.split(line.replace("/etc/default/mpsd-mig", str(own))), "printenv", name]
    env = {"PATH": os.defpath, name: "true"}
    assert subprocess.run(argv, env=env, check=False).returncode == 1
    own.write_text(f"{name}=true\n")
    assert subprocess.run(argv, env=env, check=False).returncode == 0


def test_the_mig_unit_guards_each_variable_that_asks_for_disable(run, dest):
    run()
    (verbs,) = command_parser("mig")._subparsers._group_actions
    apply = verbs.choices["apply"]
    names = apply.variables(apply._option_string_actions["--disable"])
    assert f"for name in {' '.join(reversed(names))};" in tree(dest)["mpsd-mig.service"]
