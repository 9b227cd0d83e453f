from argparse import Namespace
from pathlib import Path

import pytest

from mpsd.cli import options
from mpsd.root.layout import DEFAULT_ROOT
from mpsd.status import Status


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
        ("flags:\n  # mpsRoot: /old\nsharing: [", DEFAULT_ROOT),
    ],
)
def test_a_broken_config_still_names_the_root(tmp_path, text, root):
    (config_file := tmp_path / "broken.yaml").write_text(text)
    args = Namespace(root=None, config_file=config_file, config_name=None)
    assert options.find_layout(args).root == Path(root)


def test_a_broken_file_of_several_configs_does_not_lend_one_the_root_of_another(tmp_path):
    (config_file := tmp_path / "broken.yaml").write_text("a: 'flags: {mpsRoot: /one}'\nb: [")
    args = Namespace(root=None, config_file=config_file, config_name="b")
    assert options.find_layout(args).root == DEFAULT_ROOT
