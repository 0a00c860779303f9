"""The notes under a report's tables, as plain text that every format shares."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from convspec.conformance import defaults
from convspec.conformance.judging.outcome import NO_REASON
from convspec.conformance.report.model import Report, Result, Timing
from convspec.spec.numerics.precision import PRECISIONS

# The JSON report lists them all.
_MOST_MISSED_GOALS = 6


class Note(NamedTuple):
    about: str
    text: str


def notes_of(report: Report) -> dict[str, list[Note]]:
    """By heading."""
    sections: dict[str, list[Note]] = defaultdict(list)
    for name, reason in report.unavailable.items():
        sections["Not run"].append(Note(f"{name} cannot run here", reason))
    for (heading, backend, text), records in _grouped_remarks(report).items():
        ops = dict.fromkeys(record.op for record in records)
        dtypes = [dtype for dtype in PRECISIONS if any(each.dtype == dtype for each in records)]
        sections[heading].append(Note(f"{backend} {', '.join(ops)} ({', '.join(dtypes)})", text))
    for use in report.stale_known_failures:
        about = f"{use.place}: none of the {use.cases} cases that it covers failed on {use.backend}"
        sections["Known failures that did not occur"].append(Note(about, use.reason.strip()))
    for info in report.backends:
        if info.emulated:
            text = "It is emulated on the CPU: it was not run on a GPU, and is not timed."
            sections["Backends"].append(Note(info.name, text))
        for text in info.notes:
            sections["Backends"].append(Note(info.name, text))
    return sections


def _grouped_remarks(report: Report) -> dict[tuple[str, str, str], list[Result | Timing]]:
    """By heading, backend and text, so that each is said once."""
    # A shorter run, or a fuzzing one, is not meant to reach every goal.
    aims_to_cover = report.command == "check" and report.requested_cases >= defaults.CASES
    grouped: dict[tuple[str, str, str], list[Result | Timing]] = defaultdict(list)
    for result in report.results:
        for heading, text in _remarks(result, aims_to_cover):
            grouped[heading, result.backend, text].append(result)
    for timing in (timing for timing in report.timings if timing.note):
        grouped["Workloads", timing.backend, f"{timing.workload}: {timing.note}"].append(timing)
    return grouped


def _remarks(result: Result, aims_to_cover: bool) -> Iterator[tuple[str, str]]:
    for gap in result.not_exercised:
        yield "Not exercised", gap
    missed = [goal for count in result.coverage.values() for goal in count.missed]
    if missed and aims_to_cover and result.status in ("pass", "known"):
        if rest := missed[_MOST_MISSED_GOALS:]:
            missed[_MOST_MISSED_GOALS:] = [f"and {len(rest)} more"]
        yield "Not reached", "; ".join(missed)
    if result.declined:
        when = f", when {result.declined_when}" if result.declined_when else ""
        reason = next(iter(result.declined_reasons), NO_REASON)
        yield "Declined", f"{result.declined} cases{when}: {reason}"
    if result.no_verdict:
        yield "No verdict", result.no_verdict
    if result.weak > result.cases / 2 and result.status == "pass":
        yield "Weak evidence", "an all-zero output would pass most cases"
    for finding in result.findings:
        if finding.known is not None:
            yield "Known failures", finding.known.strip()
