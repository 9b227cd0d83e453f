"""The results of `compare` as a table, and as a plot."""

from collections.abc import Iterator, Sequence
from html import escape

from mpsd.compare.advice import Objective, is_timed, measure_of
from mpsd.compare.results import Result, Spread
from mpsd.text import printable, table

_LABELS, _BARS, _FIGURES, _ROW = 200, 400, 200, 24  # pixels
_SLICED, _MPS = "#999999", "#0072b2"


def figure(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    middle, least, most = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in spread)
    return middle if least == most else f"{middle} ({least}-{most})"


def as_table(results: Sequence[Result]) -> str:
    timed = is_timed(results)
    header = [
        "COPIES",
        "SHARING",
        "REQUESTS/S" if timed else "COPIES/S",
        "SECONDS EACH",
        "PEAK MIB",
    ]
    header += ["MEDIAN MS", "P99 MS"] if timed else []

    def row(r: Result) -> list[object]:
        throughput = measure_of(r, Objective.THROUGHPUT, timed=timed)
        spreads = (throughput, r.copy_seconds, r.peak_memory_mib, r.median_ms, r.p99_ms)
        figures = ["failed" if r.failure else figure(spread) for spread in spreads]
        return [r.setup.copies, r.setup.mode, *figures][: len(header)]

    return table(header, map(row, results))


def as_svg(results: Sequence[Result], caption: str) -> str:
    """For each goal, a bar for each setup's median, with a line from its least to its most."""
    timed = is_timed(results)
    latency = "99th percentile, ms" if timed else "Slowest copy, s"
    titles = {
        Objective.THROUGHPUT: f"{'Requests' if timed else 'Copies'} a second (more is better)",
        Objective.LATENCY: f"{latency} (less is better)",
    }
    rows = [_text(8, caption)]
    for goal, title in titles.items():
        rows += ["", _text(8, title, 'font-weight="bold"'), *_bars(results, goal)]
    body = "".join(
        f'<g transform="translate(0 {at * _ROW})">{row}</g>\n' for at, row in enumerate(rows) if row
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LABELS + _BARS + _FIGURES}" '
        f'height="{(len(rows) + 1) * _ROW}" font-family="sans-serif" font-size="13">\n'
        f'<rect width="100%" height="100%" fill="white"/>\n{body}</svg>\n'
    )


def _bars(results: Sequence[Result], goal: Objective) -> Iterator[str]:
    spreads = [measure_of(result, goal, timed=is_timed(results)) for result in results]
    scale = _BARS / (max((spread.most for spread in spreads if spread), default=0) or 1)
    for result, spread in zip(results, spreads, strict=True):
        label = _text(8, str(result.setup))
        if spread is None:
            yield label + _text(_LABELS, "failed" if result.failure else "no timings")
            continue
        middle, least, most = (round(value * scale, 1) for value in spread)
        colour = _SLICED if result.setup.threads is None else _MPS
        yield (
            f'{label}<rect x="{_LABELS}" y="4" width="{middle}" height="16" fill="{colour}"/>'
            f'<path d="M{_LABELS + least} 12H{_LABELS + most}" stroke="black" stroke-width="2"/>'
            + _text(_LABELS + most + 8, figure(spread))
        )


def _text(x: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="17" {style}>{escape(printable(text))}</text>'
