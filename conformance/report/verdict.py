"""The last line of every output: the verdict, and all that it does not cover."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from convspec.conformance.coverage.goals import OPTIONS
from convspec.conformance.report.model import Report, Result
from convspec.spec.numerics.precision import PRECISIONS
from convspec.spec.text import one_line

STATUSES = ("pass", "fail", "known", "unsupported")
# Of each kind, so that the line stays readable. The notes above it have the rest.
_MOST_NAMED = 3


def last_line(report: Report) -> str:
    return f"{headline(report)} {left_out(report)}".rstrip()


def headline(report: Report) -> str:
    counts = Counter[str](result.status for result in report.results)
    tallied = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]) or "no results"
    shards = "".join(f"; shard {number}/{count}" for number, count in report.shards)
    known = _known(report)
    return one_line(f"{_verdict(report, bool(known))} ({tallied}; seed {report.seed}{shards}).{known}")


def _verdict(report: Report, has_known: bool) -> str:
    is_replay = report.command == "replay"
    if report.exit_code == 2:
        return f"No verdict: {report.problem}"
    if report.exit_code == 1:
        return ("Still fails" if is_replay else "Does not conform") + f"; {report.problem}" * bool(report.problem)
    if has_known:
        return "No new failures"
    if is_replay:
        return "Nothing fails now" if report.results else "No findings to replay"
    is_empty = all(result.status == "unsupported" for result in report.results)
    return "Nothing was judged in this shard" if is_empty else "Conforms"


def _known(report: Report) -> str:
    places: dict[str, list[Result]] = defaultdict(list)
    counts = Counter[str]()
    for result in report.results:
        for finding in (finding for finding in result.findings if finding.known is not None):
            places[reason := str(finding.known).strip().rstrip(".")].append(result)
            counts[reason] += finding.count
    if len(places) > _MOST_NAMED:
        names = [f"{len(places)} faults in {_where(report, (r for results in places.values() for r in results), 12)}"]
    else:
        names = [
            f"{_where(report, results)} ({reason}; failures: {counts[reason]})" for reason, results in places.items()
        ]
    if workloads := [f"{timing.op} on {timing.workload}" for timing in report.timings if timing.is_known]:
        names.append(_some(workloads))
    return f" Known failures: {'; '.join(names)}." if names else ""


def _some(names: Iterable[str], most: int = _MOST_NAMED, joint: str = ", ") -> str:
    names = list(dict.fromkeys(names))
    return joint.join(names) if len(names) <= most + 1 else f"{joint.join(names[:most])} and {len(names) - most} more"


def _where(report: Report, results: Iterable[Result], most: int = _MOST_NAMED) -> str:
    """Backends and dtypes are named only where the report has others."""
    results = list(results)
    ops, dtypes = [result.op for result in results], {result.dtype for result in results}
    where = _some(ops, most)
    if dtypes != {result.dtype for result in report.results if result.op in ops}:
        where += f" in {', '.join(dtype for dtype in PRECISIONS if dtype in dtypes)}"
    return where + f" on {_some(result.backend for result in results)}" * (len(report.backends) > 1)


def left_out(report: Report) -> str:
    if report.command == "replay":
        return "Not tested: anything but the stored findings." if report.ok and report.results else ""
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
    if skipped := [result for result in report.results if result.status == "unsupported"]:
        for op_is_whole in (True, False):
            ran = {(result.backend, result.op) for result in report.results if result.status != "unsupported"}
            if group := [result for result in skipped if ((result.backend, result.op) not in ran) == op_is_whole]:
                yield f"{_where(report, group, 12)} (unsupported)"


def _omissions(report: Report) -> Iterator[str]:
    kinds: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    judged = [result for result in report.results if result.status != "unsupported"]
    for result in judged:
        # A report from release 0.1 has only the long form.
        for kind, text in result.left_out or [("", gap) for gap in result.not_exercised]:
            kinds[kind][text].append(result)
    for texts in kinds.values():
        is_plain = len({result.op for result in report.results}) == 1
        named = (
            text if is_plain and len(results) == len(judged) else f"{text} in {_where(report, results)}"
            for text, results in texts.items()
        )
        yield _some(named, joint="; ")


def _not_chosen(report: Report) -> Iterator[str]:
    if report.shards:
        yield "the other shards"
        return
    ops, dtypes = {result.op for result in report.results}, {result.dtype for result in report.results}
    others = [op for backend in report.backends for op in backend.operators if op not in ops]
    other_dtypes = [dtype for backend in report.backends for dtype in backend.dtypes if dtype not in dtypes]
    yield from (f"{_some(names)} (not run)" for names in (others, other_dtypes) if names and ops)


def _missed_goals(report: Report) -> Iterator[str]:
    passed = [result for result in report.results if result.status in ("pass", "known")]
    reaches = [reach for result in passed for reach in result.coverage.values()]
    if missed := sum(len(reach.missed) for reach in reaches):
        total = missed + sum(reach.reached for reach in reaches)
        options = [goal for result in passed if OPTIONS in result.coverage for goal in result.coverage[OPTIONS].missed]
        yield f"{missed} of {total} coverage goals" + f", among them {_some(options)}" * bool(options)


def _untimed(report: Report) -> Iterator[str]:
    if unchecked := [f"{t.op} on {t.workload}" for t in report.timings if t.status == "timed" and t.note]:
        yield f"the results of {_some(unchecked)} (too large to check)"
    if slow := [f"{t.op} on {t.workload}" for t in report.timings if t.status == "too slow"]:
        yield f"{_some(slow)} (too slow)"
