"""The tables and notes of a report, as plain text that every format shares."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from convspec.conformance.report.model import Report, Result, Timing
from convspec.conformance.settings import Settings
from convspec.spec.numerics.precision import PRECISIONS
from convspec.spec.text import percent

_MOST_MISSED = 6


class Cell(NamedTuple):
    text: str
    status: str = ""
    """A word that comes first, in its own colour."""


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[Cell]]
    legend: list[str]


def short(number: float) -> str:
    if number >= 1e4:
        return f"{number:.0e}".replace("e+0", "e").replace("e+", "e")
    return f"{number:.1f}" if number < 10 else f"{number:.0f}"


def _verdict_cell(result: Result | None) -> Cell:
    if result is None:
        return Cell("")
    figures = "" if result.status == "unsupported" else f" {result.cases:>4}"
    if result.accuracy and result.status in ("pass", "known"):
        figures += f" {result.accuracy.error_over_bound:4.2f} {short(result.accuracy.ulp):>4}"
    return Cell(figures, result.status)


def verdicts(report: Report) -> Table:
    names = list(dict.fromkeys([*(info.name for info in report.backends), *(r.backend for r in report.results)]))
    rows: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        rows[result.op, result.dtype][result.backend] = result
    gaps: dict[tuple[str, str], list[float]] = defaultdict(list)
    for agreement in report.agreement:
        gaps[agreement.op, agreement.dtype].append(agreement.worst)
    table = Table(["operator", "dtype", *names], [], [])
    for key, row in rows.items():
        table.rows.append([*map(Cell, key), *(_verdict_cell(row.get(name)) for name in names)])
        table.rows[-1].extend([Cell(f"{max(gaps[key]):.2g}" if gaps[key] else "")] * bool(report.agreement))
    if report.command != "replay":
        table.legend.append(
            "Each cell: verdict, cases, worst error over its bound, 90th-percentile error in ULP of the largest term."
        )
    if report.agreement:
        table.headings.append("apart")
        table.legend.append("apart: the widest gap between two backends, over what two correct kernels may differ by.")
    if held := [((r.op, law), cases) for r in report.results for law, cases in r.laws.items() if cases]:
        table.legend.append(f"Laws that also held: {len(dict(held))}, on {sum(cases for _, cases in held)} cases.")
    if shares := [(share, name, r) for r in report.results for name, share in r.unjudged.items()]:
        share, name, worst = max(shares, key=lambda each: each[0])
        table.legend.append(f"Elements left unjudged: at most {percent(share)}, of {name} in {worst.op} {worst.dtype}.")
    if reach := coverage(report):
        parts = (f"{reached}{f' of {total}' * (total > reached)} {kind}" for kind, (reached, total) in reach.items())
        table.legend.append(f"Covered: {', '.join(parts)}.")
    return table


def coverage(report: Report) -> dict[str, tuple[int, int]]:
    """By kind: what was reached, and what could be."""
    reached, totals = Counter[str](), Counter[str]()
    for result in (result for result in report.results if result.status != "unsupported"):
        for kind, reach in result.coverage.items():
            reached[kind] += reach.reached
            totals[kind] += reach.reached + len(reach.missed)
    return {kind: (reached[kind], total) for kind, total in totals.items() if total}


def _timing_cells(timing: Timing) -> list[Cell]:
    if timing.seconds is None:
        return [Cell("", timing.status), *[Cell("")] * 6]
    figures = [
        (timing.seconds * 1e3, ".3f" if timing.seconds < 1e-3 else ".2f"),
        (timing.spread, ".0%"),
        (timing.gflops, ".1f"),
        (timing.gigabytes_per_second, ".1f"),
        (timing.roofline_share, ".0%"),
        (timing.peak_bytes and timing.peak_bytes / 1e6, ".0f"),
        (timing.speedup, ".2f"),
    ]
    return [Cell("" if value is None else format(value, form)) for value, form in figures]


def timings(report: Report) -> Table:
    headings = ["operator", "dtype", "workload", "passes", "backend", "ms", "spread", "GFLOP/s", "GB/s", "roofline"]
    table = Table([*headings, "peak MB", "speed-up"], [], [])
    for timing in report.timings:
        names = timing.op, timing.dtype, timing.workload + "*" * (not timing.is_as_stated), timing.passes
        table.rows.append([*map(Cell, (*names, timing.backend)), *_timing_cells(timing)])
    table.legend.append("ms: the median. spread: the interquartile range over it.")
    for peak in report.peaks:
        rates = f"{peak.gflops:.0f} GFLOP/s in a matrix product and {peak.gigabytes_per_second:.0f} GB/s in a copy"
        table.legend.append(f"roofline of {peak.device} in {peak.dtype}: {rates}.")
    if not all(timing.is_as_stated for timing in report.timings):
        table.legend.append("*: changed to the nearest workload that the backend accepts.")
    speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
    for timing in report.timings:
        if timing.speedup and timing.backend != report.baseline:
            speedups[timing.backend, timing.passes].append(timing.speedup)
    for (backend, passes), ratios in speedups.items():
        mean = f"{geometric_mean(ratios):.2f} times as fast as {report.baseline}"
        table.legend.append(f"{backend}, {passes}: {mean}, as a geometric mean over {len(ratios)} workloads.")
    return table


def _remarks(result: Result, aims_to_cover: bool) -> Iterator[tuple[str, str]]:
    yield from (("Not exercised", gap) for gap in result.not_exercised)
    missed = [goal for reach in result.coverage.values() for goal in reach.missed]
    if missed and aims_to_cover and result.status in ("pass", "known"):
        more = f"; and {len(missed) - _MOST_MISSED} more" * (len(missed) > _MOST_MISSED)
        yield "Not reached", "; ".join(missed[:_MOST_MISSED]) + more
    if result.declined:
        when = f", when {result.declined_when}" * bool(result.declined_when)
        yield "Declined", f"{result.declined} cases{when}: {next(iter(result.declined_reasons), 'no reason given')}"
    if result.no_verdict:
        yield "No verdict", result.no_verdict
    if result.weak * 2 > result.cases and result.status == "pass":
        yield "Weak evidence", "an all-zero output would pass most cases"
    yield from (("Known failures", finding.known.strip()) for finding in result.findings if finding.known is not None)


def notes(report: Report) -> dict[str, list[tuple[str, str]]]:
    """By heading: what each note is about, and what it says."""
    aims_to_cover = report.command == "check" and report.requested_cases >= Settings().cases
    remarks: list[tuple[Result | Timing, str, str]] = [
        (result, *remark) for result in report.results for remark in _remarks(result, aims_to_cover)
    ]
    remarks += [(timing, "Workloads", f"{timing.workload}: {timing.note}") for timing in report.timings if timing.note]
    grouped: dict[tuple[str, str, str], list[Result | Timing]] = defaultdict(list)
    for subject, heading, text in remarks:
        grouped[heading, subject.backend, text].append(subject)
    sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, reason in report.unavailable.items():
        sections["Not run"].append((f"{name} cannot run here", reason))
    for (heading, backend, text), subjects in grouped.items():
        ops, dtypes = dict.fromkeys(s.op for s in subjects), [d for d in PRECISIONS if d in {s.dtype for s in subjects}]
        sections[heading].append((f"{backend} {', '.join(ops)} ({', '.join(dtypes)})", text))
    for use in report.stale_known_failures:
        about = f"{use.place}: none of the {use.cases} cases that it covers failed on {use.backend}"
        sections["Known failures that did not occur"].append((about, use.reason.strip()))
    for info in report.backends:
        emulated = ["It is emulated on the CPU: it was not run on a GPU, and is not timed."] * info.emulated
        for text in (*emulated, *info.notes):
            sections["Backends"].append((info.name, text))
    return sections
