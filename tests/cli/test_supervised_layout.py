from argparse import Namespace
from pathlib import Path

import pytest

from mpsd.cli import options
from mpsd.control.layout import DEFAULT_ROOT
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
    monkeypatch.setattr(options, "read_status", lambda layout: status)
    args = Namespace(root=None, config_file=config_file, config_name=None)
    assert options.supervised_layout(args).root == Path(root)
