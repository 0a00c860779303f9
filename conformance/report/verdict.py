"""The last line of every output: the verdict, and all that it does not cover."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import get_args

from convspec.conformance.coverage.goals import OPTIONS
from convspec.conformance.report.model import Report, Result, Status, Timing
from convspec.spec.numerics.precision import PRECISIONS
from convspec.spec.text import one_line

# Of each kind, so that the line stays readable. The notes above it have the rest.
_MOST_NAMED = 3
# Operators that are wrong or untested matter most, so more of those are named.
_MOST_OPERATORS_NAMED = 12


def last_line(report: Report) -> str:
    return f"{headline(report)} {left_out(report)}".rstrip()


def headline(report: Report) -> str:
    counts = Counter(result.status for result in report.results)
    statuses = [f"{counts[status]} {status}" for status in get_args(Status) if counts[status]]
    details = [", ".join(statuses) or "no results", f"seed {report.seed}"]
    details += [f"shard {number}/{count}" for number, count in report.shards]
    known = _known(report)
    return one_line(f"{_verdict(report, bool(known))} ({'; '.join(details)}).{known}")


def _verdict(report: Report, has_known: bool) -> str:
    is_replay = report.command == "replay"
    if report.exit_code == 2:
        return f"No verdict: {report.problem}"
    if report.exit_code == 1:
        verdict = "Still fails" if is_replay else "Does not conform"
        return f"{verdict}; {report.problem}" if report.problem else verdict
    if has_known:
        return "No new failures"
    if is_replay:
        return "Nothing fails now" if report.results else "No findings to replay"
    return "Conforms" if report.judged_results else "Nothing was judged in this shard"


def _known(report: Report) -> str:
    results: dict[str, list[Result]] = defaultdict(list)
    counts = Counter[str]()
    for result in report.results:
        for finding in result.findings:
            if finding.known is not None:
                reason = finding.known.strip().rstrip(".")
                results[reason].append(result)
                counts[reason] += finding.count
    if len(results) > _MOST_NAMED:
        where = _where(report, chain.from_iterable(results.values()), _MOST_OPERATORS_NAMED)
        names = [f"{len(results)} faults in {where}"]
    else:
        names = [
            f"{_where(report, results[reason])} ({reason}; failures: {count})"
            for reason, count in counts.items()
        ]
    if workloads := _workloads(timing for timing in report.timings if timing.is_known):
        names.append(workloads)
    return f" Known failures: {'; '.join(names)}." if names else ""


def _some(names: Iterable[str], most: int = _MOST_NAMED, separator: str = ", ") -> str:
    names = list(dict.fromkeys(names))
    # "and 1 more" would be no shorter than the name.
    if len(names) <= most + 1:
        return separator.join(names)
    return f"{separator.join(names[:most])} and {len(names) - most} more"


def _workloads(timings: Iterable[Timing]) -> str:
    return _some(f"{timing.op} on {timing.workload}" for timing in timings)


def _where(report: Report, results: Iterable[Result], most: int = _MOST_NAMED) -> str:
    """Backends and dtypes are named only where the report has others."""
    results = list(results)
    ops = [result.op for result in results]
    dtypes = {result.dtype for result in results}
    where = _some(ops, most)
    if dtypes != {result.dtype for result in report.results if result.op in ops}:
        where += f" in {', '.join(dtype for dtype in PRECISIONS if dtype in dtypes)}"
    if len(report.backends) > 1:
        where += f" on {_some(result.backend for result in results)}"
    return where


def left_out(report: Report) -> str:
    if report.command == "replay":
        has_passed = report.ok and report.results
        return "Not tested: anything but the stored findings." if has_passed else ""
    gaps = [
        *_unsupported(report),
        *_omissions(report),
        *_not_chosen(report),
        *dict.fromkeys(text for backend in report.backends for text in backend.left_out),
        *_missed_goals(report),
        *_untimed(report),
    ]
    return one_line(f"Not tested: {'; '.join(gaps)}.") if gaps else ""


def _unsupported(report: Report) -> Iterator[str]:
    judged = {(result.backend, result.op) for result in report.judged_results}
    unsupported = [result for result in report.results if result.status == "unsupported"]
    in_all_dtypes = [each for each in unsupported if (each.backend, each.op) not in judged]
    in_some_dtypes = [each for each in unsupported if (each.backend, each.op) in judged]
    for group in filter(None, (in_all_dtypes, in_some_dtypes)):
        yield f"{_where(report, group, _MOST_OPERATORS_NAMED)} (unsupported)"


def _omissions(report: Report) -> Iterator[str]:
    judged = report.judged_results
    kinds: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in judged:
        # A report from release 0.1 has only the long form.
        for kind, text in result.left_out or [("", gap) for gap in result.not_exercised]:
            kinds[kind][text].append(result)
    has_one_operator = len({result.op for result in report.results}) == 1

    def placed(text: str, results: Sequence[Result]) -> str:
        is_everywhere = has_one_operator and len(results) == len(judged)
        return text if is_everywhere else f"{text} in {_where(report, results)}"

    for texts in kinds.values():
        yield _some(map(placed, texts, texts.values()), separator="; ")


def _not_chosen(report: Report) -> Iterator[str]:
    if report.shards:
        yield "the other shards"
    elif report.results:
        ran = {name for result in report.results for name in (result.op, result.dtype)}
        ops = [op for backend in report.backends for op in backend.operators if op not in ran]
        dtypes = [each for backend in report.backends for each in backend.dtypes if each not in ran]
        yield from (f"{_some(names)} (not run)" for names in (ops, dtypes) if names)


def _missed_goals(report: Report) -> Iterator[str]:
    coverages = [each.coverage for each in report.results if each.status in ("pass", "known")]
    counts = [count for coverage in coverages for count in coverage.values()]
    missed = sum(len(count.missed) for count in counts)
    if not missed:
        return
    text = f"{missed} of {missed + sum(count.reached for count in counts)} coverage goals"
    options = [goal for each in coverages if OPTIONS in each for goal in each[OPTIONS].missed]
    yield f"{text}, among them {_some(options)}" if options else text


def _untimed(report: Report) -> Iterator[str]:
    timings = report.timings
    if unchecked := _workloads(each for each in timings if each.status == "timed" and each.note):
        yield f"the results of {unchecked} (too large to check)"
    if slow := _workloads(each for each in timings if each.status == "too slow"):
        yield f"{slow} (too slow)"
