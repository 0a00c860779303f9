"""The tables of a report, as plain text that every format shares.

To add a column, add a Column to `_verdict_columns` or `_timing_columns`. The terminal, Markdown and
HTML all show it. A row of verdicts is an operator and dtype, so a figure from a Result needs one
column for each backend. A figure that the report does not hold yet needs a field in model.py first.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from convspec.conformance.coverage.goals import KIND_LABELS
from convspec.conformance.report.model import Agreement, Report, Result, Timing
from convspec.spec.text import percent

# Larger numbers are written with an exponent, so that a figure takes at most four characters.
_LARGEST_PLAIN = 1e4


class Cell(NamedTuple):
    text: str
    status: str = ""
    """A word that comes first, in its own colour."""


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Cell]]
    legend: list[str]


@dataclass(frozen=True)
class Column[Row]:
    heading: str
    cell: Callable[[Row], Cell | str]
    legend: str = ""
    """What the column means, if its heading does not say."""


class UnitRow(NamedTuple):
    """One operator and dtype."""

    op: str
    dtype: str
    results: Mapping[str, Result]
    """By backend."""
    agreements: Sequence[Agreement]


def _verdict_columns(report: Report) -> Iterator[Column[UnitRow]]:
    yield Column("operator", lambda row: row.op)
    yield Column("dtype", lambda row: row.dtype)
    legend = (
        "Each cell: verdict, cases, worst error over its bound, 90th-percentile error in ULP of "
        "the largest term."
    )
    names = [*(info.name for info in report.backends), *(each.backend for each in report.results)]
    for name in dict.fromkeys(names):
        yield Column(
            name, partial(_verdict_cell, name), "" if report.command == "replay" else legend
        )
    if report.agreement:
        yield Column(
            "disagreement",
            _disagreement_cell,
            "disagreement: the widest gap between two backends, over what two correct kernels may "
            "differ by.",
        )


def _verdict_cell(backend: str, row: UnitRow) -> Cell:
    result = row.results.get(backend)
    if result is None:
        return Cell("")
    figures = "" if result.status == "unsupported" else f" {result.cases:>4}"
    if result.accuracy and result.status in ("pass", "known"):
        figures += f" {result.accuracy.error_over_bound:4.2f} {_short(result.accuracy.ulp):>4}"
    return Cell(figures, result.status)


def _disagreement_cell(row: UnitRow) -> str:
    return _figure(max((each.worst for each in row.agreements), default=None), ".2g")


def _timing_columns(report: Report) -> Iterator[Column[Timing]]:
    yield Column("operator", lambda timing: timing.op)
    yield Column("dtype", lambda timing: timing.dtype)
    yield Column("workload", _workload_cell)
    yield Column("passes", lambda timing: timing.passes)
    yield Column("backend", lambda timing: timing.backend)
    yield Column("ms", _time_cell, "ms: the median. spread: the interquartile range over it.")
    yield Column("spread", lambda timing: _figure(timing.spread, ".0%"))
    if any(timing.host_seconds for timing in report.timings):
        legend = (
            "host µs: until a call returns. Where that is given, ms is the device's time alone."
        )
        yield Column("host µs", lambda timing: _figure(timing.host_seconds, ".0f", 1e-6), legend)
    yield Column("GFLOP/s", lambda timing: _figure(timing.gflops, ".1f"))
    yield Column("GB/s", lambda timing: _figure(timing.gigabytes_per_second, ".1f"))
    yield Column("roofline", lambda timing: _figure(timing.roofline_share, ".0%"))
    yield Column("peak MB", lambda timing: _figure(timing.peak_bytes, ".0f", unit=1e6))
    yield Column("speed-up", lambda timing: _figure(timing.speedup, ".2f"))


def _workload_cell(timing: Timing) -> str:
    name = timing.workload + ("" if timing.is_as_stated else "*")
    if timing.scale == 1:
        return name
    first_shape = "x".join(map(str, next(iter(timing.shapes.values()))))
    return f"{name}, {timing.scale} times the batch ({first_shape})"


def _time_cell(timing: Timing) -> Cell:
    if timing.seconds is None:
        return Cell("", timing.status)
    milliseconds = timing.seconds * 1e3
    return Cell(f"{milliseconds:.3f}" if milliseconds < 1 else f"{milliseconds:.2f}")


def _figure(value: float | None, form: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, form)


def _short(number: float) -> str:
    if number >= _LARGEST_PLAIN:
        return f"{number:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{number:.1f}" if number < 10 else f"{number:.0f}"


def _table[Row](
    columns: Iterable[Column[Row]], rows: Iterable[Row], remarks: Iterable[str]
) -> Table:
    columns = list(columns)

    def cell(column: Column[Row], row: Row) -> Cell:
        content = column.cell(row)
        return Cell(content) if isinstance(content, str) else content

    legends = dict.fromkeys(column.legend for column in columns if column.legend)
    return Table(
        headings=[column.heading for column in columns],
        rows=[[cell(column, row) for column in columns] for row in rows],
        legend=[*legends, *remarks],
    )


def verdicts(report: Report) -> Table:
    results: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        results[result.op, result.dtype][result.backend] = result
    agreements: dict[tuple[str, str], list[Agreement]] = defaultdict(list)
    for agreement in report.agreement:
        agreements[agreement.op, agreement.dtype].append(agreement)
    rows = [UnitRow(*unit, results[unit], agreements[unit]) for unit in results]
    return _table(_verdict_columns(report), rows, _verdict_remarks(report))


def _verdict_remarks(report: Report) -> Iterator[str]:
    laws = Counter[tuple[str, str]]()
    for result in report.results:
        laws += Counter({(result.op, law): cases for law, cases in result.laws.items()})
    if laws:
        yield f"Laws that also held: {len(laws)}, on {laws.total()} cases."
    shares = [
        (share, name, each) for each in report.results for name, share in each.unjudged.items()
    ]
    if shares:
        share, name, worst = max(shares, key=lambda each: each[0])
        where = f"{name} in {worst.op} {worst.dtype}"
        yield f"Elements left unjudged: at most {percent(share)}, of {where}."
    parts = [
        f"{reached} {kind}" if reached == total else f"{reached} of {total} {kind}"
        for kind, (reached, total) in coverage(report).items()
    ]
    if parts:
        yield f"Covered: {', '.join(parts)}."


def coverage(report: Report) -> dict[str, tuple[int, int]]:
    """For each kind of goal, how many were reached, and how many could be."""
    reached = Counter[str]()
    totals = Counter[str]()
    for result in (result for result in report.results if result.status != "unsupported"):
        for key, count in result.coverage.items():
            kind = KIND_LABELS.get(key, key)
            reached[kind] += count.reached
            totals[kind] += count.reached + len(count.missed)
    return {kind: (reached[kind], total) for kind, total in totals.items() if total}


def timings(report: Report) -> Table:
    return _table(_timing_columns(report), report.timings, _timing_remarks(report))


def _timing_remarks(report: Report) -> Iterator[str]:
    for peak in report.peaks:
        yield (
            f"roofline of {peak.device} in {peak.dtype}: {peak.gflops:.0f} GFLOP/s in a matrix "
            f"product and {peak.gigabytes_per_second:.0f} GB/s in a copy."
        )
    if not all(timing.is_as_stated for timing in report.timings):
        yield "*: changed to the nearest workload that the backend accepts."
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for timing in report.timings:
        if timing.speedup and timing.backend != report.baseline:
            speedups[timing.backend, timing.passes].append(timing.speedup)
    for (backend, passes), ratios in speedups.items():
        yield (
            f"{backend}, {passes}: {geometric_mean(ratios):.2f} times as fast as "
            f"{report.baseline}, as a geometric mean over {len(ratios)} workloads."
        )
