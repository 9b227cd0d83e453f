"""Which tests run where."""

import os
import re
import signal

import pytest

from integration.cache import CACHE

# Out of the quick suite, unless `-m` names them.
ON_REQUEST = ("gpu", "vm", "k8s", "slurm", "chaos", "packages")
# Only Debian experimental has this control binary, and need not keep it. A skip would fail CI.
OPTIONAL_CONTROL = "555"


def pytest_configure():
    """A background job or `nohup` ignores these, and so would each program that a test starts."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_collection_modifyitems(config, items):
    asked_for = set(re.findall(r"\w+", config.option.markexpr))
    unwanted = set(ON_REQUEST) - asked_for
    if not os.environ.get("NVIDIA_PLUGIN_BIN"):
        unwanted.add("stock")
    dropped = {item for item in items if any(mark.name in unwanted for mark in item.iter_markers())}
    if not (CACHE / OPTIONAL_CONTROL).is_dir():
        dropped |= {item for item in items if _control_kind(item) == OPTIONAL_CONTROL}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def _control_kind(item):
    return item.callspec.params.get("control_kind") if hasattr(item, "callspec") else None


def pytest_terminal_summary(terminalreporter, config):
    if not (CACHE / OPTIONAL_CONTROL).is_dir() and not config.option.markexpr:
        terminalreporter.write_line(
            f"Tests on NVIDIA's control binary {OPTIONAL_CONTROL} are deselected: it is not in "
            f"{CACHE}. integration/fetch-nvidia gets it, or says why it cannot."
        )


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skip_in_ci((yield))


def _no_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"under CI=true a skip is a failure: {report.longrepr[2]}"
    return report
