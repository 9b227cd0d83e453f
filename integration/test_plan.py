"""`mpsd plan`, with a driver."""


def test_plan_asks_the_driver_only_for_mps(node):
    assert "Tesla V100-SXM2-16GB  4         25%      4096 MiB" in node.mpsd("plan").stdout
    assert not node.nvml.changing_calls()
    node.nvml.unload_driver()
    result = node.mpsd("plan")
    assert result.returncode == 1
    assert "--simulate" in result.stderr
    node.nvml.clear_calls()
    node.configure("")
    assert node.mpsd("plan").returncode == 0
    assert not node.nvml.calls()
