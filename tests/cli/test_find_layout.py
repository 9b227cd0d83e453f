import json
import os
from argparse import Namespace
from pathlib import Path

import pytest
import yaml

from mpsd.agent.options import Options
from mpsd.cli import options
from mpsd.cli.main import main
from mpsd.config.reader import read_config
from mpsd.config.salvage import salvage_root
from mpsd.errors import ConfigError
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.status import Phase, Status
from tests.config.forms import TOML, config_map
from tests.configs import mps


@pytest.mark.parametrize(
    ("pid", "serves", "root"),
    [(7, "ours.yaml", DEFAULT_ROOT), (7, "other.yaml", "/named"), (None, "ours.yaml", "/named")],
)
def test_the_config_names_the_root_unless_its_supervisor_is_on_the_default_one(
    tmp_path, monkeypatch, pid, serves, root
):
    (config_file := tmp_path / "ours.yaml").write_text("version: v1\nflags: {mpsRoot: /named}\n")
    status = Status(ready=True, pid=pid, config_file=str(tmp_path / serves))
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    args = Namespace(root=None, config_file=config_file, config_name=None)
    assert options.find_layout(args).root == Path(root)


@pytest.mark.parametrize(
    ("text", "root"),
    [
        ("flags:\n  mpsRoot: /named # here\nsharing: [", "/named"),
        ('{"flags": {"mpsRoot": "/a-b/c.d"}, "version": 7}', "/a-b/c.d"),
        ("flags: {mpsRoot: '/named'}\nsharing: [", "/named"),
        ("flags:\n  mpsRoot: /gpu=1/mps\nsharing: [", "/gpu=1/mps"),
        ("a:\n  mpsRoot: /one\nb:\n  mpsRoot: /two\nsharing: [", DEFAULT_ROOT),
        ("flags:\n  mpsroot : /any/case\nsharing: [", "/any/case"),
        ("flags: {migStrategy: none,\n  mpsRoot: /named}\nsharing: [", "/named"),
        ("flags: {\n  mpsRoot: /named, failOnInitError: true\n}\nsharing: [", "/named"),
        ("flags:\r  mpsRoot: /named\rsharing: [", "/named"),
        ("flags:\n  mpsRoot: /named  migStrategy: none\n", "/named"),
        ("flags:\n  mpsRoot: /named\0\0\0", "/named"),
        ("flags:\n  # mpsRoot: /old\nsharing: [", DEFAULT_ROOT),
    ],
)
def test_a_broken_config_still_names_the_root(tmp_path, text, root):
    (config_file := tmp_path / "broken.yaml").write_text(text)
    args = Namespace(root=None, config_file=config_file, config_name=None)
    assert options.find_layout(args).root == Path(root)


@pytest.mark.parametrize("form", ["flags:\n  mpsRoot: {}\n", "flags: {{mpsRoot: {}, x: 1}}\r\n"])
@pytest.mark.parametrize("value", ["/a b", "'/a,b'", "'/it''s'", '"/a\\x41"', "/a#b", "/é"])
def test_a_broken_config_names_the_root_that_it_would_if_whole(form, value):
    whole = form.format(value).encode()
    assert salvage_root(whole + b"sharing: [") == read_config(whole, "f").mps_root is not None


@pytest.mark.parametrize("value", ['"/a\tb"', '"/a', "{{ .Values.root }}", "${ROOT}", ""])
def test_a_broken_config_names_no_root_that_would_be_refused_or_is_a_placeholder(value):
    assert salvage_root(f"flags:\n  mpsRoot: {value}\nsharing: [".encode()) is None


def test_neither_a_directory_nor_a_link_to_dev_null_is_a_pipe(tmp_path):
    assert Options(config_file=tmp_path).can_read_again
    (link := tmp_path / "config.yaml").symlink_to(os.devnull)
    assert Options(config_file=link).can_read_again


