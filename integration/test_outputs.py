"""What `mpsd run` refuses to write."""

import pytest

from integration.rig import sharing


@pytest.mark.parametrize("flag", ["--plugin-config", "--labels-file"])
def test_the_config_is_never_overwritten(node, flag):
    result = node.mpsd("run", flag, node.config_file.name)
    assert (result.returncode, node.config_file.read_text()) == (2, sharing())
    assert "would overwrite the config" in result.stderr


def test_no_two_outputs_share_a_file(node):
    result = node.mpsd("run", "--plugin-config", "out", "--metrics-file", node.base / "out")
    assert (result.returncode, "give each its own file" in result.stderr) == (2, True)
