import pytest

from integration.k8s.images import layers

pytestmark = pytest.mark.k8s


def test_the_base_has_no_shell_and_no_python(images):
    (base,) = layers(images / "base.tar")
    assert "/usr/bin/mps-control-daemon" in base
    assert not {name for name in base if name.endswith(("/sh", "/bash", "/python3"))}


def test_the_image_replaces_one_program_and_brings_no_libc(images):
    base, *above = layers(images / "mpsd.tar")
    added = set().union(*above)
    assert added & base == {"/usr/bin/mps-control-daemon"}
    assert {name for name in added - base if not name.startswith("/opt/mpsd/")} == {"/usr/bin/mpsd"}
    assert not {name for name in added if name.endswith("/libc.so.6")}
