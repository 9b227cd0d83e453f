import pytest

from mpsd.agent.variables import ignored_variables
from mpsd.spec import Priority
from tests.configs import mps, plan

DAEMONS = plan(mps(), "2xt4").daemons
UUIDS = [gpu.uuid for gpu in DAEMONS[0].gpus]
ROOT = "/run/nvidia/mps"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("CUDA_VISIBLE_DEVICES", "1", "`devices`"),
        ("CUDA_VISIBLE_DEVICES", "", "`devices`"),
        ("CUDA_VISIBLE_DEVICES", UUIDS[0], "`devices`"),
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50", "`activeThreadPercentage`"),
        ("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", "0=1G", "`pinnedDeviceMemoryLimit`"),
        ("CUDA_MPS_PIPE_DIRECTORY", ROOT + "2/pipe", "--root"),
        ("CUDA_MPS_LOG_DIRECTORY", "/var/log/mps", "under --root"),
        ("CUDA_MPS_CLIENT_PRIORITY", "1", "`priority`"),
        ("CUDA_MPS_SM_PARTITION", "a", "set it for the jobs"),
    ],
)
def test_a_variable_that_asks_for_something_else_is_named(name, value, said):
    (warning,) = ignored_variables({name: value}, True, DAEMONS, ROOT)
    assert warning.startswith(f"{name}={value!r} is ignored; ")
    assert said in warning
    assert ignored_variables({name: value}, True) == [warning]
    assert ignored_variables({name: value}, True, (), ROOT) == []


@pytest.mark.parametrize("visible", ["1,0", "all", f"0, {UUIDS[1][:-4]}"])
def test_what_agrees_with_the_plan_or_comes_with_an_image_draws_no_warning(visible):
    environment = {
        "CUDA_VISIBLE_DEVICES": visible,
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "25",
        "CUDA_MPS_PIPE_DIRECTORY": f"{ROOT}/nvidia.com/gpu/pipe",
        "CUDA_MPS_CLIENT_PRIORITY": "0",
        "CUDA_MPS_LOG_DIRECTORY": "",
        "NVIDIA_VISIBLE_DEVICES": "0",
        "CUDA_VERSION": "12.8.0",
    }
    assert ignored_variables(environment, False, DAEMONS, ROOT) == []


@pytest.mark.parametrize("standalone", [True, False])
def test_devices_needs_standalone(standalone):
    (warning,) = ignored_variables({"CUDA_VISIBLE_DEVICES": "1"}, standalone)
    assert ("--standalone" in warning) != standalone


def test_foreign_text_stays_text():
    (warning,) = ignored_variables({"CUDA_MPS_\n": "\x1b[2J"}, True)
    assert warning.isprintable()


@pytest.mark.parametrize(("value", "is_warned"), [("1", False), ("0", True)])
def test_a_priority_is_compared_with_the_plans(value, is_warned):
    low = [daemon._replace(priority=Priority.LOW) for daemon in DAEMONS]
    assert bool(ignored_variables({"CUDA_MPS_CLIENT_PRIORITY": value}, True, low)) == is_warned