@pytest.mark.parametrize("root", ["/named", None])
def test_a_pipe_names_the_root_as_a_file_does_and_is_still_the_config(tmp_path, monkeypatch, root):
    monkeypatch.setattr("mpsd.host.config_file.DEFAULT_CONFIG_FILE", other := tmp_path / "default")
    other.write_text("flags: {mpsRoot: /other}")
    out, into = os.pipe()
    with open(out), open(into, "w") as pipe:
        pipe.write(mps() + f"flags: {{mpsRoot: {root}}}" * bool(root))
        pipe.close()
        given, _ = Options(config_file=Path(f"/dev/fd/{out}")).on_running_node()
        assert given.find_layout().root == Path(root or DEFAULT_ROOT)
        assert given.load_config().wants_mps


def test_a_broken_file_of_several_configs_does_not_lend_one_the_root_of_another(tmp_path):
    (config_file := tmp_path / "broken.yaml").write_text("a: 'flags: {mpsRoot: /one}'\nb: [")
    args = Namespace(root=None, config_file=config_file, config_name="b")
    assert options.find_layout(args).root == DEFAULT_ROOT


def test_the_supervisors_config_may_be_a_link_to_dev_null(tmp_path):
    (link := tmp_path / "config.yaml").symlink_to(os.devnull)
    status = Status(ready=True, config_file=str(link))
    assert Options().as_supervisor_has_them(status).config_file == link


@pytest.mark.parametrize(("pid", "is_kept"), [(7, True), (None, False)])
def test_a_live_supervisors_config_is_missed_and_not_replaced_by_the_default(pid, is_kept):
    status = Status(ready=False, pid=pid, config_file="/gone.yaml")
    assert (Options().as_supervisor_has_them(status).config_file == Path("/gone.yaml")) == is_kept


def test_neither_a_pipe_nor_the_default_of_an_mpsd_that_is_off_is_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("mpsd.host.config_file.DEFAULT_CONFIG_FILE", path := tmp_path / "default")
    status = Status(ready=True, phase=Phase.IDLE, config_file=str(path))
    assert Options().as_supervisor_has_them(status).config_file is None
    path.mkdir()
    assert Options().as_supervisor_has_them(status).config_file == path  # and then refused
    path.rmdir()
    os.mkfifo(path)
    assert Options().as_supervisor_has_them(status._replace(pid=7)).config_file is None


@pytest.mark.parametrize("words", [("wait", "--timeout=0"), ("install", "--dest=units")])
def test_a_command_that_needs_the_config_later_refuses_a_pipe(tmp_path, monkeypatch, capsys, words):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    assert main([*words, "--config-file=pipe", "--root", str(tmp_path)]) == 2
    assert "pipe; give --config-file a file" in capsys.readouterr().err


INNER = mps() + "flags: {mpsRoot: /inner}\n"


@pytest.mark.parametrize(
    ("values", "name", "root"),
    [
        ({"mps": {"root": "/chart"}, "config": {"map": {"a": INNER}}}, None, "/chart"),
        ({"mps": {"root": "/chart"}, "config": {"map": {"a": mps()}}}, None, "/chart"),
        ({"config": {"default": "a", "map": {"a": mps(), "b": INNER}}}, None, None),
        ({"config": {"default": "a", "map": {"a": mps(), "b": INNER}}}, "b", "/inner"),
        ({"config": {"map": {"a": yaml.safe_load(INNER)}}}, None, "/inner"),
    ],
)
def test_a_broken_config_among_values_has_the_root_that_it_would_if_whole(values, name, root):
    whole = json.dumps(values).encode()
    broken = whole.replace(b"replicas", b"replica")
    with pytest.raises(ConfigError):
        read_config(broken, "f", name=name)
    assert salvage_root(broken, name) == read_config(whole, "f", name=name).mps_root == root


@pytest.mark.parametrize("hold", [str, lambda text: config_map(x=text)])
@pytest.mark.parametrize("name", [None, "x"])
@pytest.mark.parametrize(
    ("flags", "root"),
    [
        ("flags:\n  mpsRoot:\n    /a", "/a"),
        ("flags:\n  mpsRoot: >-\n    /a", "/a"),
        ("flags: {nvidiaDevRoot: &a /a, mpsRoot: *a}", "/a"),
        ("flags: {MpsRoot: /a, mpsRoot: /b}", "/b"),
        ("flags: {plugin: {mpsRoot: /a}}", None),
        ("flags: {mpsRoot: relative}", "relative"),
    ],
)
def test_a_refused_value_elsewhere_does_not_move_the_root(hold, name, flags, root):
    whole = hold(f"{mps()}{flags}\n").encode()
    broken = whole.replace(b"replicas: 4", b"replicas: x")
    assert salvage_root(broken, name) == read_config(whole, "f", name=name).mps_root == root


