"""Merges stored reports, as `convspec report` does, and finds what keeps them from a verdict."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from convspec.conformance.report.joining import joined
from convspec.conformance.report.model import BackendInfo, KnownFailureUse, Report, Result, Timing


def merged(reports: Sequence[Report]) -> Report:
    """Shards of one run, or whole runs. Where several judged the same thing, the worst stands."""
    reports = _with_one_name_each(reports)
    first = reports[0]
    problems = chain(_mismatches(reports), filter(None, map(_problem, _runs(reports))))
    heading = Report(
        command=first.command,
        seed=first.seed,
        requested_cases=first.requested_cases,
        strict=all(report.strict for report in reports),
        huge=all(report.huge for report in reports),
        specs=list(dict.fromkeys(path for report in reports for path in report.specs)),
        interrupted=any(report.interrupted for report in reports),
        incomplete=next(problems, None),
        baseline=first.baseline,
    )
    return joined([heading, *_without_repeats(reports)]).model_copy(update={"split": ""})


def _with_one_name_each(reports: Sequence[Report]) -> list[Report]:
    """One machine's k.py is another's ./k.py or /build/k.py, if their sources are the same."""
    first_names: dict[tuple[str, str], str] = {}
    copies = [report.model_copy(deep=True) for report in reports]
    for report in copies:
        taken = {backend.name for backend in report.backends}
        for backend in (backend for backend in report.backends if backend.digest):
            name = first_names.setdefault((Path(backend.name).name, backend.digest), backend.name)
            if name not in taken:
                _rename(report, backend, name)
    return copies


def _rename(report: Report, backend: BackendInfo, name: str) -> None:
    records: list[Result | Timing | KnownFailureUse] = [
        *report.results,
        *report.timings,
        *report.known_failures,
    ]
    for record in records:
        if record.backend == backend.name:
            record.backend = name
    backend.name = name


def _without_repeats(reports: Sequence[Report]) -> Iterator[Report]:
    """A second pass on the very same cases is no more evidence."""
    seen = set()
    for report in reports:
        run = (report.command, report.seed, report.requested_cases, report.strict)
        keys = [(*run, r.backend, r.op, r.dtype, r.status, r.cases) for r in report.results]
        news = [each for each, key in zip(report.results, keys) if each.findings or key not in seen]
        seen.update(keys)
        yield report.model_copy(update={"results": news})


def _mismatches(reports: Sequence[Report]) -> Iterator[str]:
    """Two kernels that each pass a part of the cases are not one that passes them all."""
    seen: dict[str, BackendInfo] = {}
    for backend in (backend for report in reports for backend in report.backends):
        first = seen.setdefault(backend.name, backend)
        if (first.digest, first.arrays) != (backend.digest, backend.arrays):
            yield f"the reports are about different versions of {backend.name}"
        for library in sorted(first.versions.keys() & backend.versions.keys()):
            if first.versions[library] != backend.versions[library]:
                yield (
                    f"{backend.name} ran with {library} {first.versions[library]} in one report, "
                    f"and with {backend.versions[library]} in another"
                )


def _runs(reports: Sequence[Report]) -> Iterable[list[Report]]:
    """Only shards with the same settings make up a run."""
    runs: dict[Hashable, list[Report]] = {}
    for number, report in enumerate(reports):
        runs.setdefault(_shared_settings(report) if report.shards else number, []).append(report)
    return runs.values()


def _shared_settings(shard: Report) -> Hashable:
    # Each shard of a fuzzing run has a seed of its own.
    plan = (shard.seed, shard.requested_cases) if shard.command == "check" else ()
    names = tuple(backend.name for backend in shard.backends)
    counts = frozenset(count for _, count in shard.shards)
    return plan, shard.strict, shard.split, tuple(shard.requested_ops), names, counts


def _problem(parts: Sequence[Report]) -> str | None:
    """Why one run gives no verdict."""
    problem = next((part.problem for part in parts if part.problem), None)
    if problem or not parts[0].shards:
        return problem
    present = Counter(number for part in parts for number, _ in part.shards)
    _, count = parts[0].shards[0]
    for number in range(1, count + 1):
        if number not in present:
            return (
                f"shard {number}/{count} is missing, or ran with other backends, operators, dtypes "
                "or settings"
            )
    for number, times in present.items():
        if times > 1:
            return (
                f"shard {number}/{count} is there twice, so the reports are from more than one run"
            )
    results = [result for part in parts for result in part.results]
    return parts[0].model_copy(update={"shards": [], "results": results}).problem
