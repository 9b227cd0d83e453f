"""Samples to a Markdown table."""

from collections.abc import Mapping, Sequence
from math import inf
from statistics import median

from benchmarks.node import Who
from benchmarks.rows import Row, Series, Unit

Samples = Mapping[Series, Sequence[float]]


def table(rows: Sequence[Row], samples: Samples) -> str:
    header = ["", "Target", "Measured", "Verdict", "Median (least to most; samples)"]
    lines = [header, ["---"] * len(header), *(_cells(row, samples) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cells(row: Row, samples: Samples) -> list[str]:
    details = "<br>".join(
        f"{series.label}: {_spread(samples[series], row.unit)}"
        for series in row.series
        if series in samples
    )
    value = median(samples[row.subject])
    if row.baseline is None:
        target, measured = _amount(row.limit, row.unit), _amount(value, row.unit)
    elif row.baseline in samples:
        value /= median(samples[row.baseline])
        target, measured = _ratio(row.limit, row.baseline), _ratio(value, row.baseline)
    else:
        target = _ratio(row.limit, row.baseline)
        needs = "--release" if row.baseline.released else "NVIDIA_PLUGIN_BIN"
        return [row.title, target, _amount(value, row.unit), f"needs {needs}", details]
    return [row.title, target, measured, "met" if value <= row.limit else "**missed**", details]


def _ratio(ratio: float, baseline: Series) -> str:
    if baseline.needs_nvidia:
        return f"{1 / ratio:.3g}x sooner"
    return f"{ratio:.3g}x floor" if baseline.label == Who.FLOOR else f"{ratio:.3g}x"


def _spread(values: Sequence[float], unit: Unit) -> str:
    if min(values) == inf:
        return "not repaired"
    least, middle, most = (_amount(pick(values), unit) for pick in (min, median, max))
    return f"{middle} ({least} to {most}; {len(values)})"


def _amount(value: float, unit: Unit) -> str:
    if unit is Unit.MEMORY:
        return f"{value / 2**20:.1f} MiB"
    if unit is Unit.CPU:
        return f"{value * 100:.3f} %"
    if value == inf:
        return "not repaired"
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
