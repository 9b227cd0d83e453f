"""`make test-gpu` must not waste a GPU's time. Here it meets the simulated driver."""

import sys

import pytest

from integration.rig import CHECKOUT, GPU
from mpsd.gpu.model import ComputeMode


def crash_the_daemon(node):
    gate = node.gate()
    gate.crash(GPU)
    node.env["PATH"] = str(gate.path.parent)  # which also leaves it no compiler


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (crash_the_daemon, ["mpsd cannot start", "simulated crash"]),
        (lambda node: node.nvml.unload_driver(), ["driver"]),
        (lambda node: node.nvml.set_compute_mode(0, ComputeMode.PROHIBITED), ["compute mode"]),
    ],
    ids=["daemon", "driver", "mode"],
)
def test_the_run_ends_before_its_first_test_and_says_why(node, spoil, words):
    spoil(node)
    run = node.spawn(sys.executable, "-m", "pytest", "-m", "gpu", CHECKOUT / "integration/gpu")
    assert run.finish() == 1  # sooner than mpsd's start is given up on
    verdict = run.log.partition("Exit: ")[2]
    assert "no tests ran" in run.log
    assert all(word in verdict for word in words), run.log
    assert node.nvml.changing_calls() == []
