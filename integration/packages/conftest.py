from pathlib import Path
from typing import NamedTuple

import pytest

from deploy.package import formats, tree
from deploy.package.hooks import PACKAGED
from integration.doubles.control import fetched
from integration.packages.host import LIBCUDA, OWN_PYTHON
from integration.vm.conftest import pytest_runtest_makereport  # noqa: F401
from integration.vm.guest import Guest
from integration.vm.image import build_image
from integration.vm.software import driver_files


class Release(NamedTuple):
    version: str
    deb: Path
    rpm: Path


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("packages")


@pytest.fixture(scope="session")
def old(scratch):
    """What `make packages` builds."""
    return pack(tree.build(scratch, tree.version()), tree.version())


@pytest.fixture(scope="session")
def new(old, scratch):
    """A later release, in which a unit has changed."""
    root = scratch / "root"
    (unit,) = root.glob("**/mpsd/units/mpsd.service")
    unit.write_text(unit.read_text().replace("Description=", "Description=Later "))
    tree.stamp(root, "999.0")
    return pack(root, "999.0")


def pack(root, version):
    out = root.parent
    return Release(version, formats.deb(root, version, out), formats.rpm(root, version, out))


@pytest.fixture(scope="session")
def guest(old, new, scratch):
    """A GPU node with no Python on it, and the packages in /opt/packages."""
    image = build_image(packages=["rpm"], files={LIBCUDA: fetched("libcuda") / "libcuda.so.1"})
    packages = {
        f"/opt/packages/{name}.{kind}": getattr(release, kind)
        for name, release in (("old", old), ("new", new))
        for kind in ("deb", "rpm")
    }
    with Guest(image) as guest:
        guest.put(driver_files(scratch) | packages)
        # The guest's own agent and the stand-in clients need one, so they get the package's.
        guest.run(f"""dpkg-deb --extract /opt/packages/old.deb /opt/own
            ln -s /opt/own{PACKAGED}/bin/python3 {OWN_PYTHON}
            sed -i '1s|/usr/bin/python3|{OWN_PYTHON}|' /usr/bin/guest-agent
            rm -rf /usr/bin/python* /usr/lib/python* /usr/lib/*/libpython*""")
        yield guest
