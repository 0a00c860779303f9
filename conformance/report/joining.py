"""Joins the parts of one run, from its units, jobs or pytest's tests, into one report."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter

from convspec.conformance.report.model import (
    BackendInfo,
    Finding,
    KnownFailureUse,
    Peak,
    Report,
    Result,
    Status,
)
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

_WORST_FIRST: tuple[Status, ...] = ("fail", "known", "pass", "unsupported")


def joined(parts: Sequence[Report]) -> Report:
    """What is said of the run as a whole comes from the first part."""
    backends: dict[str, BackendInfo] = {}
    peaks: list[Peak] = []
    for part in parts:
        for backend in part.backends:
            backends.setdefault(backend.name, backend)
        peaks += [peak for peak in part.peaks if peak not in peaks]
    lists = {
        "backends": list(backends.values()),
        "unavailable": {name: why for part in parts for name, why in part.unavailable.items()},
        "split": next((part.split for part in parts if part.split), ""),
        "results": _one_result_each(result for part in parts for result in part.results),
        "agreement": [each for part in parts for each in part.agreement],
        "known_failures": _one_use_each(use for part in parts for use in part.known_failures),
        "timings": [timing for part in parts for timing in part.timings],
        "peaks": peaks,
    }
    return parts[0].model_copy(update=lists)


def _one_use_each(uses: Iterable[KnownFailureUse]) -> list[KnownFailureUse]:
    totals: dict[tuple[str, str], KnownFailureUse] = {}
    for use in uses:
        if total := totals.get((use.backend, use.place)):
            total.cases += use.cases
            total.failures += use.failures
        else:
            totals[use.backend, use.place] = use.model_copy()
    return list(totals.values())


def _one_result_each(results: Iterable[Result]) -> list[Result]:
    """For each operator, dtype and backend, in the same order however the run was split."""
    groups: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.op, result.dtype, result.backend), []).append(result)
    ranks = {name: rank for rank, name in enumerate([*built_in(), *PRECISIONS])}

    def position(result: Result) -> tuple[int, str, int]:
        # A user's own operators come last, by name.
        return ranks.get(result.op, len(ranks)), result.op, ranks.get(result.dtype, 0)

    return sorted(map(_sum_of, groups.values()), key=position)


def _sum_of(results: Sequence[Result]) -> Result:
    """The worst verdict stands, and that result gives every field that is not added up here."""
    if len(results) == 1:
        return results[0]
    worst = min(results, key=lambda result: (_WORST_FIRST.index(result.status), -result.cases))
    accuracies = [result.accuracy for result in results if result.accuracy]
    timed = [each.backend_seconds for each in results if each.backend_seconds is not None]
    sums = {
        "cases": sum(result.cases for result in results),
        "declined": sum(result.declined for result in results),
        "weak": sum(result.weak for result in results),
        "huge_cases": sum(result.huge_cases for result in results),
        "seconds": sum(result.seconds for result in results),
        "backend_seconds": sum(timed) if timed else None,
        "laws": sum((Counter(each.laws) for each in results), Counter()),
        "declined_reasons": sum((Counter(each.declined_reasons) for each in results), Counter()),
        "accuracy": max(accuracies, key=attrgetter("error_over_bound"), default=None),
        # What one run could not judge stays a problem, whatever the others found.
        "no_verdict": next((each.no_verdict for each in results if each.no_verdict), None),
        "findings": _distinct_findings(results),
    }
    return worst.model_copy(update=sums)


def _distinct_findings(results: Iterable[Result]) -> list[Finding]:
    def key(finding: Finding) -> Hashable:
        return finding.kind, finding.tensor, finding.when, finding.known, finding.case.about

    findings: list[Finding] = []
    for result in results:
        # Within one result, the findings are distinct faults already.
        earlier = {key(finding): finding for finding in findings}
        for finding in result.findings:
            if same := earlier.get(key(finding)):
                same.count += finding.count
                same.entries = same.entries + finding.entries
            else:
                findings.append(finding.model_copy())
    return findings