VALUES = "mps: {root: /chart}\n"
NODE_CLASS = "kind: EC2NodeClass\nspec:\n  userData: {}\n"
TWO = json.dumps({"default": "a", "map": {"a": mps(), "b": INNER}})
LAYOUTS = "version: v1\nmig-configs: {a: [{devices: all, mig-enabled: false}]}"
OPERATOR = {"devicePlugin": {"mps": {"root": "/chart"}}}
OPERATOR["migManager"] = {"config": {"default": "a", "data": {"config.yaml": LAYOUTS}}}


@pytest.mark.parametrize(
    ("whole", "right", "wrong", "root"),
    [
        (f"{VALUES}---\n{NODE_CLASS.format(json.dumps(TOML))}", "= 4", "= 0", None),
        (json.dumps(OPERATOR), "devices: all", "devices: al", "/chart"),
        (f"{VALUES}config: {TWO}", '"default": "a"', '"default": "c"', "/chart"),
        (f"{VALUES}config: {TWO}", '"default": "a", ', "", "/chart"),
        (f"{mps()}flags:\n  mpsRoot: /a\n", "  mpsRoot", "  - mpsRoot", "/a"),
        (f"{mps()}flags:\n  mpsRoot: /a\n", "Root: ", "Root:", "/a"),
        (f"{mps()}flags:\n  migStrategy: none\n---\n{INNER}", ": none", ":none", None),
        (config_map(x=f"{mps()}flags:\n  mpsRoot: /a\n"), "  mpsRoot", "  - mpsRoot", "/a"),
        (f"{mps()}flags: {{mpsRoot: /a}}", "replicas: 4", f"replicas: 0x{'f' * 4000}", "/a"),
        (
            config_map(y=f"{LAYOUTS}\nflags: {{migStrategy: single}}\n")
            + f"---\n{config_map(x=INNER).replace('gpus', 'other')}",
            "  x: |-\n",
            "",
            "/inner",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_typo_does_not_move_the_root(whole, right, wrong, root):
    broken = whole.replace(right, wrong).encode()
    with pytest.raises(ConfigError):
        read_config(broken, "f")
    assert salvage_root(broken) == read_config(whole.encode(), "f").mps_root == root


@pytest.mark.parametrize("name", [None, "a", ",a"])
def test_a_typo_in_a_layout_does_not_move_the_root_beside_it(name):
    whole = config_map(x=f"{LAYOUTS}\nflags:\n  mpsRoot:\n    /a\n").encode()
    broken = whole.replace(b"false", b"fals")
    with pytest.raises(ConfigError):
        read_config(broken, "f", name=name)
    assert salvage_root(broken, name) == read_config(whole, "f", name=name).mps_root == "/a"


@pytest.mark.parametrize(("name", "root"), [(None, DEFAULT_ROOT), ("b", Path("/inner"))])
def test_another_config_of_a_running_file_has_its_own_root(tmp_path, monkeypatch, name, root):
    (path := tmp_path / "values.yaml").write_text(f"config: {TWO}")
    status = Status(ready=True, pid=7, config_file=str(path), config_name="a")
    monkeypatch.setattr("mpsd.agent.options.read_status", lambda layout: status)
    assert Options(path, config_name=name).find_layout().root == root


@pytest.mark.parametrize("name", ["a", ",b"])
@pytest.mark.parametrize("running", [[DEFAULT_ROOT], [DEFAULT_ROOT, Path("/moved")]])
def test_another_layout_of_a_running_file_has_the_running_root(
    tmp_path, monkeypatch, name, running
):
    (path := tmp_path / "edited.yaml").write_text(f"{LAYOUTS}\nflags: {{mpsRoot: /moved}}\n")
    status = Status(ready=True, pid=7, config_file=str(path), config_name=",a")
    monkeypatch.setattr(
        "mpsd.agent.options.read_status",
        lambda layout: status if layout.root in running else Status(ready=False),
    )
    assert Options(path, config_name=name).find_layout().root == running[-1]
