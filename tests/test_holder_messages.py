import pytest

from mpsd.holder.messages import START, Request
from tests.configs import gpus_of


@pytest.mark.parametrize("name", ["nvidia.com/a b", "nvidia.com/.x"])
def test_the_holder_starts_only_a_daemon_that_a_plan_could_name(name):
    request = Request(START, "nvidia.com/gpu", (gpus_of("t4")[0].uuid,))
    assert request.spec().name == "nvidia.com/gpu"
    with pytest.raises(ValueError, match="not the name of a daemon"):
        request._replace(name=name).spec()
