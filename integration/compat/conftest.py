import pytest

from integration.compat.release import unpack


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("release"))
