"""The numbers behind the HTML report's charts."""

from collections import defaultdict
from math import log10
from typing import NamedTuple

from convspec.conformance.report.model import Report, Timing
from convspec.spec.numerics.precision import PRECISIONS

DECADES = 4
"""The error charts run from this many powers of ten under the bound up to the bound."""
# An element just over its bound must still show. A wrong value is a million times over in float32.
_FAINTEST_HEAT = 0.35
_DECADES_TO_FULL_HEAT = 6


class Dot(NamedTuple):
    place: float
    """From 0 to 1 along the axis."""
    title: str


class Bar(NamedTuple):
    timing: Timing
    length: float


def _dot(share: float, name: str) -> Dot:
    on_the_axis = min(max(share, 10.0**-DECADES), 1)
    return Dot(1 + log10(on_the_axis) / DECADES, f"{name}: {share:.2g}")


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
    """By operator and dtype, then workload and passes: each speed over the fastest."""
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
    if excess <= 1:
        return 0
    strength = min(log10(excess) / _DECADES_TO_FULL_HEAT, 1)
    return round(_FAINTEST_HEAT + (1 - _FAINTEST_HEAT) * strength, 2)
