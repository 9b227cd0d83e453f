import pytest

pytest.register_assert_rewrite("integration.faults.scene")

from integration.faults.scene import Scene  # noqa: E402


@pytest.fixture
def control_kind():
    return "550"


@pytest.fixture
def scene(node):
    scene = Scene(node)
    yield scene
    if not node.failed:
        scene.stop()
