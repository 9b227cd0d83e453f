"""Measure mpsd, and print a Markdown table of targets and results.

NVIDIA's daemon and plugin take part when NVIDIA_PLUGIN_BIN names the directory of their
programs. Every sample starts afresh, and each round goes through all contenders in a new order.
"""

import argparse
import os
import platform
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from io import StringIO
from math import inf
from pathlib import Path

import psutil
import pytest

from benchmarks import report
from benchmarks.node import CONTROL_VERSION
from benchmarks.rows import ROWS, Series
from benchmarks.samples import plugin_kind
from integration.doubles.control import fetched


def main() -> None:
    args = parse_arguments()
    rows = [row for row in ROWS if row.key in (args.rows or [row.key])]
    rounds = {
        series: min(args.rounds or series.rounds, series.rounds)
        for row in rows
        for series in row.series
        if plugin_kind() == "stock" or not series.needs_nvidia
        if args.release or not series.released
    }
    load, started_at = os.getloadavg()[0], time.monotonic()
    with redirect_stdout(StringIO()):  # the doubles print their logs, for pytest
        samples = collect(rounds, args.bin, args.release)
    print(report.table(rows, samples), end="\n\n")
    print(f"Machine: {machine(args.bin)}.")
    print(f"The run took {time.monotonic() - started_at:.0f} s; the load before it was {load:.1f}.")
    print(
        f"Real: NVIDIA's control binary {CONTROL_VERSION}. Simulated: NVML, nvidia-smi and the "
        f"kubelet. Device plugin: {plugin_kind()}."
    )


def parse_arguments() -> argparse.Namespace:
    keys = list(dict.fromkeys(row.key for row in ROWS))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--rows", nargs="+", choices=keys, metavar="ROW", help=f"only these, of: {' '.join(keys)}"
    )
    parser.add_argument("--rounds", type=int, help="most samples of each (default: 3 to 45)")
    parser.add_argument(
        "--bin",
        type=lambda text: Path(text).absolute(),
        default=Path(sys.executable).parent,
        help="the bin directory of a virtual environment with mpsd installed (default: this one)",
    )
    parser.add_argument(
        "--release", type=lambda text: Path(text).absolute(), help="the same, with release 0.1.0"
    )
    args = parser.parse_args()
    if args.rounds is not None and args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not (args.bin / "mpsd").exists():
        parser.error(f"there is no mpsd in {args.bin}; use `make bench`, which installs one")
    try:
        fetched(CONTROL_VERSION)
    except pytest.skip.Exception as missing:
        parser.error(str(missing))
    return args


def collect(
    rounds: dict[Series, int], bin_dir: Path, release: Path | None
) -> dict[Series, Sequence[float]]:
    def sample(series: Series) -> float:
        return series.function(release if series.released else bin_dir, *series.arguments)

    samples: dict[Series, list[float]] = {series: [] for series in rounds}
    alone = [series for series in rounds if not series.together]
    total = max((rounds[series] for series in alone), default=0)
    for number in range(1, total + 1):
        print(f"round {number} of {total}", file=sys.stderr)
        for series in random.sample(alone, len(alone)):
            # A series with few rounds is spread over the run. What never happens is tried once.
            due = len(samples[series]) * total < number * rounds[series]
            if due and samples[series] != [inf]:
                samples[series].append(sample(series))
    for batch in sorted({series.together for series in rounds} - {0}):
        waits = [each for each in rounds if each.together == batch for _ in range(rounds[each])]
        print(f"{len(waits)} long waits, side by side", file=sys.stderr)
        with ThreadPoolExecutor(len(waits)) as pool:
            values = pool.map(sample, waits)
            for series, value in zip(waits, values, strict=True):
                samples[series].append(value)
    return dict(samples)


def machine(bin_dir: Path) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    python = subprocess.check_output([bin_dir / "python", "--version"], text=True).strip()
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}, {python}"
    )


if __name__ == "__main__":
    main()
