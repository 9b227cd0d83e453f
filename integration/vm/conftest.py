import pytest

from integration.vm.guest import Guest
from integration.vm.image import CONTAINER_PACKAGES, build_image
from integration.vm.service import Service
from integration.vm.software import driver_files, mpsd_files


@pytest.fixture(scope="session")
def node_files(tmp_path_factory):
    """mpsd from its wheel, NVIDIA's control binary, and the NVML stand-in with two A100s."""
    scratch = tmp_path_factory.mktemp("software")
    return {**driver_files(scratch), **mpsd_files(scratch)}


@pytest.fixture(scope="session")
def guest(node_files):
    """One enforcing guest for all tests, with `node_files` and no unit of mpsd's.

    A test leaves it as it found it.
    """
    with Guest(build_image(packages=CONTAINER_PACKAGES)) as guest:
        guest.put(node_files)
        yield guest


@pytest.fixture(scope="module")
def installed(guest):
    service = Service(guest)
    service.install()
    yield service
    service.uninstall()


@pytest.fixture
def service(installed):
    """The units of a plain `mpsd install`, stopped, with no config; and a device plugin's unit."""
    yield installed
    installed.reset()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (guest := getattr(item, "funcargs", {}).get("guest")):
        journal = guest.attempt(
            "journalctl --boot --lines=60 --output=short-monotonic --no-hostname"
        )
        report.sections.append(("the guest's journal", journal.output))
    return report
