"""The benchmarks still run, and judge what they measure. No figure is checked here."""

import subprocess
import sys
from math import inf

from benchmarks import report
from benchmarks.node import CONTROL_VERSION
from benchmarks.rows import ROWS
from integration.doubles.control import fetched
from integration.rig import CHECKOUT

QUICK_ROWS = ("young-plugin", "killed", "ready", "off", "memory", "commands", "job")


def test_a_round_gives_a_verdict_for_each_row(tmp_path):
    fetched(CONTROL_VERSION)
    for name, arguments in (("python", ""), ("mpsd", "-m mpsd")):
        script = f'#!/bin/sh\nPYTHONPATH="{CHECKOUT}" exec "{sys.executable}" {arguments} "$@"\n'
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    output = subprocess.check_output(
        [
            sys.executable,
            "-m",
            "benchmarks",
            "--bin",
            tmp_path,
            "--release",
            tmp_path,
            "--rounds=1",
            "--rows",
            *QUICK_ROWS,
        ],
        cwd=CHECKOUT,
        text=True,
    )
    cells = [line.split(" | ") for line in output.splitlines()[2:] if line.startswith("|")]
    assert [row[0][2:] for row in cells] == [row.title for row in ROWS if row.key in QUICK_ROWS]
    assert {row[3] for row in cells} <= {"met", "**missed**"}


def test_the_verdict_compares_medians():
    row = next(row for row in ROWS if row.key == "killed")
    floor = {row.baseline: [0.1, 0.2, 9]}
    assert "| 0.15x floor | met |" in report.table([row], {row.subject: [0.01, 0.03, 5], **floor})
    assert "| 0.25x floor | **missed** |" in report.table([row], {row.subject: [0.05], **floor})
    assert "| **missed** | mpsd: not repaired" in report.table([row], {row.subject: [inf], **floor})
