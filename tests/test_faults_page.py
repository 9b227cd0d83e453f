"""docs/faults.md names tests that exist, and says truly which rest on the stand-in."""

import re
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
ON_THE_STAND_IN = ("test_jobs.py", "test_servers.py", "test_nvml.py", "test_descriptors.py")
ON_THE_STAND_IN += ("test_evict.py", "test_incidents.py", "test_overruns.py")


def test_each_row_names_its_tests_and_what_they_run_on():
    homes = {
        name: path.name
        for path in (CHECKOUT / "integration/faults").glob("test_*.py")
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)
    }
    table = (CHECKOUT / "docs/faults.md").read_text().split("## The faults")[1].split("\n\n")[1]
    rows = [row.split("|")[1:-1] for row in table.splitlines()[2:] if not row.startswith("| **")]
    assert rows
    for fault, _, _, _, tests, shown_on in rows:
        names = re.findall(r"`(\w+)`", tests)
        assert names, fault
        assert set(names) <= homes.keys(), fault
        simulated = {homes[name] in ON_THE_STAND_IN for name in names}
        assert ("stand-in" in shown_on) == (True in simulated), fault
        assert ("real" in shown_on) == (False in simulated), fault
