"""What goes into the packages, short of building them. integration/packages does that."""

import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from deploy.package import elf, formats, hooks, reference, tree
from mpsd.agent.start import EXIT_DETACHED
from mpsd.cli.main import COMMANDS, command_parser, main
from mpsd.errors import ConfigError
from mpsd.mig.record import DEFAULT_STATE_DIR
from mpsd.root.layout import Layout
from mpsd.systemd import units


def test_a_build_names_its_commit_unless_it_is_the_release(tmp_path):
    def git(*words):
        identity = ("-c", "user.name=test", "-c", "user.email=")
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    assert tree.version(tmp_path, "1.2.0") == "1.2.0"  # an sdist
    git("init", "--quiet")
    git("commit", "--allow-empty", "--message=one")
    commit = git("rev-parse", "--short", "HEAD")
    assert tree.version(tmp_path, "1.2.0.dev0") == f"1.2.0.dev1+g{commit}"
    assert tree.version(tmp_path, "1.2.0") == f"1.2.0.post1+g{commit}"
    git("tag", "v1.2.0")
    assert tree.version(tmp_path, "1.2.0") == "1.2.0"
    (tmp_path / "edit").touch()
    assert tree.version(tmp_path, "1.2.0") == f"1.2.0.post1+g{commit}.dirty"


@pytest.mark.skipif(not shutil.which("dpkg"), reason="needs dpkg")
def test_builds_sort_in_the_order_of_their_commits():
    builds = ["1.2.0.dev9+gf", "1.2.0.dev10+ga", "1.2.0", "1.2.0.post11+ga", "1.2.1.dev12+ga"]
    versions = [formats.package_version(build) for build in builds]
    for older, newer in pairwise(versions):
        assert subprocess.call(["dpkg", "--compare-versions", older, "lt", newer]) == 0


def test_an_upgrade_restarts_what_stays_running_and_nothing_that_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "UNITS", tmp_path / "usr")
    monkeypatch.setattr(units, "DIRECTORY", tmp_path / "etc")
    install = ["install", "--executable=/usr/bin/mpsd"]
    main([*install, f"--dest={hooks.UNITS}"])
    main([*install, f"--dest={units.DIRECTORY}", "--device-plugin", "--default-pipe=gpu"])
    restarted = ["mpsd-device-plugin.service", "mpsd-mig-watch.service", "mpsd.service"]
    assert hooks.services("Restart=") == restarted


def test_a_newer_symbol_or_a_missing_library_is_found(tmp_path):
    (tmp_path / "a.c").write_text("int gettid(void); int id(void) { return gettid(); }")  # of 2.30
    compiler = ["cc", "-shared", "-fPIC", "a.c", "-Wl,--no-as-needed", "-lresolv", "-o", "a"]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    assert elf.beyond_glibc(tmp_path) == ["a needs libresolv.so.2", "a needs GLIBC_2.30"]


def test_the_man_page_has_every_flag_of_every_command():
    page = reference.man_page("1.2.0").replace("\\-", "-")
    sections = {part.partition("\n")[0]: part for part in page.split("\n.SS ")}
    assert "--config-file FILE" in sections["mpsd mig apply"]
    for name in COMMANDS:
        for flag in command_parser(name)._actions[1:]:
            if flag.option_strings and flag.help != "==SUPPRESS==":
                assert flag.option_strings[-1] in sections[f"mpsd {name}"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", "status"),
        ("mig app", "apply"),
        ("install --default", "--default-pipe"),
        ("run --compute-mode k", "keep"),
        ("plan --config-file sett", "settings.yaml"),
    ],
)
def test_bash_completes(typed, offered, tmp_path):
    (tmp_path / "settings.yaml").touch()
    (tmp_path / "completion").write_text(reference.completion("bash"))
    script = """source completion; COMP_WORDS=(mpsd "$@"); COMP_CWORD=$#
        $(complete -p mpsd | sed 's/.*-F //'); echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, "bash", *typed.split()]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == [offered]


def test_a_removal_clears_the_directories_of_every_kind_of_daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(hooks, "_unmount", lambda _: None)
    layout = Layout(tmp_path / "root")
    layout.own_dir.mkdir(parents=True)
    for name in ("nvidia.com/gpu", "devices/GPU-1a2b3c4d"):
        layout.of(name).pipe_dir.mkdir(parents=True)
    hooks._clear(layout)
    assert not layout.root.exists()


def test_the_slurm_scripts_look_for_mpsd_in_the_same_places():
    scripts = (Path(__file__).parents[1] / "deploy/slurm").iterdir()
    assert len({re.search(r"\bPATH=(\S+)", script.read_text())[1] for script in scripts}) == 1


def test_the_unit_knows_the_exit_status_of_a_supervisor_that_has_detached():
    unit = (Path(__file__).parents[1] / "units/mpsd.service").read_text()
    assert set(re.findall(r"(?:Success|Force)ExitStatus=(.*)", unit)) == {str(EXIT_DETACHED)}


def test_the_units_go_by_the_code_for_a_refusal_and_for_the_kubelets_directory():
    units = "".join(
        unit.read_text() for unit in (Path(__file__).parents[1] / "units").glob("*.service")
    )
    assert set(re.findall(r"RestartPreventExitStatus=(.*)", units)) == {str(ConfigError.exit_code)}
    defaults = map(str, vars(command_parser("device-plugin").parse_args([])).values())
    (directory,) = set(re.findall(r"\S*/kubelet/\S+", units))
    assert directory in defaults


def test_the_units_make_the_directories_that_the_code_uses():
    units = "".join(unit.read_text() for unit in (Path(__file__).parents[1] / "units").iterdir())
    assert {Path("/var/lib", n) for n in re.findall("StateDirectory=(.*)", units)} == {
        DEFAULT_STATE_DIR
    }
    assert f'mkdir -p "{Layout(Path("@root@")).own_dir}"' in units
