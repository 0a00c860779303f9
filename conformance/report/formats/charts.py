"""The numbers behind the HTML report's charts."""

from collections import defaultdict
from math import log10
from typing import NamedTuple

from convspec.conformance.report.model import Report, Timing
from convspec.spec.numerics.precision import PRECISIONS

DECADES = 4
"""The error charts run from this many powers of ten under the bound up to the bound."""


class Dot(NamedTuple):
    place: float
    """From 0 to 1 along the axis."""
    title: str


class Bar(NamedTuple):
    timing: Timing
    length: float


def _dot(share: float, name: str) -> Dot:
    return Dot(min(max(1 + log10(max(share, 1e-300)) / DECADES, 0), 1), f"{name}: {share:.2g}")


def accuracy_strips(report: Report) -> dict[tuple[str, str], list[Dot]]:
    """By dtype and backend: each operator's worst error over its bound."""
    strips: dict[tuple[str, str], list[Dot]] = defaultdict(list)
    for dtype in PRECISIONS:
        for result in report.results:
            if result.dtype == dtype and result.accuracy:
                strips[dtype, result.backend].append(
                    _dot(result.accuracy.error_over_bound, result.op)
                )
    return strips


def agreement_strips(report: Report) -> dict[tuple[str, str], list[Dot]]:
    strips: dict[tuple[str, str], list[Dot]] = defaultdict(list)
    for dtype in PRECISIONS:
        for pair in (pair for pair in report.agreement if pair.dtype == dtype):
            name = f"{pair.op}, disagreeing in {pair.disagreeing} of {pair.cases} cases"
            strips[dtype, " and ".join(pair.backends)].append(_dot(pair.worst, name))
    return strips


def throughput_bars(report: Report) -> dict[str, dict[str, list[Bar]]]:
    """By operator and dtype, then workload and passes: each backend's speed over the fastest one's."""
    groups: dict[str, dict[str, list[Timing]]] = defaultdict(lambda: defaultdict(list))
    for timing in report.timings:
        groups[f"{timing.op} {timing.dtype}"][f"{timing.workload}, {timing.passes}"].append(timing)

    def bars(timings: list[Timing]) -> list[Bar]:
        fastest = max(timing.gflops or 0 for timing in timings) or 1
        return [Bar(timing, (timing.gflops or 0) / fastest) for timing in timings]

    return {
        title: {name: bars(group) for name, group in rows.items()} for title, rows in groups.items()
    }


def heat(excess: float) -> float:
    """An opacity for an error over its bound. What conforms is clear."""
    return 0 if excess <= 1 else round(0.35 + 0.65 * min(log10(excess) / 6, 1), 2)
